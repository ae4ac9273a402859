package ending

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
)

// forget drops what no longer bears on any decision.
func (s *step) forget() {
	for id, p := range s.machine.progress {
		if p.driver != earlierProcess && !s.Rules.On(p.takenBy) {
			p.handBack(s.stopInFlight(id))
			p.ownDeadline = time.Time{}
		}
		if s.due(s.lapsesAt(s.container(id))) {
			*p = progress{preStop: p.preStop, postStart: p.postStart}
		}
		if !s.stopInFlight(id) && s.due(s.rememberedUntil(s.container(id))) {
			delete(s.machine.progress, id)
		}
	}
}

// lapsesAt is when a stop that its caller left, and nobody repeats, stops counting. It is zero if there is none.
func (v view) lapsesAt(c container) time.Time {
	if c.callerDeadline.IsZero() || !c.alive() || c.driver != nobody || v.Pod.Deleted() {
		return time.Time{}
	}
	return v.runsOut(c)
}

// rememberedUntil is zero for progress that is still needed, however long.
func (v view) rememberedUntil(c container) time.Time {
	switch {
	case !v.Pod.Running():
		return v.Now
	case !c.Running(): // it tells later siblings when the pod began to end
		return c.callerDeadline.Add(rounding)
	case !c.callerDeadline.IsZero(), c.driver != nobody, c.phase == stopped, c.preStop.outcome == underWay, c.postStart != 0, v.Pod.Deleted():
		return time.Time{}
	case c.awaited && v.anyStopUnderWay():
		return time.Time{}
	case c.preStop.known(): // so that it runs once
		return grace.Latest(c.preStop.began.Add(grace.Duration(c.Grace)), c.preStop.ended.Add(execMemory))
	}
	return c.preStop.ended.Add(execMemory)
}

func (v view) anyStopUnderWay() bool {
	for id := range v.machine.progress {
		if c := v.container(id); c.driver != nobody || c.inHook() {
			return true
		}
	}
	return len(v.machine.calls) > 0
}
