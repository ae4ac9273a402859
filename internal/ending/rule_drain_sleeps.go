package ending

import (
	"cmp"
	"time"

	"github.com/crishim/crishim/internal/grace"
)

// drainedSibling keeps the order that a longer preStop sleep gave, which is the usual way to have
// a sidecar outlive its app. A drain would otherwise end both sleeps' containers at once.
func drainedSibling(v view, c container) hold {
	if !v.Pod.Deleted() || !v.Pod.API.Deletion.Forced.IsZero() {
		return hold{}
	}
	for other := range v.containers {
		if gap := v.sleepsLonger(c, other); gap > 0 && other.heldByDrain() && !v.willNotHear(other) {
			return hold{kind: forExit, on: other.ID, until: grace.Earliest(cmp.Or(other.signalledAt, v.Now).Add(gap), v.drainLimit(c))}
		}
	}
	return hold{}
}

// aheadOfSleepers moves the end of c's drain forward, so that it has its reserve before a container with a longer sleep gets SIGTERM.
func (v view) aheadOfSleepers(c container, allowance time.Time) time.Time {
	began, end := v.Pod.API.Deletion.Seen, allowance
	for other := range v.containers {
		if gap := v.sleepsLonger(other, c); gap > 0 {
			ahead := grace.Latest(allowance, began.Add(other.sleep())).Add(-min(gap, v.reserve(c, hold{kind: forTraffic})))
			if ahead.After(began.Add(quietTime)) { // or else it would have no drain at all
				end = grace.Earliest(end, ahead)
			}
		}
	}
	return end
}

// sleepsLonger is by how much c's preStop sleep outlasts other's, where crishim knows no order between them.
func (v view) sleepsLonger(c, other container) time.Duration {
	unordered := func(c container) bool { return c.alive() && v.Plan.TakesPart(c.Name) && !v.Plan.Native(c.Name) }
	if !unordered(c) || !unordered(other) || c.ExecHook.Acts || v.Plan.Before(c.Name, other.Name) || v.Plan.Before(other.Name, c.Name) {
		return 0
	}
	return max(c.sleep()-other.sleep(), 0)
}

// heldByDrain reports whether the container's SIGTERM or its hook waits for a drain, or has.
func (c container) heldByDrain() bool {
	return c.delayedBy == Drain || (c.phase == held && c.hold.rule == Drain) || (c.preStop.outcome == owed && c.preStop.hold.rule == Drain)
}
