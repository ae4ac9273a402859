package machine

import (
	"slices"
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

// offer is the time that a container has been given, by callers or by crishim in their place.
type offer struct {
	// callerDeadline is the earliest that a caller gave, and shortestTimeout the
	// least time that one allowed.
	callerDeadline  time.Time
	shortestTimeout time.Duration
	// withdrawnDeadline is that of a stop whose caller left while a longer one
	// went on. It counts again only if the stop is repeated before it.
	withdrawnDeadline time.Time
	// ownDeadline is the one that crishim set, if no caller had.
	ownDeadline time.Time
}

// deadline is when a container's time is up.
type deadline struct {
	limit
	// overtime is the part of it that lies past the grace.
	overtime time.Duration
	// kill is the same, or later to leave some time after a late SIGTERM.
	kill time.Time
}

// graceEnd returns the earliest of all that limit a container's grace. It is zero if none does.
func (v view) graceEnd(c container) limit {
	return v.keptToDeletion(c, limit{at: c.callerDeadline}.lower(v.cut(c)).lower(limit{c.ownDeadline, c.takenBy}))
}

// deadline is graceEnd, with the container's overtime.
func (v view) deadline(c container) deadline {
	graceEnd := v.graceEnd(c)
	if graceEnd.at.IsZero() {
		return deadline{}
	}
	l := v.withOvertime(c, graceEnd)
	least := grace.Minimum
	if !c.callerDeadline.IsZero() {
		least = min(least, c.shortestTimeout)
	}
	if v.Ceiling > 0 && v.Rules.On(ClampGrace) {
		least = min(least, v.Ceiling)
	}
	return deadline{l, l.at.Sub(graceEnd.at), grace.Latest(l.at, grace.Earliest(c.signalledAt, v.Now).Add(least))}
}

// expectedDeadline is graceEnd, or for a container whose stop has not come yet
// the one that it will bring. It is zero if that cannot be told.
func (v view) expectedDeadline(c container) time.Time {
	if !c.callerDeadline.IsZero() || !c.ownDeadline.IsZero() {
		return v.graceEnd(c).at
	}
	expected := v.expectedOffer(c)
	if expected.IsZero() {
		return expected
	}
	return grace.Earliest(expected, v.cutFromNow(c).at)
}

// expectedOffer is expectedDeadline, but for the cuts that crishim makes.
func (v view) expectedOffer(c container) time.Time {
	if given := grace.Earliest(c.callerDeadline, c.ownDeadline); !given.IsZero() {
		return v.keptToDeletion(c, limit{at: given}).at
	}
	var expected time.Time
	if deletion := v.Pod.API.Deletion; v.Pod.Deleted() { // the kubelet may have heard of it first
		expected = grace.Earliest(deletion.Seen, c.preStop.askedAt).Add(grace.Duration(min(deletion.Grace, deletion.FirstGrace)))
	}
	for other := range v.containers {
		stopping := slices.ContainsFunc(v.calls(stopContainer, other.ID), func(stop *call) bool { return !stop.idle })
		if awaitedTillExit := c.preStop.outcome == owed && c.preStop.hold.kind == forExit && c.preStop.hold.on == other.ID; other.alive() || stopping || awaitedTillExit {
			expected = grace.Earliest(expected, other.callerDeadline)
		}
	}
	return expected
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
