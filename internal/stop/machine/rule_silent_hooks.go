package machine

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/node/pods"
)

// silentHooks extends a sidecar's wait over the sleep or HTTP hook of a
// container before it, during which the kubelet makes no call.
func silentHooks(v view, c container) hold {
	if !v.keepsOrder(c) {
		return hold{}
	}
	for other := range v.earlier(c) {
		if v.inSilentHook(other, c) {
			return hold{kind: forExit, on: other.ID, until: v.silentHookEnds(other)}
		}
	}
	return hold{}
}

// keepsOrder reports whether a rule is on that makes c wait for earlier containers.
func (v view) keepsOrder(c container) bool {
	if v.Plan.Native(c.Name) {
		return (v.Rules.On(NativeOrder) || c.takenBy == StrandedSidecars) && (c.preStop.outcome != owed || v.Plan.Named(c.Name))
	}
	return v.Rules.On(StopOrder)
}

// inSilentHook reports whether a container can be taken to be in its sleep or
// HTTP hook. That takes proof that the pod is ending: a restart of the sidecar looks the same.
func (v view) inSilentHook(c, sidecar container) bool {
	if sign := v.machine.pod.sign; !c.hasSilentHook() || (sign != pods.Deleted && sign != pods.StoppedTogether) {
		return false
	}
	// If the kubelet never began a sleep, late-kubelet takes its place. Nobody would send an HTTP hook.
	if !c.hasSleepHook() && v.mayBeRestart(sidecar) {
		return false
	}
	ends := v.silentHookEnds(c)
	return ends.IsZero() || v.before(ends)
}

// mayBeRestart reports whether a container's stop began alone, before the delete.
// If it is a restart, the kubelet begins the pod's end only when that stop has returned.
func (v view) mayBeRestart(c container) bool {
	deletion, began := v.Pod.API.Deletion, v.firstSign(c)
	if c.hasSilentHook() && !c.callerDeadline.IsZero() { // the stop's timeout is the grace less the hook
		began = grace.Earliest(began, c.callerDeadline.Add(-grace.Duration(min(c.Grace, deletion.Grace))))
	}
	return v.Pod.Deleted() && !v.machine.pod.together && c.driver != crishim && began.Add(siblingWindow).Before(deletion.Seen)
}

// silentHookEnds is zero if the container's stop is sure to come. Without the pod's
// spec it may be a native sidecar, and is awaited no longer than its hook can take.
func (v view) silentHookEnds(c container) time.Time {
	switch {
	case v.Pod.Deleted():
		return time.Time{}
	case c.hasSleepHook():
		return c.sleepEnd(v.machine.pod.since).Add(rounding)
	case v.Pod.API.Regular != nil:
		return time.Time{}
	}
	return v.Now
}
