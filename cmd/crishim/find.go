package main

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/story"
	"github.com/crishim/crishim/internal/suggest"
)

const (
	// maxEndings is the one that is explained, and the others that are listed.
	maxEndings = 11
	// maxCandidates is how many pods' lines are decoded to find them.
	maxCandidates = 32
	maxNames      = 20000
)

// kinds has kubectl's names for what a record's workload can be.
var kinds = map[string]string{
	"deployment": "deployment", "deploy": "deployment", "statefulset": "statefulset", "sts": "statefulset",
	"daemonset": "daemonset", "ds": "daemonset", "job": "job", "cronjob": "cronjob", "cj": "cronjob", "pod": "pod", "po": "pod",
}

// query is what explain was asked for. One text can mean several things:
// job/x is a pod in the namespace "job", or a Job in any.
type query struct {
	typed, uid string
	// namespace is that of the flag, and podNamespace that of NAMESPACE/NAME.
	namespace, podNamespace string
	// name is a pod's, or its start. workload is KIND/NAME.
	name, workload string
	// at is zero for the latest.
	at time.Time
}

// fit is how well a pod answers a query. Only the pods that fit best are considered.
type fit int

const (
	noFit fit = iota
	byPrefix
	byWorkload
	byName
)

func (q *query) parse(text string) error {
	q.typed = text
	parts := strings.Split(strings.ToLower(text), "/")
	n := len(parts)
	kind := ""
	if n > 1 {
		kind = cmp.Or(kinds[parts[n-2]], kinds[strings.TrimSuffix(parts[n-2], "s")])
	}
	if slices.Contains(parts, "") || n > 3 || (n == 3 && kind == "") {
		return usageError("%q is not NAMESPACE/NAME, or a workload such as shop/deployment/web", text)
	}
	switch q.name = parts[n-1]; {
	case n == 3 || (n == 2 && kind == ""):
		if q.namespace != "" && !strings.EqualFold(q.namespace, parts[0]) {
			return usageError("%s names the namespace %s, and --namespace %s", text, parts[0], q.namespace)
		}
		q.namespace = parts[0]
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

func (q *query) fit(namespace, pod, workload []byte) fit {
	in := func(want string) bool { return want == "" || bytes.EqualFold([]byte(want), namespace) }
	prefixed := q.name != "" && in(q.podNamespace) && len(pod) >= len(q.name) && bytes.EqualFold([]byte(q.name), pod[:len(q.name)])
	_, workloadName, _ := bytes.Cut(workload, []byte("/"))
	switch {
	case !in(q.namespace):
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

// candidates finds, without decoding, the pods that fit best and have lines
// nearest to the time. It also returns names for a suggestion.
func (q *query) candidates(stateDir string) (pods map[string]time.Duration, names map[string]bool, err error) {
	pods, names = map[string]time.Duration{}, map[string]bool{}
	keepNearest := func() {
		nearest := slices.SortedFunc(maps.Keys(pods), func(a, b string) int { return cmp.Compare(pods[a], pods[b]) })
		for _, name := range nearest[min(len(nearest), maxCandidates):] {
			delete(pods, name)
		}
	}
	best, at := byPrefix, cmp.Or(q.at, time.Now().AddDate(100, 0, 0))
	var key []byte
	reader := journal.NewReader(stateDir)
	defer reader.Close()
	reader.Keep = func(data []byte) bool {
		line := journal.Line(data)
		namespace, pod, workload := line.Field("namespace"), line.Field("pod"), line.Field("workload")
		key = append(append(append(key[:0], namespace...), '/'), pod...)
		fit := q.fit(namespace, pod, workload)
		if len(pods) == 0 && len(pod) > 0 && !names[string(key)] && len(names) < maxNames {
			names[string(key)], names[string(namespace)+"/"+string(workload)] = true, true
		}
		if fit < best || !bytes.HasPrefix(line.Field("uid"), []byte(q.uid)) {
			return false
		}
		if fit > best {
			best = fit
			clear(pods)
		}
		distance := line.Time().Sub(at).Abs()
		if nearest, known := pods[string(key)]; !known || distance < nearest {
			pods[string(key)] = distance
		}
		if len(pods) > 32*maxCandidates {
			keepNearest()
		}
		return false
	}
	err = reader.Read(func(journal.Record) error { return nil })
	keepNearest()
	return pods, names, err
}

// find returns the endings that answer the query, the best first.
func (q *query) find(command *cobra.Command, stateDir string) (endings []story.Ending, err error) {
	pods, names, err := q.candidates(stateDir)
	if err != nil {
		return nil, err
	}
	builder := story.NewBuilder(story.Options{Now: time.Now(), Around: q.at}, func(e story.Ending) {
		at, _ := slices.BinarySearchFunc(endings, e, q.compare)
		endings = slices.Insert(endings, at, e)
		endings = endings[:min(len(endings), maxEndings)]
	})
	var key []byte
	reader := journal.NewReader(stateDir)
	reader.Keep = func(data []byte) bool {
		line := journal.Line(data)
		pod := line.Field("pod")
		key = append(append(append(key[:0], line.Field("namespace")...), '/'), pod...)
		_, wanted := pods[string(key)]
		return wanted || pod == nil // which may be a step of the clock, or damaged
	}
	err = readJournal(command, reader, func(r journal.Record) error { builder.Add(r); return nil })
	if builder.Flush(); err != nil || (len(endings) > 0 && strings.HasPrefix(endings[0].UID, q.uid)) {
		return endings, err
	}
	return nil, exitError{exitNotFound, errors.New(q.notFound(names))}
}

// compare puts first the ending to explain: the nearest to the time, or else
// the one with the latest death.
func (q *query) compare(a, b story.Ending) int {
	first := func(test func(story.Ending) bool) int {
		if test(a) == test(b) {
			return 0
		} else if test(a) {
			return -1
		}
		return 1
	}
	nearer := 0
	if !q.at.IsZero() {
		nearer = cmp.Compare(a.Distance(q.at), b.Distance(q.at))
	}
	return cmp.Or(
		first(func(e story.Ending) bool { return strings.HasPrefix(e.UID, q.uid) }), nearer,
		first(func(e story.Ending) bool { return e.Ended || len(e.Problems) > 0 }), b.End.Compare(a.End),
	)
}

func (q *query) notFound(names map[string]bool) string {
	if q.uid != "" {
		return "the call log has no pod " + q.typed + " with a UID that starts with " + q.uid
	}
	known := slices.DeleteFunc(slices.Sorted(maps.Keys(names)), func(name string) bool { return strings.Contains(name, "/pod/") })
	near := suggest.Near(q.typed, known)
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
	message := "the call log has no ending of " + q.typed
	if len(near) > 0 {
		message += "; did you mean " + strings.Join(near, " or ") + "?"
	}
	return message
}
