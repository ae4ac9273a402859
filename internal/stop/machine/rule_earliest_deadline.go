package machine

import (
	"github.com/crishim/crishim/internal/grace"
)

// The rule earliest-deadline keeps a repeated stop from extending a deadline.
// While it is on, Stop keeps the earliest that a caller gave.

// keptToDeletion lowers the deadline of a kubelet that began late, or anew, to the deletion's.
func (v view) keptToDeletion(c container, l limit) limit {
	latest := v.lastStopExpectedBy()
	if c.shortestTimeout == grace.Minimum { // which a punctual kubelet adds once the grace is over
		latest = latest.Add(grace.Minimum)
	}
	if deleted := v.deletionDeadline(); v.Rules.On(EarliestDeadline) && !deleted.IsZero() && l.at.After(latest) {
		return limit{deleted, EarliestDeadline}
	}
	return l
}

// finishAbandonedStop goes on with a deleted pod's stop whose caller has left.
func finishAbandonedStop(v view, c container) takeover {
	if c.callerDeadline.IsZero() || !v.Pod.Deleted() {
		return takeover{}
	}
	return takeover{at: v.Now}
}
