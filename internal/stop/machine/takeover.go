package machine

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/node/pods"
)

// takeover says that crishim is to see a container's stop through, because no
// caller will. It rests on proof that the pod is ending, or on the pod's own request.
type takeover struct {
	at time.Time
	// deadline is the container's, unless a caller has given one.
	deadline time.Time
}

func (s *step) considerTakeover(id string) {
	c := s.container(id)
	if c.driver == earlierProcess {
		s.change(id).handBack(false)
	}
	if !c.alive() || c.driven() {
		return
	}
	for _, row := range takeovers {
		if !s.Rules.On(row.rule) {
			continue
		}
		if t := row.ask(s.view, c); s.due(t.at) {
			s.takeOver(c, row.rule, t.deadline)
			return
		}
	}
}

func (s *step) takeOver(c container, rule string, deadline time.Time) {
	p := s.change(c.ID)
	p.driver, p.takenBy, p.askedAt, p.firstSign = crishim, rule, s.Now, s.firstSign(c)
	if p.callerDeadline.IsZero() {
		p.ownDeadline = grace.Earliest(p.ownDeadline, deadline)
	}
	if s.takesOverHook(s.container(c.ID)) {
		p.preStop = hook{outcome: owed, askedAt: s.Now}
	}
}

// begin is the takeover of a stop that nobody has begun, at a time. A container
// that only saved state tells of may be in its hook, or be owed one, so it is
// left until the runtime has listed it or its time is nearly up.
func (v view) begin(c container, at time.Time) takeover {
	if c.Seeded && !at.IsZero() {
		if !v.Pod.Deleted() {
			return takeover{}
		}
		lastCall := limit{at: v.deletionDeadline()}.lower(v.cutFromNow(c)).lastCall()
		if at = grace.Latest(at, lastCall); lastCall.IsZero() {
			return takeover{}
		}
	}
	return takeover{at, v.deletionDeadline()}
}

// cutFromNow is cut, for a container whose stop begins now.
func (v view) cutFromNow(c container) limit {
	c.firstSign = v.firstSign(c)
	return v.cut(c)
}

// unmetCut returns the cut in a container's grace that no stop is on its way to meet.
func (v view) unmetCut(c container) limit {
	if !v.Pod.Deleted() && (!c.awaitsHook() || v.machine.pod.sign != pods.StoppedTogether) {
		return limit{}
	}
	cut := v.cutFromNow(c)
	if natural := v.deletionDeadline(); cut.rule == ClampGrace && !natural.IsZero() && !cut.at.Before(natural) {
		return v.without(ClampGrace).cutFromNow(c)
	}
	return cut
}

// lastCallOf is the takeover that goes with a rule of the table of deadlines.
// A container that is in its preStop hook is left to hung-prestop.
func lastCallOf(rule string) func(view, container) takeover {
	return func(v view, c container) takeover {
		if cut := v.unmetCut(c); cut.rule == rule && !c.inHook() {
			return v.begin(c, cut.lastCall())
		}
		return takeover{}
	}
}

// deletionHeardAt is from when the kubelet could act on a container's deletion.
func (v view) deletionHeardAt(c container) time.Time {
	heard := grace.Latest(v.Pod.API.Deletion.Seen, c.Started)
	for other := range v.containers {
		heard = grace.Latest(heard, other.postStart.ended)
	}
	return heard
}

// stopExpectedBy returns when a punctual kubelet has sent the stop of a deleted
// pod's container, if it waits for no other. It is zero if that cannot be said.
func (v view) stopExpectedBy(c container) time.Time {
	if v.deletionDeadline().IsZero() || v.inPostStart() || c.awaitsHook() {
		return time.Time{}
	}
	expected := v.deletionHeardAt(c).Add(kubeletLagLimit)
	switch {
	case c.preStop.known() && c.preStop.outcome == cutOff: // it may be restarting
		expected = grace.Latest(expected, c.preStop.ended.Add(kubeletLagLimit))
	case c.preStop.known():
		expected = c.preStop.ended.Add(nextCallLimit)
	case c.hasSleepHook():
		expected = c.sleepEnd(expected)
	case c.hasSilentHook():
		expected = v.lastStopExpectedBy()
	}
	return grace.Earliest(expected, v.lastStopExpectedBy())
}

// lastStopExpectedBy is when a punctual kubelet has given up on all hooks and all order.
func (v view) lastStopExpectedBy() time.Time { return v.deletionDeadline().Add(deadlineLagLimit) }
