package ending

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
)

// silentHooks extends a sidecar's wait over the sleep or HTTP hook of a
// container before it, during which the kubelet makes no call.
func silentHooks(v view, c container) hold {
	if !v.keepsOrder(c) {
		return hold{}
	}
	for other := range v.earlier(c) {
		if v.inSilentHook(other, c) {
			return hold{on: other.ID, until: v.silentHookEnds(other, c), reason: "waited for " + other.Name}
		}
	}
	return hold{}
}

// keepsOrder reports whether a rule is on that makes c wait for earlier containers.
func (v view) keepsOrder(c container) bool {
	if v.Plan.Native(c.Name) {
		return v.Rules.On(NativeOrder) || c.takenBy == StrandedSidecars
	}
	return v.Rules.On(StopOrder)
}

// inSilentHook reports whether other can be taken to be in its sleep or HTTP
// hook. Without a deletion, only a third container that stops beside c tells
// the pod's end from a restart of c.
func (v view) inSilentHook(other, c container) bool {
	if !other.hasSilentHook() || v.Pod.Deleted() {
		return other.hasSilentHook()
	}
	together := false
	for id, p := range v.machine.progress {
		atOnce := grace.Near(p.askedAt, c.askedAt, siblingWindow) || c.PreStop != nil || v.container(id).PreStop != nil
		together = together || (id != c.ID && atOnce && grace.Near(p.callerDeadline, c.callerDeadline, rounding))
	}
	ends := v.silentHookEnds(other, c)
	return together && (ends.IsZero() || v.before(ends))
}

// silentHookEnds is zero if other's stop is sure to come. Without the pod's
// spec it may be a native sidecar, and is awaited no longer than its hook can take.
func (v view) silentHookEnds(other, c container) time.Time {
	switch {
	case v.Pod.Deleted() || v.Pod.API.Regular != nil:
		return time.Time{}
	case other.hasSleepHook():
		return other.sleepEnd(c.firstSign).Add(rounding)
	}
	return v.Now
}
