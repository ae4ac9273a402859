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

// need is the time that a container took from its release, or from its app's exit if it was waiting for that.
func (s *telling) need(r *run) time.Duration {
	if app := s.lastApp(); app != nil && r.Sidecar && order.WaitsForApp(r.Container) && grace.Near(app.Exit, r.Exit, order.WithApp) {
		return max(r.Exit.Sub(grace.Latest(r.release(), app.Exit)), 0)
	}
	return r.Exit.Sub(r.release())
}

// sleepsLonger is by how much a preStop hook, which may be a sleep, put r's SIGTERM after other's
// in an observed drain. It is 0 where an order sets them apart, or the hook would be held.
func (r *run) sleepsLonger(other *run) time.Duration {
	regular := func(r *run) bool { return r.Role != journal.Native && r.Role != journal.Ephemeral && !r.Term.IsZero() }
	if other.wouldDrain.IsZero() || !regular(r) || !regular(other) || r.holdsHook || (r.hookKind != "sleep" && r.hookKind != "exec") ||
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
	drained, awaited := s.replayDrain(r, fates), s.replayOrder(r, fates)
	if drained.IsZero() && awaited.IsZero() {
		return f
	}
	until := func(awaited time.Time, reserve time.Duration) time.Time {
		if r.Role == journal.Native { // the kubelet keeps no reserve for it
			return grace.Earliest(awaited, f.deadline)
		}
		return grace.Earliest(awaited, f.deadline.Add(-cmp.Or(reserve, grace.Minimum)))
	}
	release := grace.Latest(r.release(), until(grace.Latest(drained, awaited), r.reserve))
	exit := grace.Latest(release.Add(s.need(r)), r.Exit)
	if r.holdsHook && !awaited.IsZero() && !r.Term.IsZero() { // its stop waits too, and keeps a smaller reserve
		exit = grace.Latest(exit, until(awaited, r.stopReserve).Add(min(s.need(r), r.Exit.Sub(r.Term))))
	}
	fates[r] = fate{exit, grace.Latest(f.deadline, release.Add(grace.Minimum))}
	return fates[r]
}

// replayDrain returns until when a drain would have held a container, and zero if none would have.
func (s *telling) replayDrain(r *run, fates map[*run]fate) time.Time {
	until, limit := r.wouldDrain, s.e.Start.Add(s.e.Grace()/2-r.lead)
	switch ranOut := slices.IndexFunc(r.changes, func(c change) bool { return c.code == journal.DrainLimit }); {
	case until.IsZero():
	case ranOut >= 0 && r.changes[ranOut].method == "ExecSync":
		until = r.changes[ranOut].at
	case ranOut >= 0: // a hook would have had to begin before its stop's limit
		until = r.changes[ranOut].at.Add(-r.lead)
	case s.e.LateRequests > 0: // they might have come for as long as a drain may last
		until = grace.Latest(until, limit)
	}
	for _, other := range s.cast {
		if gap := r.sleepsLonger(other); gap > blur && !s.inVain(r, other) {
			until = grace.Latest(until, grace.Earliest(s.replay(other, fates).exit.Add(min(gap-other.Exit.Sub(other.Term), 0)), limit))
		}
	}
	return until
}

// replayOrder returns the last exit of those that a container waits for, and zero if there are none.
func (s *telling) replayOrder(r *run, fates map[*run]fate) (last time.Time) {
	for _, other := range s.cast {
		// An early crishim did not record for whom a container waits.
		waits := slices.Contains(r.awaits, other.Container) || (r.awaits == nil && r.wouldHold && other != r && other.app())
		if waits && !s.inVain(r, other) {
			theirs := s.replay(other, fates)
			last = grace.Latest(last, grace.Earliest(theirs.exit, grace.Latest(theirs.deadline, other.Exit)))
		}
	}
	return last
}

// inVain reports whether r would not wait for other, because that cannot hear its signal.
func (s *telling) inVain(r, other *run) bool {
	return other.Unheard && !r.orderAsked && !s.wouldDeliver() && r.Role != journal.Native
}
