package terminate

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/pods"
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
}

func (e Stop) apply(s *step) {
	c := s.container(e.Container)
	if len(s.calls) >= maxCalls || (grace.Clamp(e.Timeout) != e.Timeout && !s.Rules.On(ClampGrace)) {
		s.Actions = append(s.Actions, Release{e.Call, e.Timeout})
		s.record(c, journal.Record{Event: journal.Forwarded, Method: "StopContainer", Asked: &e.Timeout, Sent: &e.Timeout})
		return
	}
	t, timeout := s.track(e.Container), grace.Duration(e.Timeout)
	if t.asked.IsZero() && t.hook.kind != PreStop {
		s.recordSleep(c, e.Timeout)
	}
	if t.asked.IsZero() || !s.Rules.On(EarliestDeadline) {
		t.asked, t.shortest = s.Now.Add(timeout), timeout
	} else if s.Now.Before(t.dropped) {
		t.asked = grace.Earliest(t.asked, t.dropped)
	}
	t.asked, t.shortest = grace.Earliest(t.asked, s.Now.Add(timeout)), min(t.shortest, timeout)
	t.arrived, t.began = s.Now, s.firstSign(c)
	s.calls = append(s.calls, &call{id: e.Call, container: e.Container, asked: e.Timeout, arrived: s.Now, deadline: t.asked})
}

// recordSleep puts on record a sleep hook, which makes no call, if the timeout
// of the stop that follows it is the grace less the sleep.
func (s *step) recordSleep(c pods.Container, timeout int64) {
	if c.PreStop == nil || c.PreStop.Sleep == nil || timeout != cmp.Or(s.Pod.API.Deletion.Grace, c.Grace)-c.PreStop.Sleep.Seconds {
		return
	}
	s.record(c, journal.Record{Event: journal.HookBegan, Reason: "a sleep, told from the stop's timeout"})
	s.Records[len(s.Records)-1].Time = s.Now.Add(-grace.Duration(c.PreStop.Sleep.Seconds))
	s.record(c, journal.Record{Event: journal.HookEnded})
}

// StopSandbox is a caller's StopPodSandbox. It waits for a Release, and ends with a Returned.
type StopSandbox struct{ Call CallID }

func (e StopSandbox) apply(s *step) {
	if len(s.calls) >= maxCalls {
		s.Actions = append(s.Actions, Release{Call: e.Call})
		return
	}
	s.calls = append(s.calls, &call{id: e.Call, arrived: s.Now})
}

// Returned ends a Stop or a StopSandbox, whether or not it was released.
type Returned struct {
	Call CallID
	Code codes.Code
}

func (e Returned) apply(s *step) {
	i := slices.IndexFunc(s.calls, func(c *call) bool { return c.id == e.Call })
	if i < 0 {
		return
	}
	call := s.calls[i]
	s.calls = slices.Delete(s.calls, i, i+1)
	if !call.released {
		c := s.container(call.container)
		record := call.record(s.Now)
		record.Reason += ", and the call ended first"
		s.record(c, record)
	}
	if call.container != "" && s.hasCall(call.container) && (e.Code == codes.Canceled || e.Code == codes.DeadlineExceeded) {
		s.drop(call)
	}
	for _, c := range s.Pod.Containers {
		if c.ID == call.container || (call.container == "" && e.Code == codes.OK) {
			s.stopEnded(c.ID, e.Code, call.released)
		}
	}
}

// drop leaves a container's deadline to the stops that are still in flight.
func (s *step) drop(left *call) {
	t := s.track(left.container)
	t.asked, t.dropped = time.Time{}, left.deadline
	for _, call := range s.calls {
		if call.container == left.container {
			t.asked = grace.Earliest(t.asked, call.deadline)
		}
	}
}

// SignalReturned ends a Signal.
type SignalReturned struct {
	Signal
	Code codes.Code
}

func (e SignalReturned) apply(s *step) {
	t := s.track(e.Container)
	pause := min(s.Now.Sub(t.arrived)/20, s.deadline(s.container(e.Container)).kill.Sub(s.Now), longestRetry)
	if t.retry = s.Now.Add(max(pause, retryEvery)); e.Timeout > 0 {
		t.term = time.Time{}
	} else {
		t.kill = time.Time{}
	}
	s.stopEnded(e.Container, e.Code, true)
}

func (s *step) stopEnded(id string, code codes.Code, sent bool) {
	c := s.container(id)
	t := s.track(id)
	if code == codes.OK || code == codes.NotFound {
		t.stopped = c.Running() // one that has not started yet still may
		return
	}
	if sent {
		t.failed = code != codes.Canceled
		s.record(c, journal.Record{Event: journal.Failed, Method: "StopContainer", Reason: code.String()})
		if code == codes.Unavailable && s.Now.Sub(t.signalled) < gather { // the runtime never heard it
			t.signalled = time.Time{}
		}
	}
}

// HookKind says what an exec with no timeout is.
type HookKind int

// The kinds of hook.
const (
	UnknownExec HookKind = iota // perhaps a person's
	PostStart
	PreStop
)

// HookBegan is a caller's ExecSync with no timeout.
type HookBegan struct {
	Call      CallID
	Container string
	Kind      HookKind
}

func (e HookBegan) apply(s *step) {
	t := s.track(e.Container)
	if e.Kind == PostStart {
		t.postStart = e.Call
	}
	if e.Kind != PreStop && t.hook.kind == PreStop {
		return
	}
	t.hook = hook{kind: e.Kind, call: e.Call, began: s.Now}
	if c := s.container(e.Container); e.Kind == PreStop {
		s.record(c, journal.Record{Event: journal.HookBegan, Method: "ExecSync"})
	}
}

// HookEnded ends a HookBegan, or with a Call of 0 a RunHook.
type HookEnded struct {
	Call      CallID
	Container string
}

func (e HookEnded) apply(s *step) {
	t := s.track(e.Container)
	if t.postStart == e.Call {
		t.postStart = 0
	}
	if t.hook.call != e.Call || !t.hook.running() {
		return
	}
	t.hook.ended = s.Now
	if c := s.container(e.Container); t.hook.kind == PreStop {
		s.record(c, journal.Record{Event: journal.HookEnded})
	}
}
