package machine

import (
	"cmp"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/calls"
	"github.com/crishim/crishim/internal/order"
)

// outcome is what has become of a hook.
type outcome int

const (
	notRun   outcome = iota
	owed             // it is to run, and waits
	underWay         // it runs
	finished
	failed // it ran, or can never run
	cutOff // its caller or the runtime went away, so it is still to be done
)

// hook is one run of a container's hook, by a caller or by crishim.
type hook struct {
	outcome outcome
	// unsure marks an exec that is not the preStop hook's command, and may be a person's.
	unsure bool
	// call is the caller's ExecSync, and own says that the run is crishim's.
	call CallID
	own  bool
	// again says that an earlier run was cut off.
	again bool
	// cutShort says that SIGTERM came while it ran.
	cutShort bool
	// askedAt is when it first became owed.
	askedAt, began, ended time.Time
	// hold is the last reason for which it waited.
	hold hold
}

// known reports whether it is certainly the container's preStop hook.
func (h hook) known() bool { return h.outcome != notRun && !h.unsure }

func (h hook) over() bool { return h.outcome == finished || h.outcome == failed }

func (c container) inHook() bool { return c.preStop.known() && c.preStop.outcome == underWay }

// awaitsHook reports whether the container's preStop hook runs, or is about to.
func (c container) awaitsHook() bool { return c.inHook() || c.preStop.outcome == owed }

// hookActs reports whether its preStop hook is an exec that may end it.
func (c container) hookActs() bool { return c.ExecHook == order.Acts }

// sleepEnd is for a container with a sleep hook.
func (c container) sleepEnd(began time.Time) time.Time {
	return began.Add(grace.Duration(c.PreStop.Sleep.Seconds))
}

// Exec is a caller's ExecSync with no timeout, as hooks are. It waits for a
// Release or a ShareHook, and ends with a HookReturned.
type Exec struct {
	Call      CallID
	Container string
	Kind      calls.Kind
	// Forwarded says that it has gone on already, because its container was not known when it came.
	Forwarded bool
	// Returned is set if it has also ended already.
	Returned *HookReturned
}

func (e Exec) apply(s *step) {
	if e.Returned != nil {
		defer e.Returned.apply(s)
	}
	c := s.container(e.Container)
	if e.Kind != calls.PreStop || len(s.machine.calls) >= maxCalls {
		p, run := s.change(c.ID), hook{outcome: underWay, unsure: true, call: e.Call, askedAt: s.Now, began: s.Now}
		if e.Kind == calls.PostStart {
			p.postStart = run
		} else if !p.preStop.known() {
			p.preStop = run
		}
		if !e.Forwarded {
			s.act(Release{Call: e.Call})
		}
		return
	}
	s.forgetUnrelatedStop(c)
	p, exec := s.change(c.ID), &call{id: e.Call, method: execSync, container: c.ID, arrived: s.Now, released: e.Forwarded}
	s.machine.calls = append(s.machine.calls, exec)
	if h := p.preStop; e.Forwarded || h.outcome == cutOff || (!h.own && h.outcome != owed) {
		p.preStop = hook{outcome: owed, askedAt: s.Now}
	}
	if e.Forwarded {
		s.releaseHook(exec)
	}
}

// HookReturned ends an Exec, or with a Call of 0 a RunHook.
type HookReturned struct {
	Call      CallID
	Container string
	Code      codes.Code
	ExitCode  int32
}

func (e HookReturned) apply(s *step) {
	c, p := s.container(e.Container), s.change(e.Container)
	call := s.endCall(e.Call)
	if call != nil && !call.released {
		s.callLeft(call)
	}
	if e.Call != 0 && p.postStart.call == e.Call {
		p.postStart.outcome, p.postStart.ended = finished, s.Now
	}
	ran := p.preStop.outcome == underWay && p.preStop.call == e.Call
	if dropped := call != nil && p.preStop.outcome == owed; !ran && !dropped {
		return
	}
	record := journal.Record{Event: journal.HookEnded}
	interrupted := e.Code == codes.Canceled || e.Code == codes.Unavailable || e.Code == codes.DeadlineExceeded
	switch p.preStop.ended = s.Now; {
	case e.Code == codes.OK && e.ExitCode == 0:
		p.preStop.outcome, record.Code = finished, journal.HookFinished
	case !c.alive() || (!interrupted && c.phase == signalled && !s.before(s.deadline(c).kill)):
		p.preStop.outcome, record.Code = failed, journal.HookOutlived
	case interrupted:
		p.preStop.outcome, p.preStop.again, record.Code = cutOff, true, journal.HookCutOff
		if p.preStop.own {
			p.retryAt = s.nextRetry(c)
		}
	default:
		p.preStop.outcome, record.Code = failed, journal.HookFailed
		if e.Code == codes.OK {
			record.ExitCode = &e.ExitCode
		}
	}
	if ran && p.preStop.known() {
		s.record(c, record)
	}
}

// recordSleep puts on record a sleep hook, which makes no call, if the timeout
// of the stop that follows it is the grace less the sleep.
func (s *step) recordSleep(c container, timeout int64) {
	if !c.hasSleepHook() || !c.alive() || c.phase == signalled || timeout != cmp.Or(s.Pod.API.Deletion.Grace, c.Grace)-c.PreStop.Sleep.Seconds {
		return
	}
	began := s.Now.Add(-grace.Duration(c.PreStop.Sleep.Seconds))
	s.record(c, journal.Record{Time: began, Event: journal.HookBegan, Code: journal.SleepHook, Reason: "a sleep, told from the stop's timeout"})
	s.record(c, journal.Record{Event: journal.HookEnded, Code: journal.SleepHook})
}
