package machine

import (
	"cmp"
	"slices"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
)

// takesOverHook reports whether crishim must run the preStop hook of a container
// that it takes over. An exec can be shared with the kubelet. A sleep or an
// HTTP request cannot, so crishim runs it only where the kubelet surely does not.
func (v view) takesOverHook(c container) bool {
	switch {
	case c.PreStop == nil || c.preStop.known() || !c.callerDeadline.IsZero() || c.phase == signalled:
		return false
	case c.PreStop.Exec != nil, c.takenBy == StopOnCompletion, v.inPostStart():
		return true
	}
	return c.takenBy == HugeGrace && c.hasSleepHook() // the kubelet's wait for it overflowed
}

// ruleOfOwnHook names the rule by which crishim is to run a container's hook, if it is.
// The kubelet takes a hook that was cut off for done, and goes on to the stop.
func (v view) ruleOfOwnHook(c container) string {
	switch outcome := c.preStop.outcome; {
	case !c.preStop.known() || c.phase == signalled || !c.driven() || (c.PreStop == nil && !c.Seeded):
		return ""
	case outcome == cutOff && !v.before(v.deadline(c).lastCall()):
		return ""
	case outcome != owed && outcome != cutOff && !c.preStop.own:
		return ""
	case c.driver == crishim:
		return c.takenBy
	case v.Rules.On(SandboxGuard):
		return SandboxGuard
	}
	return ""
}

// advanceHook lets a container's preStop hook run once its time has come, and
// sees to it that it runs once.
func (s *step) advanceHook(c container) {
	c = s.container(c.ID)
	waiting := slices.DeleteFunc(s.calls(execSync, c.ID), func(exec *call) bool { return exec.released })
	rule := s.ruleOfOwnHook(c)
	switch run := c.preStop; {
	case run.own && run.over():
		s.shareHook(c, waiting)
		return
	case run.own && run.outcome == underWay:
		for _, exec := range waiting {
			exec.hold = hold{rule: cmp.Or(rule, c.takenBy, SandboxGuard), kind: forOwnHook}
		}
		return
	case len(waiting) == 0 && (rule == "" || !c.alive() || c.Seeded):
		return
	}
	p := s.change(c.ID)
	if h := s.holdOnHook(c); h.kind != noHold {
		p.preStop.outcome, p.preStop.hold = owed, s.keepHolding(c, h, execSync)
		return
	}
	if len(waiting) == 0 && !s.mayRetry(c) {
		return
	}
	if c.alive() && c.phase != signalled {
		s.noteDrainCutShort(c, true)
	}
	p.overtime.held.pause(s.Now)
	for _, exec := range waiting {
		s.releaseHook(exec)
	}
	if len(waiting) == 0 {
		s.runHook(c, rule)
	}
}

func (s *step) releaseHook(exec *call) {
	c, p := s.container(exec.container), s.change(exec.container)
	if exec.hold.kind != noHold {
		s.record(c, s.callRecord(exec))
	}
	if !exec.released {
		s.act(Release{Call: exec.id})
	}
	exec.released = true
	p.preStop = hook{outcome: underWay, call: exec.id, askedAt: p.preStop.askedAt, began: s.Now}
	s.record(c, journal.Record{Event: journal.HookBegan, Method: execSync})
}

func (s *step) runHook(c container, rule string) {
	record := journal.Record{Event: journal.Originated, Method: "PreStop", Rule: rule, Code: journal.RanHook, Reason: "ran the preStop hook"}
	if c.preStop.again {
		record.Reason += ", which had not run to its end"
	}
	if h := c.preStop.hold; h.kind != noHold {
		record.HeldSeconds, record.WaitedFor = journal.Seconds(s.Now.Sub(c.preStop.askedAt)), s.container(h.on).Name
	}
	s.change(c.ID).preStop = hook{outcome: underWay, own: true, again: c.preStop.again, askedAt: c.preStop.askedAt, began: s.Now}
	s.act(RunHook{c.ID})
	s.record(c, record)
}

func (s *step) shareHook(c container, waiting []*call) {
	for _, exec := range waiting {
		exec.released = true
		s.act(ShareHook{exec.id, c.ID})
		s.record(c, journal.Record{
			Event: journal.Answered, Method: execSync, Rule: cmp.Or(exec.hold.rule, c.takenBy, SandboxGuard), Code: journal.SharedHook,
			HeldSeconds: journal.Seconds(s.Now.Sub(exec.arrived)), Reason: "shared the preStop hook that crishim had begun",
		})
	}
}

// waitForOwnHook keeps a SIGTERM behind the container's preStop hook, where no caller does.
func (v view) waitForOwnHook(c container) hold {
	h := hold{rule: cmp.Or(v.ruleOfOwnHook(c), c.takenBy), kind: forOwnHook}
	switch run := c.preStop; {
	case run.over():
	case v.ruleOfOwnHook(c) != "" && run.again, c.awaitsHook() && c.callerDeadline.IsZero():
		if h.until = grace.Earliest(v.deadline(c).lastCall(), v.overruledAt(c)); c.callerDeadline.IsZero() {
			h.until = grace.Latest(h.until, grace.Earliest(run.askedAt, c.askedAt).Add(hookChance))
		}
	case c.PreStop != nil && !run.known() && c.callerDeadline.IsZero(): // the kubelet runs it, unseen
		h.until = c.firstSign.Add(hookChance)
	}
	return h
}
