package ending

import (
	"github.com/crishim/crishim/internal/grace"
)

// hungPreStop stops a container whose preStop hook outlasts its deadline. The
// kubelet does that by itself only for the grace that it began with.
func hungPreStop(v view, c container) takeover {
	if !c.inHook() {
		if !c.preStop.known() && c.hasSilentHook() && !v.Plan.Native(c.Name) {
			return v.begin(c, v.stopExpectedBy(c))
		}
		return takeover{}
	}
	at := v.unmetCut(c).lastCall()
	if deleted := v.deletionDeadline(); !deleted.IsZero() && !v.inPostStart() {
		at = grace.Earliest(at, v.lastStopExpectedBy())
		if c.preStop.began.After(v.deletionHeardAt(c).Add(deadlineLagLimit)) { // the kubelet began late, or anew
			at = grace.Earliest(at, limit{at: deleted}.lastCall())
		}
	}
	return v.begin(c, at)
}
