package machine

import (
	"time"

	"google.golang.org/grpc/codes"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
)

// Event is something that happened to a pod.
type Event interface{ apply(*step) }

// Tick says that time has passed, or that the Facts have changed.
type Tick struct{}

func (Tick) apply(*step) {}

// Stop is a caller's StopContainer. It waits for a Release, and ends with a Returned.
type Stop struct {
	Call      CallID
	Container string
	Timeout   int64
	// CallerLeaves is the call's own deadline, and zero if it has none.
	CallerLeaves time.Time
}

func (e Stop) apply(s *step) {
	c := s.container(e.Container)
	if len(s.machine.calls) >= maxCalls || (grace.Clamp(e.Timeout) != e.Timeout && !s.Rules.On(ClampGrace)) {
		s.act(Release{Call: e.Call, Timeout: e.Timeout})
		s.record(c, journal.Record{Event: journal.Forwarded, Method: stopContainer, Asked: &e.Timeout, Sent: &e.Timeout})
		return
	}
	s.forgetUnrelatedStop(c)
	p, timeout := s.change(c.ID), grace.Duration(e.Timeout)
	if p.callerDeadline.IsZero() && !p.preStop.known() {
		s.recordSleep(c, e.Timeout)
	}
	if p.callerDeadline.IsZero() || !s.Rules.On(EarliestDeadline) {
		p.callerDeadline, p.shortestTimeout = s.Now.Add(timeout), timeout
	} else if s.before(p.withdrawnDeadline) {
		p.callerDeadline = grace.Earliest(p.callerDeadline, p.withdrawnDeadline)
	}
	p.callerDeadline, p.shortestTimeout = grace.Earliest(p.callerDeadline, s.Now.Add(timeout)), min(p.shortestTimeout, timeout)
	p.askedAt, p.firstSign = s.Now, s.firstSign(s.container(c.ID))
	s.machine.calls = append(s.machine.calls, &call{
		id: e.Call, method: stopContainer, container: c.ID, timeout: e.Timeout, arrived: s.Now, idle: !c.alive(), deadline: p.callerDeadline,
		hardLimit: s.hardLimitOf(e),
	})
	p.callersChanged(true)
}

// StopSandbox is a caller's StopPodSandbox. It waits for a Release, and ends with a Returned.
type StopSandbox struct{ Call CallID }

func (e StopSandbox) apply(s *step) {
	if len(s.machine.calls) >= maxCalls {
		s.act(Release{Call: e.Call})
		return
	}
	for c := range s.containers {
		if s.graceOverflows(c) { // this call is all that comes of its stop
			s.forgetUnrelatedStop(c)
		}
	}
	s.machine.calls = append(s.machine.calls, &call{id: e.Call, method: stopSandbox, arrived: s.Now})
}

// Returned ends a Stop or a StopSandbox, whether or not it was released.
type Returned struct {
	Call CallID
	Code codes.Code
}

func (e Returned) apply(s *step) {
	call := s.endCall(e.Call)
	if call == nil {
		return
	}
	if !call.released {
		s.callLeft(call)
	}
	if call.method == stopContainer {
		p, others := s.change(call.container), s.stopInFlight(call.container)
		p.leftAt = s.Now
		if p.callersChanged(others); others && (e.Code == codes.Canceled || e.Code == codes.DeadlineExceeded) {
			s.withdraw(call)
		}
	}
	for c := range s.containers {
		if c.ID == call.container || (call.method == stopSandbox && e.Code == codes.OK) {
			s.stopEnded(c, e.Code, call.released)
		}
	}
}

// withdraw leaves a container's deadline to the stops that are still in flight.
func (s *step) withdraw(left *call) {
	p := s.change(left.container)
	p.callerDeadline, p.withdrawnDeadline = time.Time{}, left.deadline
	for _, call := range s.calls(stopContainer, left.container) {
		p.callerDeadline = grace.Earliest(p.callerDeadline, call.deadline)
	}
}

// SignalReturned ends a Signal.
type SignalReturned struct {
	Signal
	Code codes.Code
}

func (e SignalReturned) apply(s *step) {
	c, p := s.container(e.Container), s.change(e.Container)
	if p.retryAt = s.nextRetry(c); e.Timeout > 0 {
		p.ownStopExpires = time.Time{}
	} else {
		p.ownKillSent = time.Time{}
	}
	s.stopEnded(c, e.Code, true)
}

// nextRetry is when crishim may repeat a call of its own that has just failed.
// The pause is a twentieth of the time that it has been trying.
func (v view) nextRetry(c container) time.Time {
	pause := min(v.Now.Sub(c.askedAt)/20, v.deadline(c).kill.Sub(v.Now), longestRetry)
	return v.Now.Add(max(pause, shortestRetry))
}

func (s *step) stopEnded(c container, code codes.Code, sent bool) {
	p := s.change(c.ID)
	switch {
	case code == codes.OK || code == codes.NotFound:
		if c.Running() { // one that has not started yet still may
			p.phase = stopped
		}
	case sent:
		p.stopFailed = code != codes.Canceled
		record := journal.Record{Event: journal.Failed, Method: stopContainer, Code: journal.CallerLeft, Reason: code.String()}
		if p.stopFailed {
			record.Code = journal.RuntimeFailed
		}
		s.record(c, record)
		if code == codes.Unavailable && p.phase == signalled && s.before(p.signalledAt.Add(refusalTime)) {
			if p.overtime.taken(s.Now) > 0 { // but for the hold, it would have had its signal before the runtime went away
				p.overtime.held.start(p.signalledAt, false)
			}
			p.becomeUnsignalled()
			s.keepVerdictOnHearing(c)
		}
	}
}
