package machine

// The rule earliest-deadline keeps a repeated stop from extending a deadline.
// While it is on, Stop keeps the earliest that a caller gave.

// keptToDeletion lowers the deadline of a kubelet that began late, or anew, to the deletion's.
func (v view) keptToDeletion(l limit) limit {
	if deleted := v.deletionDeadline(); v.Rules.On(EarliestDeadline) && !deleted.IsZero() && l.at.After(v.lastStopExpectedBy()) {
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
