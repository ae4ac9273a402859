package machine

import (
	"fmt"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/order"
)

// noteRelease keeps what review needs of a hold that began at a time, and ends now.
func (s *step) noteRelease(c container, h hold, began time.Time) {
	if h.kind == noHold || h.kind == forOwnHook {
		return
	}
	p, awaited := s.change(c.ID), s.container(h.on)
	p.delay, p.delayedBy = p.delay+s.Now.Sub(began), h.rule
	if h.kind == forExit && h.rule != Drain && !s.Plan.Asked(c.Name) && p.delay > harmlessHold {
		p.outlastedBy, p.followed = "", !awaited.alive()
		if awaited.alive() && !s.willNotHear(awaited) && s.deadline(c).rule == "" {
			p.outlastedBy = awaited.Name
		}
	}
}

// noteInheritedDelay notes how much later the kubelet has come to a native
// sidecar, because containers before it were held.
func (s *step) noteInheritedDelay(c container) {
	pod, p := s.machine.pod, s.change(c.ID)
	if later := pod.lastExit.Sub(pod.lastExitUnheld); !c.askedAt.Before(pod.lastExit) && later > p.delay && s.mayBeNative(c) {
		p.delay, p.delayedBy, p.inheritsDelay = later, pod.delayedBy, true
	}
}

func (v view) mayBeNative(c container) bool {
	return v.Plan.Native(c.Name) || (v.Pod.API.Regular == nil && !c.hasSilentHook())
}

// review looks back on a container that has exited after its SIGTERM, once the
// runtime has said how. It owns up to a hold that did harm, and draws the lesson
// for the workload's next pod.
func (s *step) review(id string) {
	c := s.container(id)
	if c.unwatched && c.alive() && !c.Seeded {
		s.change(id).unwatched = false
	}
	if !c.signalledAt.IsZero() && c.aloneAt.IsZero() && !s.any(s.isLivingApp) {
		s.change(id).aloneAt = s.Now
	}
	if c.alive() || c.signalledAt.IsZero() {
		return
	}
	if p, pod := s.change(id), &s.machine.pod; p.goneAt.IsZero() {
		p.goneAt, p.endedWithPod = s.Now, pod.sign.Certain()
		pod.lastExit, pod.lastExitUnheld = s.Now, grace.Latest(pod.lastExitUnheld, s.Now.Add(-p.delay))
		if p.delay > 0 {
			pod.delayedBy = p.delayedBy
		}
	}
	if c = s.container(id); !s.awaitsReview(c) || !c.StatusRead {
		return
	}
	if s.waitsForApp(c) && c.aloneAt.IsZero() && !s.due(c.goneAt.Add(order.WithApp)) { // to see whether the app follows
		return
	}
	s.change(id).reviewed = true
	harmed := s.ownUp(c)
	if lesson, counts := s.lesson(c, harmed); counts {
		if s.Lessons == nil {
			s.Lessons = map[string]order.Experience{}
		}
		s.Lessons[c.Name] = lesson
		s.warnOfLastHold(c)
	}
}

func (v view) waitsForApp(c container) bool {
	return order.WaitsForApp(c.Name) && v.Plan.Follower(c.Name)
}

// awaitsReview reports whether a container has had SIGTERM, and is of a kind that may be held.
func (v view) awaitsReview(c container) bool {
	return !c.signalledAt.IsZero() && !c.reviewed && (v.Plan.Follower(c.Name) || v.Drain.Enabled || c.delay > 0)
}

// ranOut reports whether a container was killed at its deadline.
func (v view) ranOut(c container) bool {
	return c.Killed && !c.goneAt.Before(v.deadline(c).at.Add(-killTolerance))
}

// hookWasCut reports whether SIGTERM came while the preStop hook ran.
func (c container) hookWasCut() bool {
	run := c.preStop
	return run.known() && !run.began.IsZero() && !run.began.After(c.signalledAt) &&
		(run.outcome == underWay || run.ended.After(c.signalledAt) || (run.outcome == failed && run.ended.Equal(c.signalledAt)))
}

// ownUp records a kill, or a hook that was cut short, after a hold.
func (s *step) ownUp(c container) (harmed bool) {
	tenths := func(d time.Duration) time.Duration { return d.Round(100 * time.Millisecond) }
	d, held := s.deadline(c), "crishim held it back for %v"
	if c.inheritsDelay {
		held = "the containers that crishim held before it made it %v late"
	}
	record := journal.Record{
		Event: journal.Warning, Method: stopContainer, Rule: c.delayedBy, LimitedBy: d.rule, Deadline: d.kill,
		HeldSeconds: journal.Seconds(c.delay), Reason: fmt.Sprintf(held, tenths(c.delay)),
	}
	switch {
	case c.delay <= harmlessHold:
		return false
	case s.ranOut(c) && !s.willNotHear(c):
		record.Code = journal.KilledAfterHold
		record.Reason += fmt.Sprintf(", and it was killed at its deadline, %v after SIGTERM", tenths(d.kill.Sub(c.signalledAt)))
	case c.ExecHook.Acts && c.hookWasCut():
		record.Code = journal.HookCutAfterHold
		record.Reason += fmt.Sprintf(", and its preStop hook was cut short after %v", tenths(c.signalledAt.Sub(c.preStop.began)))
	default:
		return false
	}
	s.record(c, record)
	return true
}

// lesson is what a container has shown of its needs. A restart shows nothing,
// since that container was sick, and nor does an app that was killed: it may
// have hung, and its lesson would leave the workload no time for a drain.
func (v view) lesson(c container, harmed bool) (lesson order.Experience, counts bool) {
	took := c.goneAt.Sub(c.signalledAt)
	if v.waitsForApp(c) && !harmed && !c.aloneAt.IsZero() && grace.Near(c.aloneAt, c.goneAt, order.WithApp) { // its time was the app's
		took = max(c.goneAt.Sub(c.aloneAt), 0)
	}
	if run := c.preStop; c.ExecHook.Acts && !run.began.IsZero() && run.began.Before(c.signalledAt) {
		took += max(grace.Earliest(run.ended, c.signalledAt).Sub(run.began)-v.unlearnedLead(c), 0)
	}
	lesson = order.Experience{Needed: took, Followed: c.followed}
	if c.outlastedBy != "" {
		lesson.Outlasted = 1
	}
	if c.unwatched && !harmed {
		return lesson, false
	}
	// No reserve could have foreseen a grace that was cut.
	if rule := v.deadline(c).rule; harmed && rule != ShortenedGrace && rule != ForceDelete {
		lesson.Needed, lesson.Denied = 0, took
	}
	return lesson, c.endedWithPod && (v.Plan.Follower(c.Name) || !v.ranOut(c))
}

// warnOfLastHold says so when a sidecar will not be held again, because its app may wait for it.
func (s *step) warnOfLastHold(c container) {
	if c.outlastedBy == "" || s.Plan.Experience(c.Name).Outlasted+1 != order.MostOutlasted {
		return
	}
	s.record(c, journal.Record{
		Event: journal.Warning, Rule: c.delayedBy, Code: journal.OutlastedHolds, WaitedFor: c.outlastedBy,
		Reason: fmt.Sprintf("%s has outlasted its hold twice in a row, and may be waiting for it, so this node no longer holds it; to go on holding it, name it in %s",
			c.outlastedBy, order.StopOrder),
	})
}
