package machine

import (
	"cmp"
	"fmt"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
)

// enforcement is what crishim does by itself to keep a container's deadline.
type enforcement struct {
	// ownStopExpires and ownKillSent are set while those calls of crishim's are in flight.
	ownStopExpires, ownKillSent time.Time
	retryAt                     time.Time
	// deadlinePassedAt is when the deadline was first found to have come.
	deadlinePassedAt time.Time
	reportedOverdue  bool
}

// advance takes a container that is to stop as far as it may go: to SIGTERM,
// and at its deadline to SIGKILL.
func (s *step) advance(id string) {
	c := s.container(id)
	if !c.alive() || !c.driven() || s.deadline(c).at.IsZero() { // no deadline must never read as one long past
		if p := s.machine.progress[id]; p != nil {
			if p.becomeUnwanted(); !s.machine.pod.sign.Certain() && p.preStop.outcome != owed {
				p.overtime.held.pause(s.Now)
			}
		}
		return
	}
	if h := s.holdOnSigterm(c); h.kind != noHold {
		s.change(id).becomeHeld(s.keepHolding(c, h, stopContainer))
		return
	}
	first := c.phase != signalled
	if first && !s.stopInFlight(id) && !s.mayRetry(c) {
		return
	}
	if first {
		s.noteDrainCutShort(c, false)
		s.noteUnaffordableHold(c)
		s.change(id).becomeSignalled(s.Now)
		if !s.Plan.Sidecar(c.Name) {
			s.machine.pod.appSignalledAt = grace.Earliest(s.machine.pod.appSignalledAt, s.Now)
		}
	}
	s.noteUnheard(s.container(id))
	s.noteObstacle(s.container(id))
	s.reachWorkers(s.container(id), first)
	c = s.container(id)
	for _, call := range s.calls(stopContainer, id) {
		if !call.released {
			s.release(call, s.deadline(c))
		}
	}
	s.keepDeadline(c, first)
	s.followSignal(c, first)
}

func (s *step) mayRetry(c container) bool { return c.retryAt.IsZero() || s.due(c.retryAt) }

// keepDeadline sees to it that a signalled container has a stop in flight that kills it on time.
func (s *step) keepDeadline(c container, first bool) {
	p, d := s.change(c.ID), s.deadline(c)
	if s.due(d.at) {
		p.deadlinePassedAt = grace.Earliest(p.deadlinePassedAt, s.Now)
	}
	overdueBy := func(d time.Duration) bool { return !p.deadlinePassedAt.IsZero() && s.due(p.deadlinePassedAt.Add(d)) }
	switch expiry := s.expiry(c); {
	case overdueBy(GiveUpAfter), !s.Rules.On(c.ruleOfOwnStop(d)):
	case expiry.IsZero() && (first || s.mayRetry(c)):
		s.signal(c, d, first)
	case expiry.After(d.kill.Add(killTolerance)) && c.ownKillSent.IsZero() && s.due(d.kill) && s.mayRetry(c):
		s.signal(c, d, false)
	}
	if !p.reportedOverdue && overdueBy(overdueAfter) {
		p.reportedOverdue = true
		s.record(c, journal.Record{
			Event: journal.Warning, Method: stopContainer, Code: journal.StopOverdue, Deadline: d.kill,
			Reason: fmt.Sprintf("still not stopped %v after its deadline: the runtime is stuck, or a process cannot be killed", overdueAfter),
		})
	}
}

// expiry returns when the stops in flight will kill a container. It is zero if there are none.
func (v view) expiry(c container) time.Time {
	expiry := grace.Earliest(c.ownStopExpires, c.ownKillSent)
	for _, call := range v.calls(stopContainer, c.ID) {
		expiry = grace.Earliest(expiry, call.expires)
	}
	return expiry
}

// releaseIdleCalls passes on the stops of containers that are not running.
func (s *step) releaseIdleCalls() {
	for _, call := range s.machine.calls {
		if call.method == stopContainer && !call.released && !s.container(call.container).alive() {
			s.release(call, deadline{})
		}
	}
}

// release sends a caller's stop on with the time that is left. A timeout is in
// whole seconds and rounds up, so keepDeadline makes up the difference.
func (s *step) release(call *call, d deadline) {
	timeout := grace.Clamp(call.timeout)
	record := s.callRecord(call)
	if timeout != call.timeout {
		record.LimitedBy = ClampGrace
	}
	if !d.kill.IsZero() {
		timeout = min(timeout+grace.Timeout(s.Now, s.Now.Add(d.overtime)), grace.Timeout(s.Now, d.kill))
		record.OvertimeSeconds = journal.Seconds(d.overtime)
		record.Deadline, record.LimitedBy = d.kill, cmp.Or(d.rule, record.LimitedBy)
	}
	call.released, call.expires = true, s.Now.Add(grace.Duration(timeout))
	s.act(Release{call.id, timeout, call.container})

	if record.Sent = &timeout; record.Event == journal.Forwarded && timeout != call.timeout {
		record.Event, record.Rule = journal.Changed, cmp.Or(record.LimitedBy, EarliestDeadline)
		if timeout > grace.Clamp(call.timeout) {
			record.Rule = Overtime
		}
	}
	s.record(s.container(call.container), record)
}

// ruleOfOwnStop names the rule by which crishim would make a stop of its own.
func (c container) ruleOfOwnStop(d deadline) string {
	if d.overtime > 0 {
		return cmp.Or(c.takenBy, d.rule, Overtime)
	}
	return cmp.Or(c.takenBy, d.rule, c.hold.rule, EarliestDeadline)
}

// signal makes a stop of crishim's own with the time that is left.
func (s *step) signal(c container, d deadline, first bool) {
	p, timeout := s.change(c.ID), grace.Timeout(s.Now, d.kill)
	record := journal.Record{
		Event: journal.Originated, Method: stopContainer, Sent: &timeout, Code: journal.SentSigterm,
		Rule: c.ruleOfOwnStop(d), LimitedBy: d.rule, Deadline: d.kill, OvertimeSeconds: journal.Seconds(d.overtime),
	}
	switch {
	case timeout == 0:
		p.ownKillSent, record.Rule = s.Now, cmp.Or(d.rule, record.Rule)
		record.Code, record.Reason = journal.SentSigkill, "SIGKILL at the deadline"
	case first && c.hold.kind != noHold:
		s.describeHold(c.hold, c, c.askedAt, &record)
		fallthrough
	default:
		p.ownStopExpires = s.Now.Add(grace.Duration(timeout))
		if p.ownStopExpires.After(d.kill.Add(killTolerance)) {
			s.due(d.kill)
		}
	}
	s.act(Signal{c.ID, timeout})
	s.record(c, record)
}
