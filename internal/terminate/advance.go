package terminate

import (
	"cmp"
	"fmt"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/pods"
)

// advance takes a container that is to stop as far as it may go: to SIGTERM,
// and at its deadline to SIGKILL.
func (s *step) advance(c pods.Container) {
	t := s.track(c.ID)
	if !s.alive(c) || !s.wanted(c) || s.deadline(c).at.IsZero() { // no deadline must never read as one long past
		t.held = wait{}
		return
	}
	if w := s.hold(c); w != (wait{}) {
		if t.held.rule == SilentHooks && t.held.on.ID == w.on.ID {
			w.rule = SilentHooks // without which it would not have got this far
		}
		t.held = w
		for _, call := range s.calls {
			if call.container == c.ID {
				call.held = w
			}
		}
		s.Poll = s.Poll || (w.on.ID != "" && s.expiry(w.on).IsZero())
		return
	}

	first := t.signalled.IsZero()
	if first && !s.hasCall(c.ID) && !s.reached(t.retry) {
		return
	}
	t.signalled = grace.Earliest(t.signalled, s.Now)
	d := s.deadline(c)
	for _, call := range s.calls {
		if call.container == c.ID && !call.released {
			s.release(call, d)
		}
	}

	if s.reached(d.at) {
		t.due = grace.Earliest(t.due, s.Now)
	}
	overdueBy := func(d time.Duration) bool { return !t.due.IsZero() && s.reached(t.due.Add(d)) }
	switch expiry := s.expiry(c); {
	case overdueBy(giveUp), !s.Rules.On(t.answersFor(d)):
	case expiry.IsZero() && (first || s.reached(t.retry)):
		s.signal(c, d, first)
	case expiry.After(d.kill.Add(precision)) && t.kill.IsZero() && s.reached(d.kill) && s.reached(t.retry):
		s.signal(c, d, false)
	}
	if !t.warned && overdueBy(overdue) {
		t.warned = true
		s.record(c, journal.Record{
			Event: journal.Warning, Method: "StopContainer", Deadline: d.kill,
			Reason: fmt.Sprintf("still not stopped %v after its deadline: the runtime is stuck, or a process cannot be killed", overdue),
		})
	}
}

// expiry returns when the stops in flight will kill a container. It is zero if
// there are none.
func (s *step) expiry(c pods.Container) time.Time {
	t := s.track(c.ID)
	expiry := grace.Earliest(t.term, t.kill)
	for _, call := range s.calls {
		if call.container == c.ID {
			expiry = grace.Earliest(expiry, call.expires)
		}
	}
	return expiry
}

// releaseIdleCalls passes on the stops of containers that are not running.
func (s *step) releaseIdleCalls() {
	for _, call := range s.calls {
		if c := s.container(call.container); call.container != "" && !call.released && !s.alive(c) {
			s.release(call, deadline{})
		}
	}
}

// release sends a caller's stop on with the time that is left. A timeout is in
// whole seconds and rounds up, so advance makes up the difference.
func (s *step) release(call *call, d deadline) {
	timeout := grace.Clamp(call.asked)
	record := call.record(s.Now)
	if timeout != call.asked {
		record.LimitedBy = ClampGrace
	}
	if !d.kill.IsZero() {
		timeout = min(timeout, grace.Timeout(s.Now, d.kill))
		record.Deadline, record.LimitedBy = d.kill, cmp.Or(d.rule, record.LimitedBy)
	}
	call.released, call.expires = true, s.Now.Add(grace.Duration(timeout))
	s.Actions = append(s.Actions, Release{call.id, timeout})

	if record.Sent = &timeout; record.Event == journal.Forwarded && timeout != call.asked {
		record.Event, record.Rule = journal.Changed, cmp.Or(record.LimitedBy, EarliestDeadline)
	}
	c := s.container(call.container)
	record.Reason += s.unfinished(call.held)
	s.record(c, record)
}

// answersFor names the rule by which crishim would make a stop of its own.
func (t *track) answersFor(d deadline) string {
	return cmp.Or(t.adopted, d.rule, t.held.rule, EarliestDeadline)
}

// signal makes a stop of crishim's own with the time that is left.
func (s *step) signal(c pods.Container, d deadline, first bool) {
	t, timeout := s.track(c.ID), grace.Timeout(s.Now, d.kill)
	record := journal.Record{
		Event: journal.Originated, Method: "StopContainer", Sent: &timeout,
		Rule: t.answersFor(d), LimitedBy: d.rule, Deadline: d.kill,
	}
	switch {
	case timeout == 0:
		t.kill, record.Rule, record.Reason = s.Now, cmp.Or(d.rule, record.Rule), "SIGKILL at the deadline"
	case first && t.held != (wait{}):
		record.HeldSeconds, record.Reason = journal.Seconds(s.Now.Sub(t.arrived)), t.held.reason+s.unfinished(t.held)
		fallthrough
	default:
		t.term = s.Now.Add(grace.Duration(timeout))
		if t.term.After(d.kill.Add(precision)) {
			s.reached(d.kill)
		}
	}
	s.Actions = append(s.Actions, Signal{c.ID, timeout})
	s.record(c, record)
}

// unfinished qualifies the reason for a wait that ends before its object.
func (s *step) unfinished(w wait) string {
	if c, ok := s.Pod.Container(w.on.ID); ok && s.alive(c) && !w.unsure {
		return ", which still runs"
	}
	return ""
}

// record begins the log line of a call that waits no longer.
func (c *call) record(now time.Time) journal.Record {
	record := journal.Record{Event: journal.Forwarded, Method: "StopPodSandbox"}
	if c.container != "" {
		record.Method, record.Asked = "StopContainer", &c.asked
	}
	if c.held != (wait{}) {
		record.Event, record.Rule, record.Reason = journal.Held, c.held.rule, c.held.reason
		record.HeldSeconds = journal.Seconds(now.Sub(c.arrived))
	}
	return record
}
