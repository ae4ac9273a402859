package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/grace"
)

// finding is one row of a table: something that can go wrong. Its functions get the pod's
// diagnosis and one container's run. In podFindings, the run is nil.
type finding struct {
	// kind is the published word. A row without one says that nothing is wrong, and only ends its group.
	kind string
	// hint marks what is worth a look, though nothing is known to have gone wrong.
	hint bool
	// namesSignals keeps its words as they are. In those of other rows, SIGTERM stands for the container's stop signal.
	namesSignals bool
	test         func(*diagnosis, *run) bool
	says         func(*diagnosis, *run) string
	// advice may be nil.
	advice func(*diagnosis, *run) api.Advice
	// about names the container that a finding on the pod is about. It may be nil.
	about func(*diagnosis) string
}

// firstOf is a group of rows that exclude each other: the first whose test holds is found.
type firstOf []finding

// find returns what each group of a table finds.
func find(table []firstOf, d *diagnosis, r *run, at time.Time) (found []api.Finding) {
	for _, group := range table {
		i := slices.IndexFunc(group, func(row finding) bool { return row.test(d, r) })
		if i < 0 || group[i].kind == "" {
			continue
		}
		row := group[i]
		f := api.Finding{Kind: row.kind, Hint: row.hint, Count: 1, At: at, Text: row.says(d, r)}
		if row.advice != nil {
			f.Advice = row.advice(d, r)
		}
		if r != nil {
			f.Container = r.Container
		} else if row.about != nil {
			f.Container = row.about(d)
		}
		if about := cmp.Or(r, d.lastApp()); !row.namesSignals {
			f.Text, f.Advice.Text = about.withItsSignal(f.Text), about.withItsSignal(f.Advice.Text)
		}
		found = append(found, f)
	}
	return found
}

// Kinds lists every kind of finding.
func Kinds() []string {
	kinds := []string{api.KindWarning}
	for _, row := range slices.Concat(slices.Concat(podFindings, deathFindings, restartDeathFindings, stopFindings, restartFindings)...) {
		if row.kind != "" {
			kinds = append(kinds, row.kind)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(kinds)))
}

// stopFindings are asked of each container of the pod's end, or while the pod runs on of the latest to die.
var stopFindings = []firstOf{hookFindings, exitFindings, nearDeadline, stopFailures, orderFindings}

// restartFindings are asked of a container that was stopped earlier. The diagnosis has only its sandbox.
var restartFindings = []firstOf{hookFindings, killedAtRestart}

func (d *diagnosis) findAll() {
	e := &d.e
	for _, r := range d.runs {
		if (slices.Contains(d.final, r) && e.Ended) || !r.exited() { // the others are in the past
			d.past.count(r.deathFindings(d, false)...)
		}
	}
	e.Findings = append([]api.Finding{}, find(podFindings, d, nil, e.End)...)
	warn := func(container, text string) {
		e.Findings = append(e.Findings, api.Finding{Kind: api.KindWarning, Container: container, Count: 1, At: e.End, Text: text})
	}
	for _, warning := range d.warnings {
		warn("", warning)
	}
	e.Findings = append(e.Findings, d.past.findings...)
	for _, r := range d.final {
		e.Findings = append(e.Findings, find(stopFindings, d, r, e.End)...)
		for _, warning := range r.warnings {
			warn(r.Container, r.Container+": "+r.withItsSignal(warning))
		}
	}
	e.Problems = []string{}
	for _, f := range e.Findings {
		if !f.Hint {
			e.Problems = append(e.Problems, f.Sentence())
		}
		if e.Stuck != nil && f.Kind == e.Stuck.On.Kind() {
			e.Stuck.Advice = f.Advice.Text
		}
	}
}

// deathFindings are those that follow from a run's cause. restarted says that its pod ran on.
func (r *run) deathFindings(d *diagnosis, restarted bool) []api.Finding {
	at := r.Exit
	if at.IsZero() {
		at = grace.Latest(r.firstSeen, grace.Latest(r.childKilled, r.hang.at))
	}
	switch {
	case r.Role == api.Ephemeral:
		return nil
	case restarted:
		return find(restartDeathFindings, d, r, at)
	}
	return find(deathFindings, d, r, at)
}

// asksFor reports whether the pod has an opt-in feature on.
func (s *sandbox) asksFor(feature string) bool { return slices.Contains(s.asks, feature) }
