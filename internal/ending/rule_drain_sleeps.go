package ending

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
			return hold{kind: forExit, on: other.ID, until: grace.Earliest(cmp.Or(other.signalledAt, v.Now).Add(gap), v.drainLimit(c))}
		}
	}
	return hold{}
}

// aheadOfSleepers moves the limit of the drain forward for a container with the shortest sleep, which the others
// then follow. It keeps the floor. If it has moved the limit, it also returns the name of the container that follows.
func (v view) aheadOfSleepers(c container, limit time.Time) (_ time.Time, sleeper string) {
	if v.any(func(other container) bool { return v.sleepsLonger(c, other) > 0 }) {
		return limit, ""
	}
	began := v.Pod.API.Deletion.Seen
	for other := range v.containers {
		gap := v.sleepsLonger(other, c)
		if gap == 0 {
			continue
		}
		theirEnd := grace.Latest(v.limitForReserves(other).Add(other.leadToCome()), began.Add(other.sleep()))
		ahead := grace.Latest(theirEnd.Add(-min(gap, sleepersHeadStart)-c.leadToCome()), v.floorEnd())
		if ahead.Before(limit) && ahead.Add(c.leadToCome()).After(began.Add(quietTime)) { // or else it would have no drain at all
			limit, sleeper = ahead, other.Name
		}
	}
	return limit, sleeper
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
