package sim

import (
	"slices"
	"time"

	"github.com/crishim/crishim/internal/grace"
)

const (
	// kubeletPatience is how long after its timeout the kubelet gives up on a stop.
	kubeletPatience = 2 * time.Minute
	// longestOvertime is what the docs promise.
	longestOvertime = 110 * s
)

// allowance is the most by which a container may outlive its grace: as long as
// it, and for a native sidecar the containers before it, were really held.
func (w *world) allowance(c *container) time.Duration {
	if w.HardGrace {
		return 0
	}
	var before time.Duration
	for _, other := range w.runs {
		switch {
		case isNative(c.Name) && stages[other.Name] < stages[c.Name]:
			before = max(before, w.allowance(other))
		case (!w.Watch || w.forceMissed) && other != c && other.askedAt < c.askedAt: // its stop came as late as a native sidecar's
			before = max(before, w.heldFor(other))
		}
	}
	return min(before+w.heldFor(c), longestOvertime)
}

// heldFor is how long a container's hook and its stop have waited in crishim.
func (w *world) heldFor(c *container) (held time.Duration) {
	released := c.termAt
	for _, stop := range c.calls { // crishim may not know of an earlier SIGTERM
		released = max(released, min(stop.releasedAt, w.now))
	}
	released = min(released, plus(c.diedAt, c.ReplyLag+s), w.now)
	if began := min(c.askedAt, w.heardDeleteAt, w.completedAt()); w.stopsWithoutCalls(began, released) {
		return max(released-began, 0)
	}
	for _, call := range slices.Concat(c.hookCalls, c.calls) {
		from := call.arrived
		if call.isStop() && c.hasExecHook() && c.hookAt <= from { // the time of a hook that runs is its own
			from = max(from, min(c.hookDoneAt, released))
		}
		held += max(min(call.releasedAt, released)-from, 0)
	}
	return held
}

// stopsWithoutCalls reports whether a hold may have gone on with no caller waiting, between two times.
func (w *world) stopsWithoutCalls(from, to time.Duration) bool {
	return w.outages.touch(from, to) || w.kubeletRestarts.touch(from, to) || w.killAt > plus(from, s+s/2) || w.Grace > grace.MaxSeconds ||
		w.completedAt() != never || w.OldKubelet || w.meddled() || w.PostStart > from ||
		slices.ContainsFunc(w.Containers, func(c Container) bool { return c.Down })
}

// mayBeOutOfRoom reports whether a hard limit may leave no time to give back for any more of a hold.
func (w *world) mayBeOutOfRoom(c *container) bool {
	if w.HardGrace || (isNative(c.Name) && len(c.calls) == 0 && !c.hasExecHook()) { // the kubelet would make that one wait too
		return false
	}
	offered := min(plus(c.endDeadline, grace.Minimum), plus(w.deleteDeadline, 4*s))
	for _, stop := range c.calls { // one that an outage has put off brings a later deadline
		offered = max(offered, stop.deadline())
	}
	room := min(longestOvertime, w.ceilingAt()-offered-grace.Minimum)
	stoppedByPerson := slices.ContainsFunc(c.calls, func(stop *call) bool { return stop.by == byPerson })
	return w.now >= min(c.askedAt, w.killAt, w.deletedAt)+room || w.hardBy != never || stoppedByPerson
}
