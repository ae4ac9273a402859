package ending

import (
	"cmp"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
)

// outcome is what has become of a hook.
type outcome int

const (
	notRun outcome = iota
	underWay
	finished
)

// hook is one run of a container's preStop hook, by a caller or by crishim.
type hook struct {
	outcome outcome
	// unsure marks an exec that is not the hook's command, and may be a person's.
	unsure bool
	// call is the caller's ExecSync, and 0 for a run of crishim's.
	call         CallID
	began, ended time.Time
}

// known reports whether the container's preStop hook has certainly begun.
func (h hook) known() bool { return h.outcome != notRun && !h.unsure }

func (c container) inHook() bool { return c.preStop.known() && c.preStop.outcome == underWay }

func (c container) sleepEnd(began time.Time) time.Time {
	return began.Add(grace.Duration(c.PreStop.Sleep.Seconds))
}

// HookBegan is a caller's ExecSync with no timeout.
type HookBegan struct {
	Call      CallID
	Container string
	Command   []string
}

// IsPreStop tells the hooks apart by their command and their time. A container's
// two hooks may have one command, but postStart follows its start at once.
func (e HookBegan) IsPreStop(facts Facts) bool {
	c, _ := facts.Pod.Container(e.Container)
	return c.PreStop != nil && c.PreStop.Exec != nil && slices.Equal(c.PreStop.Exec.Command, e.Command) &&
		(facts.Pod.Deleted() || facts.Now.Sub(c.Started) > shortestLife)
}

func (e HookBegan) apply(s *step) {
	c, p, preStop := s.container(e.Container), s.change(e.Container), e.IsPreStop(s.Facts)
	if !preStop && s.before(c.Started.Add(postStartWindow)) {
		p.postStart = e.Call
	}
	if !preStop && p.preStop.known() {
		return
	}
	p.preStop = hook{outcome: underWay, unsure: !preStop, call: e.Call, began: s.Now}
	if preStop {
		s.record(c, journal.Record{Event: journal.HookBegan, Method: "ExecSync"})
	}
}

// HookEnded ends a HookBegan, or with a Call of 0 a RunHook.
type HookEnded struct {
	Call      CallID
	Container string
}

func (e HookEnded) apply(s *step) {
	p := s.change(e.Container)
	if p.postStart == e.Call {
		p.postStart = 0
	}
	if p.preStop.call != e.Call || p.preStop.outcome != underWay {
		return
	}
	if p.preStop.outcome, p.preStop.ended = finished, s.Now; p.preStop.known() {
		s.record(s.container(e.Container), journal.Record{Event: journal.HookEnded})
	}
}

// recordSleep puts on record a sleep hook, which makes no call, if the timeout
// of the stop that follows it is the grace less the sleep.
func (s *step) recordSleep(c container, timeout int64) {
	if !c.hasSleepHook() || timeout != cmp.Or(s.Pod.API.Deletion.Grace, c.Grace)-c.PreStop.Sleep.Seconds {
		return
	}
	began := s.Now.Add(-grace.Duration(c.PreStop.Sleep.Seconds))
	s.record(c, journal.Record{Time: began, Event: journal.HookBegan, Reason: "a sleep, told from the stop's timeout"})
	s.record(c, journal.Record{Event: journal.HookEnded})
}

// owesHook reports whether crishim must run the preStop hook of a container
// that it has taken over. An exec can be shared with the kubelet. A sleep or an
// HTTP request cannot, so crishim runs it only where the kubelet surely does not.
func (v view) owesHook(c container) bool {
	switch {
	case c.PreStop == nil || c.preStop.known() || !c.callerDeadline.IsZero() || c.phase == signalled:
		return false
	case c.PreStop.Exec != nil, c.takenBy == StopOnCompletion, v.inPostStart():
		return true
	}
	return c.takenBy == HugeGrace && c.hasSleepHook() // the kubelet's wait for it overflowed
}

// hookHold keeps the SIGTERM of a stop that crishim began behind the
// container's preStop hook. A caller's stop comes after the hook by itself.
func (v view) hookHold(c container) hold {
	if c.PreStop == nil || !c.callerDeadline.IsZero() || (c.preStop.known() && !c.inHook()) {
		return hold{}
	}
	until := grace.Latest(v.sigtermBy(c), grace.Earliest(c.preStop.began, c.askedAt).Add(hookChance))
	if !c.inHook() { // the kubelet runs it, unseen
		until = grace.Earliest(until, c.firstSign.Add(hookChance))
	}
	return hold{rule: c.takenBy, until: until, reason: "waited for its preStop hook"}
}
