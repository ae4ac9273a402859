package story

import (
	"cmp"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/journal"
)

// past is a pod's deaths that were not part of its end.
type past struct {
	deaths   []Bar
	restarts int
	// findings has one for each container and kind, with a count, and the words for the latest.
	findings []Finding
}

// add takes a run that is settled and has its cause. replaced says that a later run is known.
func (p *past) add(r *run, replaced bool, options *Options) {
	// One that finished and stays so, as an init container does, is no part of a history of restarts.
	done := r.Cause.Code == Finished && (r.Role == journal.Init || (!replaced && r.restartPolicy != "Always"))
	if !r.exited() || done || r.Role == journal.Ephemeral || r.Exit.Before(options.Since) {
		return
	}
	if replaced || r.restartPolicy != "Never" {
		p.restarts++
	}
	p.deaths = append(p.deaths, r.Bar)
	slices.SortStableFunc(p.deaths, func(a, b Bar) int { return a.Exit.Compare(b.Exit) })
	if last := len(p.deaths) - 1; last >= maxHistory {
		drop := 0
		if at := options.Around; !at.IsZero() && p.deaths[last].Exit.Sub(at) > at.Sub(p.deaths[0].Exit) {
			drop = last
		}
		p.deaths = slices.Delete(p.deaths, drop, drop+1)
	}
	for _, f := range r.deathFindings(true) {
		p.count(f)
	}
}

// addStop notes what went wrong in the stop of a run that is no part of the chart.
func (p *past) addStop(r *run, options *Options) {
	if !r.exited() || r.Role == journal.Ephemeral || r.Exit.Before(options.Since) {
		return
	}
	findings := r.hookFindings(false)
	if r.Killed && r.deathFindings(true) == nil { // one that was sick is not expected to answer its signal
		findings = append(findings, Finding{
			Kind: "killed", Text: r.Container + " was killed when it was restarted",
			Advice: "Make it exit on SIGTERM, or if it needs longer raise terminationGracePeriodSeconds",
		})
	}
	for _, f := range findings {
		f.Container, f.Count, f.At = r.Container, 1, r.Exit
		p.count(f)
	}
}

func (p *past) count(f Finding) {
	i := slices.IndexFunc(p.findings, func(other Finding) bool { return other.Kind == f.Kind && other.Container == f.Container })
	switch {
	case i < 0 && len(p.findings) < maxRuns:
		p.findings = append(p.findings, f)
	case i < 0:
	case f.At.Before(p.findings[i].At):
		p.findings[i].Count += f.Count
	default:
		f.Count += p.findings[i].Count
		p.findings[i] = f
	}
}

func (p *past) times() (times []*time.Time) {
	for i := range p.deaths {
		times = append(times, p.deaths[i].times()...)
	}
	for i := range p.findings {
		times = append(times, &p.findings[i].At)
	}
	return times
}

// byExit orders runs by their exit, and those that have none last.
func byExit(a, b *run) int {
	if a.exited() != b.exited() {
		return b.Exit.Compare(a.Exit)
	}
	return cmp.Or(a.Exit.Compare(b.Exit), a.asked().Compare(b.asked()), cmp.Compare(a.Container, b.Container))
}
