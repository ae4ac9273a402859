package ending

import (
	"cmp"
	"fmt"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
)

// advance takes a container that is to stop as far as it may go: to SIGTERM,
// and at its deadline to SIGKILL.
func (s *step) advance(c container) {
	if !c.alive() || !c.driven() || s.deadline(c).at.IsZero() { // no deadline must never read as one long past
		if p := s.machine.progress[c.ID]; p != nil {
			p.becomeUnwanted()
		}
		return
	}
	if h := s.holdOn(c); h.reason != "" {
		s.keepHeld(c, h)
		return
	}
	first := c.phase != signalled
	if first && !s.stopInFlight(c.ID) && !s.mayRetry(c) {
		return
	}
	s.change(c.ID).becomeSignalled(s.Now)
	c = s.container(c.ID)
	for _, call := range s.calls(stopContainer, c.ID) {
		if !call.released {
			s.release(call, s.deadline(c))
		}
	}
	s.keepDeadline(c, first)
}

func (s *step) mayRetry(c container) bool { return c.retryAt.IsZero() || s.due(c.retryAt) }

func (s *step) keepHeld(c container, h hold) {
	s.due(h.until)
	if c.hold.rule == SilentHooks && c.hold.on == h.on {
		h.rule = SilentHooks // without which it would not have got this far
	}
	s.change(c.ID).becomeHeld(h)
	for _, call := range s.calls(stopContainer, c.ID) {
		call.hold = h
	}
	if h.on == "" {
		return
	}
	awaited := s.container(h.on)
	if !awaited.callerDeadline.IsZero() && s.seenStopping(awaited, c) {
		s.change(h.on).awaited = true
	}
	s.Poll = s.Poll || s.expiry(awaited).IsZero()
}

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
			Event: journal.Warning, Method: stopContainer, Deadline: d.kill,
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
	record := call.record(s.Now)
	if timeout != call.timeout {
		record.LimitedBy = ClampGrace
	}
	if !d.kill.IsZero() {
		timeout = min(timeout, grace.Timeout(s.Now, d.kill))
		record.Deadline, record.LimitedBy = d.kill, cmp.Or(d.rule, record.LimitedBy)
	}
	call.released, call.expires = true, s.Now.Add(grace.Duration(timeout))
	s.act(Release{call.id, timeout})

	if record.Sent = &timeout; record.Event == journal.Forwarded && timeout != call.timeout {
		record.Event, record.Rule = journal.Changed, cmp.Or(record.LimitedBy, EarliestDeadline)
	}
	record.Reason += s.unfinished(call.hold)
	s.record(s.container(call.container), record)
}

// ruleOfOwnStop names the rule by which crishim would make a stop of its own.
func (c container) ruleOfOwnStop(d deadline) string {
	return cmp.Or(c.takenBy, d.rule, c.hold.rule, EarliestDeadline)
}

// signal makes a stop of crishim's own with the time that is left.
func (s *step) signal(c container, d deadline, first bool) {
	p, timeout := s.change(c.ID), grace.Timeout(s.Now, d.kill)
	record := journal.Record{
		Event: journal.Originated, Method: stopContainer, Sent: &timeout,
		Rule: c.ruleOfOwnStop(d), LimitedBy: d.rule, Deadline: d.kill,
	}
	switch {
	case timeout == 0:
		p.ownKillSent, record.Rule, record.Reason = s.Now, cmp.Or(d.rule, record.Rule), "SIGKILL at the deadline"
	case first && c.hold.reason != "":
		record.HeldSeconds, record.Reason = journal.Seconds(s.Now.Sub(c.askedAt)), c.hold.reason+s.unfinished(c.hold)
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

// unfinished qualifies the reason for a wait that ends before its object.
func (v view) unfinished(h hold) string {
	if h.on != "" && v.container(h.on).alive() && !h.unsure {
		return ", which still runs"
	}
	return ""
}
