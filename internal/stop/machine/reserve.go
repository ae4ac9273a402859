package machine

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/order"
)

// holdLimit is when a container can wait no longer: its reserve begins, or its time could not be given back.
func (v view) holdLimit(c container, h hold) time.Time {
	if v.sendsClientsAway(c) { // its SIGTERM's work has begun, so there is no time to give back
		return v.reserveBegins(c, h)
	}
	if affordable := v.lastAffordable(c); h.keepsHeadStart() && !affordable.IsZero() { // it may follow a sibling into overtime
		return grace.Earliest(affordable, v.overruledAt(c))
	}
	return grace.Earliest(v.reserveBegins(c, h), v.lastAffordable(c))
}

func (v view) reserveBegins(c container, h hold) time.Time {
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
		if theirs := v.graceEnd(other).at.Add(-v.reserve(other, other.hold)); grace.Near(theirs, own, rounding) {
			limit = grace.Earliest(limit, theirs)
		}
	}
	return limit
}

// reserve is the time before the end of its grace at which a container's hold ends.
func (v view) reserve(c container, h hold) time.Duration {
	reserve, asked := v.Plan.Reserve(c.Name), v.Plan.Asked(c.Name)
	if v.sendsClientsAway(c) { // it may exit at once, and take the mesh from an app that still runs
		reserve = grace.Minimum
	}
	if c.preStop.outcome == owed && c.hookActs() && (h.kind == forExit || h.kind == forSibling) { // nobody has said how long the hook may take
		reserve, asked = max(reserve, v.Plan.Need(c.Name), order.DefaultReserve), false
	}
	if asked {
		return reserve
	}
	// The kubelet stops native sidecars after it, one by one, out of the same grace.
	for other := range v.containers {
		if from := v.followsAsNativeFrom(other, c); !from.IsZero() && !v.before(from) {
			reserve = grace.Sum(reserve, v.Plan.Need(other.Name))
		}
	}
	return reserve
}

// followsAsNativeFrom returns from when other counts as a native sidecar that stops after c, and zero if it does not.
func (v view) followsAsNativeFrom(other, c container) time.Time {
	if !other.alive() || other.ID == c.ID || (v.Pod.API.Regular != nil && !v.Plan.Before(c.Name, other.Name)) {
		return time.Time{}
	}
	return v.seemsNativeFrom(other, c)
}

// seemsNativeFrom returns from when c counts as a native sidecar, and zero if it does not. Without
// the pod's spec, that is any container whose stop has not come with that of a sibling.
func (v view) seemsNativeFrom(c, sibling container) time.Time {
	switch {
	case v.Plan.Native(c.Name):
		return v.Now
	case v.Pod.API.Regular != nil, !v.Plan.TakesPart(c.Name), c.driven(), c.awaited, c.awaitsHook(), !c.callerDeadline.IsZero():
		return time.Time{}
	case c.hasSleepHook():
		return c.sleepEnd(v.firstSign(sibling)).Add(rounding)
	}
	return grace.Latest(sibling.waitingSince().Add(siblingWindow), c.preStop.ended.Add(nextCallLimit))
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
