package machine

import (
	"cmp"
	"time"

	"github.com/crishim/crishim/internal/grace"
)

// drainedSibling keeps the order that a longer preStop sleep gave, which is the usual way to have
// a sidecar outlive its app. A drain would otherwise end both sleeps' containers at once.
func drainedSibling(v view, c container) hold {
	// A hook that is held does its sleep after the drain.
	if !v.Pod.Deleted() || !v.Pod.API.Deletion.Forced.IsZero() || c.ExecHook.Acts {
		return hold{}
	}
	for other := range v.containers {
		if gap := v.sleepsLonger(c, other); gap > 0 && other.heldByDrain() && !v.willNotHear(other) {
			limit := grace.Earliest(v.drainLimit(c), v.holdLimit(c, hold{kind: forTraffic}))
			return hold{kind: forExit, on: other.ID, until: grace.Earliest(cmp.Or(other.signalledAt, v.Now).Add(gap), limit)}
		}
	}
	return hold{}
}

// aheadOfSleepers moves the limit of a container's drain forward, by its head start at most and not before
// the floor. If it has moved the limit, it also returns the name of the container that is to follow.
func (v view) aheadOfSleepers(c container, own time.Time) (limit time.Time, sleeper string) {
	began, lead, headStart := v.Pod.API.Deletion.Seen, c.leadToCome(), v.headStart(c)
	limit = own
	for other := range v.containers {
		gap := v.sleepsLonger(other, c)
		if gap == 0 {
			continue
		}
		theirEnd := grace.Latest(v.limitForReserves(other).Add(other.leadToCome()), began.Add(other.sleep()))
		ahead := grace.Latest(theirEnd.Add(-min(gap, headStart)-lead), grace.Latest(own.Add(-headStart), v.floorEnd()))
		// It must get ahead by that, and have some drain left.
		if end := ahead.Add(lead); ahead.Before(limit) && end.Before(theirEnd) && end.After(began.Add(quietTime)) {
			limit, sleeper = ahead, other.Name
		}
	}
	return limit, sleeper
}

// headStart is all of sleepersHeadStart for the shortest sleep, none for the longest, and a share for those between.
func (v view) headStart(c container) time.Duration {
	var longer, shorter int
	for other := range v.containers {
		if v.sleepsLonger(other, c) > 0 {
			longer++
		} else if v.sleepsLonger(c, other) > 0 {
			shorter++
		}
	}
	return sleepersHeadStart * time.Duration(longer) / time.Duration(max(longer+shorter, 1))
}

// sleepsLonger is by how much c's preStop sleep outlasts other's, where crishim knows no order between them.
func (v view) sleepsLonger(c, other container) time.Duration {
	unordered := func(c container) bool { return c.alive() && v.Plan.TakesPart(c.Name) && !v.Plan.Native(c.Name) }
	if !unordered(c) || !unordered(other) || v.Plan.Before(c.Name, other.Name) || v.Plan.Before(other.Name, c.Name) {
		return 0
	}
	return max(c.sleep()-other.sleep(), 0)
}

// heldByDrain reports whether the container's SIGTERM or its hook waits for a drain, or has.
func (c container) heldByDrain() bool {
	return c.delayedBy == Drain || (c.phase == held && c.hold.rule == Drain) || (c.preStop.outcome == owed && c.preStop.hold.rule == Drain)
}
