//go:build e2e && linux

package twin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/journal"
)

// pair is one pod on both nodes.
type pair struct {
	podCase
	without, with *trial
	// err is why it has no verdict.
	err error

	verdict Verdict
	why     []string
	// evidence is what the containers reported on both nodes, and what crishim logged.
	evidence string
	// onRecord says that the case's rule acted on the pod.
	onRecord bool
	// predicted is the verdict of crishim report on the node that observes.
	predicted string
}

func newPair(c podCase, number int, without, with side) *pair {
	c.pod.Name = fmt.Sprintf("%s-%d", cmp.Or(c.pod.Name, "web"), number)
	return &pair{podCase: c, without: newTrial(without, c), with: newTrial(with, c)}
}

// on takes a step on the given sides at the same time, so that the machine's
// noise falls on them alike. After an error it does nothing.
func (p *pair) on(s step, sides ...*trial) {
	if p.err == nil {
		p.err = each(sides, func(side *trial) error {
			if err := s(side); err != nil {
				return fmt.Errorf("on %s: %w", side.node.Name, err)
			}
			return nil
		})
	}
}

func (p *pair) onBoth(s step) { p.on(s, p.without, p.with) }

func (p *pair) create(t *trial) (err error) {
	spec := p.pod
	if p.programs { // the pod must stay until its exit codes have been read
		spec.Edit = func(pod *corev1.Pod) {
			if pod.Finalizers = []string{"example.com/twin"}; p.pod.Edit != nil {
				p.pod.Edit(pod)
			}
		}
	}
	t.Pod, err = t.node.Create(spec)
	return err
}

func (p *pair) awaitReady(t *trial) error {
	if err := t.AwaitStart(); err != nil {
		return err
	}
	return steps(p.prepare)(t)
}

func (p *pair) finish(t *trial) error { return t.run(p.end) }

// collect reads what crishim says of the pod, and then removes what is left of it.
func (p *pair) collect() {
	defer p.without.remove()
	defer p.with.remove()
	if p.err != nil {
		return
	}
	records, err := p.with.Records()
	for _, other := range p.with.others { // a held start is on the successor's record
		more, otherErr := other.Records()
		records, err = append(records, more...), errors.Join(err, otherErr)
	}
	p.onRecord = p.rule != "" && slices.ContainsFunc(records, func(r journal.Record) bool { return !r.Observed && journal.Filter{Rule: p.rule}.Match(r) })
	const indent = "          "
	p.evidence = fmt.Sprintf("%swithout: %v\n%[1]swith:    %[3]v\n", indent, &p.without.Life, &p.with.Life)
	for _, what := range slices.Sorted(maps.Keys(p.with.fate)) {
		if at := p.with.fate[what].At; at != nil {
			p.evidence += fmt.Sprintf("%s%s: without at %v, with at %v\n", indent, what, p.without.fate[what].At, at)
		}
	}
	for _, r := range records {
		fields := strings.Fields(fmt.Sprintln(r.Container, r.Event, r.Method, r.Rule, r.LimitedBy, r.Code, r.Reason))
		p.evidence += fmt.Sprintf("%s%.2fs %s\n", indent, r.Time.Sub(p.with.Zero()).Seconds(), strings.Join(fields, " "))
	}
	if p.err = err; *observe {
		p.err = errors.Join(err, p.predict())
	}
}

func (p *pair) predict() error {
	n := p.without.node
	out, err := n.Command(cmp.Or(*binary, "crishim"), "report", "--state-dir", n.File("state"), "-o", "json").Output()
	if err != nil {
		return fmt.Errorf("crishim report: %w", err)
	}
	var workloads []struct{ Workload, Verdict string }
	err = json.Unmarshal(out, &workloads)
	p.predicted = "nothing"
	for _, w := range workloads {
		if w.Workload == "pod/"+p.pod.Name {
			p.predicted = cmp.Or(w.Verdict, p.predicted)
		}
	}
	return err
}
