package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/api"
)

// past is a pod's deaths that were not part of its end.
type past struct {
	deaths   []api.Termination
	restarts int
	// findings has one for each container and kind, with a count, and the words for the latest.
	findings []api.Finding
}

// addDeath takes a run that is settled and has its cause. replaced says that a later run is known.
func (s *sandbox) addDeath(r *run, replaced bool) {
	p, options := &s.past, s.options
	// One that finished and stays so, as an init container does, is no part of a history of restarts.
	done := r.Cause.Code == api.Finished && (r.Role == api.Init || (!replaced && r.restartPolicy != "Always"))
	if !r.exited() || r.Role == api.Ephemeral || r.Exit.Before(options.Since) {
		return
	}
	if done { // it may have lost a process all the same
		p.count(r.deathFindings(&diagnosis{sandbox: s}, false)...)
		return
	}
	if replaced || r.restartPolicy != "Never" {
		p.restarts++
	}
	p.deaths = append(p.deaths, r.Termination)
	slices.SortStableFunc(p.deaths, func(a, b api.Termination) int { return a.Exit.Compare(b.Exit) })
	for i := range p.deaths[1:] {
		p.deaths[i].Activity = nil
	}
	if last := len(p.deaths) - 1; last >= maxHistory {
		drop := 0
		if at := options.Around; !at.IsZero() && p.deaths[last].Exit.Sub(at) > at.Sub(p.deaths[0].Exit) {
			drop = last
		}
		p.deaths = slices.Delete(p.deaths, drop, drop+1)
	}
	p.count(r.deathFindings(&diagnosis{sandbox: s}, true)...)
}

// addStop notes what went wrong in the stop of a run that is no part of the chart.
func (s *sandbox) addStop(r *run) {
	if r.exited() && r.Role != api.Ephemeral && !r.Exit.Before(s.options.Since) {
		s.past.count(find(restartFindings, &diagnosis{sandbox: s}, r, r.Exit)...)
	}
}

func (p *past) count(findings ...api.Finding) {
	for _, f := range findings {
		p.countOne(f)
	}
}

func (p *past) countOne(f api.Finding) {
	i := slices.IndexFunc(p.findings, func(other api.Finding) bool { return other.Kind == f.Kind && other.Container == f.Container })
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
		times = append(times, timesOf(&p.deaths[i])...)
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
