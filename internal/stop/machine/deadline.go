package machine

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
)

// limit is a deadline, and the rule that set it if a caller did not.
type limit struct {
	at   time.Time
	rule string
}

func (l limit) lower(other limit) limit {
	if !other.at.IsZero() && (l.at.IsZero() || other.at.Before(l.at)) {
		return other
	}
	return l
}

// lastCall is when SIGTERM must go out, whatever is still awaited. It is zero if there is no limit.
func (l limit) lastCall() time.Time {
	if l.at.IsZero() {
		return time.Time{}
	}
	return l.at.Add(-grace.Minimum)
}

// deadline is when a container's grace ends.
type deadline struct {
	limit
	// kill is the same, or later to leave some time after a late SIGTERM.
	kill time.Time
}

// deadline returns the earliest of all that limit a container. It is zero if none does.
func (v view) deadline(c container) deadline {
	l := limit{at: c.callerDeadline}.lower(v.cut(c)).lower(limit{c.ownDeadline, c.takenBy})
	if l = v.keptToDeletion(l); l.at.IsZero() {
		return deadline{}
	}
	least := grace.Minimum
	if !c.callerDeadline.IsZero() {
		least = min(least, c.shortestTimeout)
	}
	if v.Ceiling > 0 && v.Rules.On(ClampGrace) {
		least = min(least, v.Ceiling)
	}
	return deadline{l, grace.Latest(l.at, grace.Earliest(c.signalledAt, v.Now).Add(least))}
}

// expectedDeadline is deadline, or for a container whose stop has not come yet
// the one that it will bring. It is zero if that cannot be told.
func (v view) expectedDeadline(c container) time.Time {
	if d := v.deadline(c); !c.callerDeadline.IsZero() || !c.ownDeadline.IsZero() {
		return d.at
	}
	var expected time.Time
	if deletion := v.Pod.API.Deletion; v.Pod.Deleted() { // the kubelet may have heard of it first
		expected = grace.Earliest(deletion.Seen, c.preStop.askedAt).Add(grace.Duration(min(deletion.Grace, deletion.FirstGrace)))
	}
	for other := range v.containers {
		if v.stopInFlight(other.ID) || other.alive() {
			expected = grace.Earliest(expected, other.callerDeadline)
		}
	}
	if expected.IsZero() {
		return expected
	}
	return grace.Earliest(expected, v.cutFromNow(c).at)
}

// runsOut is when a stop ends if nobody takes it further.
func (v view) runsOut(c container) time.Time {
	if c.phase != signalled && c.driver != crishim {
		return v.deadline(c).at
	}
	return v.deadline(c).kill
}

// cut returns the limit that the kubelet does not keep by itself, if there is one.
func (v view) cut(c container) (l limit) {
	for _, row := range deadlines {
		if v.Rules.On(row.rule) {
			l = l.lower(limit{row.ask(v, c), row.rule})
		}
	}
	return l
}

// deletionDeadline is the end of a graceful deletion, as far as the rules in
// force know it. It is zero if there is none.
func (v view) deletionDeadline() time.Time {
	deletion := v.Pod.API.Deletion
	if deletion.Grace == 0 || (deletion.Shortened && !v.Rules.On(ShortenedGrace)) {
		return time.Time{}
	}
	return deletion.Seen.Add(grace.Duration(deletion.Grace))
}

// firstSign returns when the ending that a container is part of began. A
// sibling counts only if its deadline shows it to be in the same ending, so
// that an earlier liveness restart spends none of this one's grace.
func (v view) firstSign(c container) time.Time {
	first := grace.Earliest(grace.Earliest(v.Now, c.firstSign), v.Pod.API.Deletion.Seen)
	if c.awaitsHook() || (c.preStop.known() && grace.Near(c.preStop.ended, v.Now, rounding)) {
		first = grace.Earliest(first, c.preStop.askedAt)
	}
	for _, sibling := range v.machine.progress {
		if grace.Near(sibling.callerDeadline, c.callerDeadline, rounding) {
			first = grace.Earliest(first, sibling.firstSign)
		}
	}
	return first
}
