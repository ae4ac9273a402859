package machine

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/node/pods"
)

// forget drops what no longer bears on any decision.
func (s *step) forget() {
	for id, p := range s.machine.progress {
		if p.driver != earlierProcess && !s.Rules.On(p.takenBy) {
			p.handBack(s.stopInFlight(id))
			p.ownDeadline = time.Time{}
		}
		if s.due(s.lapsesAt(s.container(id))) {
			p.startAfresh()
		}
		called := s.stopInFlight(id) || len(s.calls(execSync, id)) > 0
		if !called && !s.container(id).driven() && (p.preStop.outcome == owed || s.hookPredatesDeletion(p.preStop)) {
			p.preStop = hook{}
		}
		if !called && s.due(s.rememberedUntil(s.container(id))) {
			delete(s.machine.progress, id)
		}
	}
}

// hookPredatesDeletion reports whether a hook belongs to a restart that came to nothing.
func (v view) hookPredatesDeletion(h hook) bool {
	since := v.machine.pod.since
	endingAllAlong := !since.IsZero() && !since.After(h.ended)
	return h.known() && h.outcome != underWay && v.Pod.Deleted() && !endingAllAlong && h.ended.Add(kubeletLagLimit).Before(v.Pod.API.Deletion.Seen)
}

// abandoned reports whether a running container has had a stop that nobody sees through.
func (c container) abandoned() bool {
	return !c.callerDeadline.IsZero() && c.alive() && c.driver == nobody
}

// lapsesAt is when an abandoned stop no longer counts, and zero if there is none or it always will.
func (v view) lapsesAt(c container) time.Time {
	switch {
	case !c.abandoned():
		return time.Time{}
	case !v.Pod.Deleted() && v.machine.pod.sign != pods.StoppedTogether && c.phase != signalled && !c.stopFailed:
		return v.Now // it was cancelled before it did anything
	case !v.Pod.Deleted():
		return v.runsOut(c)
	case c.leftAt.Before(v.Pod.API.Deletion.Seen): // the delete is a new request, with a grace of its own
		return v.Now
	}
	return time.Time{}
}

// forgetUnrelatedStop keeps an abandoned stop from binding a new one that does
// not repeat it. It binds if the pod has been ending all along, or if it
// delivered its SIGTERM and its caller has just restarted.
func (s *step) forgetUnrelatedStop(c container) {
	pod := s.machine.pod
	sameEnding := s.Pod.Deleted() || (pod.sign == pods.StoppedTogether && !pod.since.After(c.leftAt))
	callerRestarted := c.phase == signalled && !c.stopFailed && s.before(c.leftAt.Add(restartLimit))
	if c.abandoned() && !sameEnding && !callerRestarted {
		s.change(c.ID).startAfresh()
	}
}

// rememberedUntil is zero for progress that is still needed, however long.
func (v view) rememberedUntil(c container) time.Time {
	until := v.Now
	keep := func(t time.Time) { until = grace.Latest(until, t) }
	if !c.Running() {
		if c.Name != "" && v.awaitsReview(c) {
			keep(grace.Earliest(c.goneAt, v.Now).Add(statusLimit))
		}
		if v.Pod.Running() { // it tells later siblings when the pod began to end
			keep(c.callerDeadline.Add(rounding))
		}
		if c.preStop.own && v.Pod.Deleted() && !v.Pod.Stopped { // a late kubelet may yet ask for the hook, unaware of the exit
			keep(grace.Latest(c.preStop.began, c.preStop.ended).Add(restartLimit))
		}
		return until
	}
	switch {
	case !c.callerDeadline.IsZero(), c.driver != nobody, c.phase == stopped, c.delivery.done(), v.Pod.Deleted():
		return time.Time{}
	case c.preStop.outcome == underWay, c.postStart.outcome == underWay, c.awaited && v.anyStopUnderWay():
		return time.Time{}
	case c.overtime.follows && v.machine.pod.sign.Certain():
		return time.Time{}
	case c.preStop.known(): // so that it runs once
		keep(c.preStop.askedAt.Add(grace.Duration(c.Grace)))
	}
	keep(c.preStop.ended.Add(execMemory))
	return until
}
