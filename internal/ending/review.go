package ending

import (
	"fmt"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/order"
)

// review looks back on a container that has exited after its SIGTERM, once the
// runtime has said how. It owns up to a hold that ended in a kill, and draws the
// lesson for the workload's next pod.
func (s *step) review(id string) {
	c := s.container(id)
	if c.alive() || !s.awaitsReview(c) {
		return
	}
	p := s.change(id)
	if p.goneAt.IsZero() {
		p.goneAt = s.Now
	}
	if p.reviewed = c.StatusRead; !p.reviewed {
		return
	}
	began, d := c.signalledAt, s.deadline(c)
	if c.ExecHook.Acts && c.preStop.known() && c.preStop.began.Before(c.preStop.ended) && !c.preStop.began.IsZero() {
		began = began.Add(-c.preStop.ended.Sub(c.preStop.began))
	}
	lesson := order.Experience{Needed: p.goneAt.Sub(began)}
	if ranOut := c.Killed && !p.goneAt.Before(d.at.Add(-killTolerance)); ranOut && c.delay > harmlessHold && !s.willNotHear(c) {
		s.record(c, journal.Record{
			Event: journal.Warning, Method: stopContainer, Code: journal.KilledAfterHold, Rule: c.delayedBy,
			LimitedBy: d.rule, Deadline: d.kill, HeldSeconds: journal.Seconds(c.delay),
			Reason: fmt.Sprintf("crishim held it back for %v, and it was killed at its deadline, %v after SIGTERM",
				c.delay.Round(100*time.Millisecond), d.kill.Sub(c.signalledAt).Round(100*time.Millisecond)),
		})
		if d.rule != ShortenedGrace && d.rule != ForceDelete { // which no reserve could have foreseen
			lesson = order.Experience{Denied: lesson.Needed}
		}
	}
	if s.Lessons == nil {
		s.Lessons = map[string]order.Experience{}
	}
	s.Lessons[c.Name] = lesson
}

// awaitsReview reports whether a container has had SIGTERM, and is of a kind that may be held.
func (v view) awaitsReview(c container) bool {
	return !c.signalledAt.IsZero() && !c.reviewed && (v.Plan.Follower(c.Name) || v.Drain.Enabled || c.delay > 0)
}
