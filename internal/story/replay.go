package story

import (
	"cmp"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/order"
)

// release is when a container's own ending began: with its hook where that is held too, or else with SIGTERM.
func (r *run) release() time.Time {
	if r.holdsHook {
		return grace.Earliest(r.HookBegan, r.Term)
	}
	return r.Term
}

// need is the time that a container took from its release, or from its app's exit if it lives on until that.
func (s *telling) need(r *run) time.Duration {
	if app := s.lastApp(); app != nil && r.Sidecar && order.WaitsForApp(r.Container) {
		return max(r.Exit.Sub(grace.Latest(r.release(), app.Exit)), 0)
	}
	return r.Exit.Sub(r.release())
}

// sleepsLonger is by how much a preStop hook, which may be a sleep, put r's SIGTERM after other's
// in an observed drain. It is 0 where an order sets them apart, or the hook would be held.
func (r *run) sleepsLonger(other *run) time.Duration {
	drained := func(r *run) bool { return !r.wouldDrain.IsZero() && r.Role != journal.Native && !r.Term.IsZero() }
	hookHeld := slices.ContainsFunc(r.changes, func(c change) bool { return c.event == journal.Held && c.method == "ExecSync" })
	if !drained(r) || !drained(other) || hookHeld || (r.hookKind != "sleep" && r.hookKind != "exec") ||
		slices.Contains(r.awaits, other.Container) || slices.Contains(other.awaits, r.Container) {
		return 0
	}
	return max(r.Term.Sub(other.Term), 0)
}

// shareDrain gives the end of the pod's observed drain to the containers that had exited before it.
func (s *telling) shareDrain() {
	var end time.Time
	for _, c := range s.allChanges() {
		if c.observed && (c.code == journal.DrainFloor || c.code == journal.TrafficCeased || c.code == journal.DrainLimit) {
			end = grace.Latest(end, c.at)
		}
	}
	for _, r := range s.cast {
		if !r.wouldDrain.IsZero() && r.Exit.Before(end) {
			r.wouldDrain = end
		}
	}
}

// fate is when a container would have exited under enforcement if nothing killed it, and when something would have.
type fate struct{ exit, deadline time.Time }

// replay releases a container at the last exit of those that it waits for, and
// no later than its reserve before its deadline. Then it takes as long as it was seen to.
func (s *telling) replay(r *run, fates map[*run]fate) fate {
	if f, known := fates[r]; known {
		return f
	}
	f := fate{r.Exit, grace.Earliest(cmp.Or(r.Deadline, s.e.Start.Add(s.e.Grace())), r.wouldKill.Add(r.headStart()))}
	fates[r] = f
	if r.release().IsZero() || (s.e.Mode == "enforce" && !r.wouldHold && r.wouldDrain.IsZero()) {
		return f
	}
	awaited, drainLimit := r.wouldDrain, s.e.Start.Add(s.e.Grace()/2)
	if !awaited.IsZero() && s.e.LateRequests > 0 { // they might have come for as long as a drain may last
		awaited = grace.Latest(awaited, drainLimit)
	}
	for _, other := range s.cast {
		// An early crishim did not record for whom a container waits.
		waits := slices.Contains(r.awaits, other.Container) || (r.awaits == nil && r.wouldHold && other != r && other.app())
		if inVain := other.Unheard && !r.orderAsked && !s.wouldDeliver() && r.Role != journal.Native; waits && !inVain {
			theirs := s.replay(other, fates)
			awaited = grace.Latest(awaited, grace.Earliest(theirs.exit, grace.Latest(theirs.deadline, other.Exit)))
		} else if gap := r.sleepsLonger(other); gap > blur && !inVain {
			theirs := s.replay(other, fates)
			awaited = grace.Latest(awaited, grace.Earliest(theirs.exit.Add(min(gap-s.need(other), 0)), drainLimit))
		}
	}
	if awaited.IsZero() {
		return f
	}
	latest := f.deadline.Add(-cmp.Or(r.reserve, grace.Minimum))
	if r.Role == journal.Native { // the kubelet keeps no reserve for it
		latest = f.deadline
	}
	release := grace.Latest(r.release(), grace.Earliest(awaited, latest))
	fates[r] = fate{grace.Latest(release.Add(s.need(r)), r.Exit), grace.Latest(f.deadline, release.Add(grace.Minimum))}
	return fates[r]
}
