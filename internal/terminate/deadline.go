package terminate

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/pods"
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

// lastCall is when SIGTERM must go out, whatever is still awaited.
func (l limit) lastCall() time.Time { return l.at.Add(-grace.Minimum) }

// deadline is when a container's grace ends.
type deadline struct {
	limit
	// kill is the same, or later to leave some time after a late SIGTERM.
	kill time.Time
}

// end is when a stop that nobody takes further runs out.
func (d deadline) end(t *track) time.Time {
	if t.signalled.IsZero() && t.adopted == "" {
		return d.at
	}
	return d.kill
}

// deadline returns the earliest of all that limit a container. It is zero if none does.
func (s *step) deadline(c pods.Container) deadline {
	t := s.track(c.ID)
	l := limit{at: t.asked}.lower(s.cut(t.began)).lower(limit{t.granted, t.adopted})
	if deleted := s.deletionDeadline(); s.Rules.On(EarliestDeadline) && !deleted.IsZero() && l.at.After(deleted.Add(leeway)) {
		l = l.lower(limit{deleted, EarliestDeadline}) // the kubelet began late, or anew
	}
	if l.at.IsZero() {
		return deadline{}
	}

	least := grace.Minimum
	if !t.asked.IsZero() {
		least = min(least, t.shortest)
	}
	if s.Ceiling > 0 && s.Rules.On(ClampGrace) {
		least = min(least, s.Ceiling)
	}
	return deadline{l, grace.Latest(l.at, grace.Earliest(t.signalled, s.Now).Add(least))}
}

// cut returns the limit that the kubelet does not keep by itself, if there is
// one, for a pod that began to end at a time.
func (s *step) cut(began time.Time) (l limit) {
	deletion := s.Pod.API.Deletion
	if deletion.Shortened && s.Rules.On(ShortenedGrace) {
		l = l.lower(limit{s.deletionDeadline(), ShortenedGrace})
	}
	if s.Rules.On(ForceDelete) {
		l = l.lower(limit{deletion.Forced, ForceDelete})
	}
	if s.Ceiling > 0 && s.Rules.On(ClampGrace) && !began.IsZero() {
		l = l.lower(limit{began.Add(s.Ceiling), ClampGrace})
	}
	return l
}

// deletionDeadline is the end of a graceful deletion, as far as the rules in
// force know it. It is zero if there is none.
func (s *step) deletionDeadline() time.Time {
	deletion := s.Pod.API.Deletion
	if deletion.Grace == 0 || (deletion.Shortened && !s.Rules.On(ShortenedGrace)) {
		return time.Time{}
	}
	return deletion.Seen.Add(grace.Duration(deletion.Grace))
}

// firstSign returns when the ending that a container is part of began. A
// sibling counts only if its deadline shows it to be in the same ending, so
// that an earlier liveness restart spends none of this one's grace.
func (s *step) firstSign(c pods.Container) time.Time {
	t := s.track(c.ID)
	first := grace.Earliest(grace.Earliest(s.Now, t.began), s.Pod.API.Deletion.Seen)
	if t.hook.kind == PreStop && (t.hook.running() || grace.Near(t.hook.ended, s.Now, rounding)) {
		first = grace.Earliest(first, t.hook.began)
	}
	for _, sibling := range s.tracks {
		if grace.Near(sibling.asked, t.asked, rounding) {
			first = grace.Earliest(first, sibling.began)
		}
	}
	return first
}
