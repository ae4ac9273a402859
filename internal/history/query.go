// Package history finds endings in what has been kept of them: the call logs of
// nodes, and the JSON lines that agents print.
package history

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/suggest"
)

// kinds has kubectl's names for what a record's workload can be.
var kinds = map[string]string{
	"deployment": "deployment", "deploy": "deployment", "statefulset": "statefulset", "sts": "statefulset",
	"daemonset": "daemonset", "ds": "daemonset", "job": "job", "cronjob": "cronjob", "cj": "cronjob", "pod": "pod", "po": "pod",
}

// Query is what explain was asked for. One text can mean several things:
// job/x is a pod in the namespace "job", or a Job in any.
type Query struct {
	// Typed is the text, UID the start of a pod's, and At zero for the latest.
	Typed, UID string
	At         time.Time
	// Namespace is the only one to look in, and podNamespace that of a NAMESPACE/NAME that may also be KIND/NAME.
	Namespace, podNamespace string
	// name is a pod's, or its start. workload is KIND/NAME.
	name, workload string
}

// fit is how well a pod answers a query. Only the pods that fit best are considered.
type fit int

const (
	noFit fit = iota
	byPrefix
	byWorkload
	byName
)

// Parse takes what was typed.
func (q *Query) Parse(text string) error {
	q.Typed = text
	parts := strings.Split(strings.ToLower(text), "/")
	n := len(parts)
	kind := ""
	if n > 1 {
		kind = cmp.Or(kinds[parts[n-2]], kinds[strings.TrimSuffix(parts[n-2], "s")])
	}
	if n == 3 { // an operator's kinds are not known
		kind = cmp.Or(kind, parts[1])
	}
	if slices.Contains(parts, "") || n > 3 {
		return fmt.Errorf("%q is not NAMESPACE/NAME, or a workload such as shop/deployment/web", text)
	}
	switch q.name = parts[n-1]; {
	case n == 3 || (n == 2 && kind == ""):
		if q.Namespace != "" && !strings.EqualFold(q.Namespace, parts[0]) {
			return fmt.Errorf("%s names the namespace %s, and --namespace %s", text, parts[0], q.Namespace)
		}
		q.Namespace = parts[0]
	case n == 2 && kind != "pod":
		q.podNamespace = parts[0]
	}
	if kind != "" && kind != "pod" {
		if q.workload = kind + "/" + q.name; n == 3 {
			q.name = ""
		}
	}
	return nil
}

// InNamedNamespace returns the query for NAMESPACE/NAME, if what was typed may be that as well as KIND/NAME.
func (q *Query) InNamedNamespace() (named Query, ok bool) {
	named = *q
	named.Namespace, named.workload = q.podNamespace, ""
	return named, q.podNamespace != "" && !strings.EqualFold(q.podNamespace, q.Namespace)
}

func (q *Query) fit(namespace, pod, workload []byte) fit {
	in := func(want string) bool { return want == "" || bytes.EqualFold([]byte(want), namespace) }
	prefixed := q.name != "" && in(q.podNamespace) && len(pod) >= len(q.name) && bytes.EqualFold([]byte(q.name), pod[:len(q.name)])
	_, workloadName, _ := bytes.Cut(workload, []byte("/"))
	switch {
	case !in(q.Namespace):
		return noFit
	case prefixed && len(pod) == len(q.name):
		return byName
	case q.workload != "" && string(workload) == q.workload, prefixed && string(workloadName) == q.name:
		return byWorkload
	case prefixed:
		return byPrefix
	}
	return noFit
}

// compare puts first the ending to explain: the nearest to the time, or else
// the one with the latest death.
func (q *Query) compare(a, b api.Ending) int {
	first := func(test func(api.Ending) bool) int {
		if test(a) == test(b) {
			return 0
		} else if test(a) {
			return -1
		}
		return 1
	}
	nearer := 0
	if !q.At.IsZero() {
		nearer = cmp.Compare(a.Distance(q.At), b.Distance(q.At))
	}
	return cmp.Or(
		first(func(e api.Ending) bool { return strings.HasPrefix(e.UID, q.UID) }), nearer,
		first(func(e api.Ending) bool { return e.Ended || len(e.Problems) > 0 }),
		// A pod's last account may say only that its finalizers have gone.
		first(func(e api.Ending) bool { return len(e.Containers)+len(e.Problems) > 0 || a.UID != b.UID }), b.End.Compare(a.End),
	)
}

// notFound names the pods and workloads that may have been meant.
func (q *Query) notFound(names map[string]bool) string {
	if q.UID != "" {
		return "no pod " + q.Typed + " with a UID that starts with " + q.UID
	}
	known := slices.DeleteFunc(slices.Sorted(maps.Keys(names)), func(name string) bool { return strings.Contains(name, "/pod/") })
	near := suggest.Near(q.Typed, known)
	if len(near) == 0 { // in any namespace
		qualified := map[string]string{}
		for _, name := range known {
			_, bare, _ := strings.Cut(name, "/")
			qualified[bare] = name
		}
		for _, bare := range suggest.Near(cmp.Or(q.workload, q.name), slices.Sorted(maps.Keys(qualified))) {
			near = append(near, qualified[bare])
		}
	}
	message := "no ending of " + q.Typed
	if len(near) > 0 {
		message += "; did you mean " + strings.Join(near, " or ") + "?"
	}
	return message
}
