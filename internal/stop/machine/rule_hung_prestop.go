package machine

import (
	"github.com/crishim/crishim/internal/grace"
)

// hungPreStop stops a container whose preStop hook outlasts its deadline. The
// kubelet does that by itself only for the grace that it began with.
func hungPreStop(v view, c container) takeover {
	if !c.inHook() {
		return v.hungSilentHook(c)
	}
	at := v.unmetCut(c).lastCall()
	if deleted := v.deletionDeadline(); !deleted.IsZero() && !v.inPostStart() {
		at = grace.Earliest(at, v.lastStopExpectedBy())
		if c.preStop.askedAt.After(v.deletionHeardAt(c).Add(deadlineLagLimit)) { // the kubelet began late, or anew
			at = grace.Earliest(at, limit{at: deleted}.lastCall())
		}
	}
	return v.begin(c, at)
}

// hungSilentHook stops a container whose HTTP hook, which cannot be seen, has
// outlasted the deletion's deadline.
func (v view) hungSilentHook(c container) takeover {
	if !c.mayBeInHTTPHook() || v.Plan.Native(c.Name) {
		return takeover{}
	}
	return v.begin(c, v.stopExpectedBy(c))
}

func (c container) mayBeInHTTPHook() bool {
	return c.hasSilentHook() && !c.hasSleepHook() && !c.preStop.known()
}
