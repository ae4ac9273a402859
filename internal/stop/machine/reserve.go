package machine

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/order"
)

// holdLimit is when a container can wait no longer, because its reserve begins.
func (v view) holdLimit(c container, h hold) time.Time {
	deadline := v.expectedDeadline(c)
	if deadline.IsZero() { // a hook, whose caller may give up on it at any time
		since := c.waitingSince()
		limit := since.Add(siblingWindow)
		if h.kind == forDeletion { // the watch's first list may take longer
			limit = h.until
		}
		return grace.Earliest(limit, since.Add(grace.Duration(c.Grace)).Add(-v.reserve(c, h)))
	}
	own := deadline.Add(-v.reserve(c, h))
	limit := grace.Earliest(own, v.overruledAt(c))
	// Those that are held go together where only the kubelet's rounding sets them apart.
	for other := range v.containers {
		heldTillNow := other.Running() && other.hold.kind == forExit && (other.phase == held || other.signalledAt.Equal(v.Now))
		if !heldTillNow || other.ID == c.ID {
			continue
		}
		if theirs := v.deadline(other).at.Add(-v.reserve(other, other.hold)); grace.Near(theirs, own, rounding) {
			limit = grace.Earliest(limit, theirs)
		}
	}
	return limit
}

// reserve is the time before its deadline that a hold must leave a container.
func (v view) reserve(c container, h hold) time.Duration {
	reserve, asked := v.Plan.Reserve(c.Name), v.Plan.Asked(c.Name)
	if h.on == "" && h.kind != forExit { // a drain
		reserve = v.Plan.DrainReserve(c.Name)
	}
	if c.preStop.outcome == owed && c.ExecHook.Acts {
		// What the node has learned has the rest of the hook's time in it already.
		reserve = max(add(reserve, v.unlearnedLead(c)), add(v.Plan.Untaught().Reserve(c.Name), c.ExecHook.Sleeps))
		if h.kind == forExit || h.kind == forSibling { // nobody has said how long the hook may take
			reserve, asked = max(reserve, v.Plan.Need(c.Name), order.DefaultReserve), false
		}
	}
	if asked {
		return reserve
	}
	// The kubelet stops native sidecars after it, one by one, out of the same grace.
	for other := range v.containers {
		if from := v.followsAsNativeFrom(other, c); !from.IsZero() && !v.before(from) {
			reserve = add(reserve, v.Plan.Need(other.Name))
		}
	}
	return reserve
}

// unlearnedLead is the part of a hook that no lesson includes: the sleep with which an
// app's hook begins. A pod that drains is told to take it out, and its next version may have.
func (v view) unlearnedLead(c container) time.Duration {
	if v.Plan.Follower(c.Name) {
		return 0
	}
	return c.ExecHook.Lead
}

func add(a, b time.Duration) time.Duration {
	return min(min(a, order.Forever)+min(b, order.Forever), order.Forever)
}

// followsAsNativeFrom returns from when other counts as a native sidecar that
// stops after c, and zero if it does not. Without the pod's spec, that is any
// container whose stop has not come when it should have.
func (v view) followsAsNativeFrom(other, c container) time.Time {
	switch {
	case !other.alive() || other.ID == c.ID || !v.Plan.TakesPart(other.Name):
		return time.Time{}
	case v.Pod.API.Regular != nil:
		if v.Plan.Native(other.Name) && v.Plan.Before(c.Name, other.Name) {
			return v.Now
		}
		return time.Time{}
	case other.driven() || other.awaited || other.awaitsHook() || !other.callerDeadline.IsZero():
		return time.Time{}
	case other.hasSleepHook():
		return other.sleepEnd(v.firstSign(c)).Add(rounding)
	}
	return grace.Latest(c.waitingSince().Add(siblingWindow), other.preStop.ended.Add(nextCallLimit))
}

// reserveGrowsAt is when time alone next adds to a container's reserve, and zero if it does not.
func (v view) reserveGrowsAt(c container) (at time.Time) {
	for other := range v.containers {
		if from := v.followsAsNativeFrom(other, c); v.before(from) {
			at = grace.Earliest(at, from)
		}
	}
	return at
}
