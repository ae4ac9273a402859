package machine

import (
	"slices"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/order"
)

// The rule overtime gives back the time that holds take. A container's deadline
// moves by as long as it was held, so it has all that the kubelet offered it,
// whatever it needs. The kubelet enforces nothing until its call's own deadline.

// overtime is the time that crishim has taken from one container.
type overtime struct {
	held stopwatch
	// rule made the last hold, which waited for the container named waitedFor, if for any.
	rule, waitedFor string
	// follows says that it is a native sidecar of a pod that is ending.
	follows bool
	// inherited is how much later the kubelet comes to it, because of holds on those before it.
	inherited time.Duration
}

// viewOf keeps overtime on for an ending that was held under it, whatever has become of the mode since.
func (m *Machine) viewOf(facts Facts) view {
	if m.pod.owesOvertime {
		facts.Rules |= Select(func(rule string) bool { return rule == Overtime })
	}
	return view{m, facts}
}

// taken is by how much holds have put a container's SIGTERM off. A native
// sidecar's hook runs while it waits for its turn, so those two overlap.
func (o overtime) taken(now time.Time) time.Duration {
	hook, stop := o.held.read(now)
	return max(hook, o.inherited) + stop
}

// owed is the time to give back. A container that cannot hear its signal has lost only its hook's.
func (v view) owed(c container) time.Duration {
	switch hook, _ := c.overtime.held.read(v.Now); {
	case !v.Rules.On(Overtime):
		return 0
	case v.willNotHear(c):
		return hook
	}
	return c.overtime.taken(v.Now)
}

// withOvertime moves the end of a container's grace by what it is owed, as far as the hard limits allow.
func (v view) withOvertime(c container, graceEnd limit) limit {
	owed := v.owed(c)
	if owed == 0 {
		return graceEnd
	}
	if moved := (limit{graceEnd.at.Add(owed), graceEnd.rule}).lower(v.hardLimit(c, graceEnd.at)); moved.at.After(graceEnd.at) {
		return moved
	}
	return graceEnd
}

// hardLimit is the time that no overtime passes, for a container whose grace ends at graceEnd.
func (v view) hardLimit(c container, graceEnd time.Time) limit {
	l := v.cut(c).lower(limit{at: graceEnd.Add(longestOvertime)})
	for _, call := range v.calls(stopContainer, c.ID) {
		l = l.lower(limit{at: call.hardLimit})
	}
	if c.preStop.outcome == owed { // a hook has no deadline, but the stop after it will
		l = l.lower(limit{at: graceEnd.Add(v.overtimeOfNextStop())})
	}
	return l
}

// overtimeOfNextStop is what a stop that is still to come will allow, to judge by the most patient one in flight.
func (v view) overtimeOfNextStop() time.Duration {
	var allowed []time.Duration
	for _, call := range v.machine.calls {
		if end := call.arrived.Add(grace.Duration(call.timeout)); call.hardLimit.After(end) { // or it is a person's
			allowed = append(allowed, call.hardLimit.Sub(end)-grace.Minimum)
		}
	}
	if len(allowed) == 0 {
		return longestOvertime
	}
	return slices.Max(allowed)
}

// hardLimitOf returns the time past which a stop allows no overtime, and zero if it sets none.
func (v view) hardLimitOf(stop Stop) time.Time {
	end := v.Now.Add(grace.Duration(stop.Timeout))
	switch {
	case end.Sub(v.Now) < grace.Minimum, v.stopInFlight(stop.Container): // the kubelet does neither, so someone wants the container gone
		return end
	case stop.CallerLeaves.Before(end): // it has no deadline, or would leave first anyway, as a kubelet does whose own has overflowed
		return time.Time{}
	}
	return stop.CallerLeaves.Add(-replyMargin)
}

// lastAffordable is when a hold must end for all of its time to be given back. It is zero if that
// sets no limit: the rule is off, the pod has said by a reserve that the container needs less,
// or the kubelet would make it wait too.
func (v view) lastAffordable(c container) time.Time {
	offered := v.expectedOffer(c)
	if !v.Rules.On(Overtime) || v.Plan.SetsReserve(c.Name) || v.waitsAsForKubelet(c) || offered.IsZero() {
		return time.Time{}
	}
	c.firstSign = v.firstSign(c)
	offered = offered.Add(grace.Minimum) // which the kubelet adds after a hook, and for a native sidecar
	room := max(v.hardLimit(c, offered).at.Sub(offered), 0)
	return v.Now.Add(room - c.overtime.taken(v.Now))
}

// waitsAsForKubelet reports whether crishim stops a native sidecar to which the kubelet has not come yet.
func (v view) waitsAsForKubelet(c container) bool {
	return v.Plan.Native(c.Name) && c.callerDeadline.IsZero() && c.preStop.outcome != owed
}

// countHold keeps the stopwatch going for as long as a hold takes time from a container.
func (s *step) countHold(c container, h hold, onHook bool) {
	o := &s.change(c.ID).overtime
	s.machine.pod.owesOvertime = s.Rules.On(Overtime)
	switch {
	case h.kind == forOwnHook && c.preStop.outcome == owed: // the hold on that hook counts
	case h.kind == forOwnHook, h.kind == forTurn: // time that it has, or that it has inherited
		o.held.pause(s.Now)
	default:
		if o.held.start(s.Now, onHook); o.rule == "" || !h.isCheck() {
			o.rule, o.waitedFor = h.rule, s.container(h.on).Name
		}
	}
}

// inherit passes the time that was taken from containers on to a native sidecar that the kubelet stops
// after them, and to a sidecar whose hook waits for them. Once its own stop is held, its stopwatch counts the wait.
func (s *step) inherit(c container) {
	if sign := s.machine.pod.sign; !c.alive() || c.phase != running || !sign.Certain() || sign == pods.SandboxStopping {
		return
	}
	for other := range s.containers {
		taken := other.overtime.taken(s.Now)
		if s.willNotHear(other) {
			taken = s.owed(other)
		}
		heldInThisEnding := other.overtime.rule != "" && (other.alive() || !other.exitedAt().Before(s.machine.pod.since))
		if !heldInThisEnding {
			continue
		}
		follows := s.stopsAfter(c, other) && (c.overtime.follows || s.due(s.seemsNativeFrom(c, other)))
		if !follows && (!s.Plan.Before(other.Name, c.Name) || !c.hookAwaitsPorts()) {
			continue
		}
		o := &s.change(c.ID).overtime
		if o.follows = o.follows || follows; taken > o.inherited {
			o.inherited = taken
			if hook, stop := o.held.read(s.Now); hook+stop < taken {
				o.rule, o.waitedFor = other.overtime.rule, other.Name
			}
		}
	}
}

// hookAwaitsPorts reports whether a container is in a hook that waits for the pod's other containers to close their ports.
func (c container) hookAwaitsPorts() bool {
	return c.inHook() && c.PreStop != nil && c.PreStop.Exec != nil && order.AwaitsPorts(c.PreStop.Exec.Command)
}

// stopsAfter reports whether the kubelet stops c after other, if c is a native sidecar.
// Without the pod's spec, the order among native sidecars is not known.
func (v view) stopsAfter(c, other container) bool {
	if v.Pod.API.Regular == nil {
		return c.ID != other.ID && !other.overtime.follows && v.Plan.TakesPart(other.Name)
	}
	return v.Plan.Native(c.Name) && (slices.Contains(v.Pod.API.Regular, other.Name) || slices.Contains(v.laterNatives(c), other.Name))
}

// waitInOvertime keeps back the stop that the kubelet sends when the grace is over,
// from a container whose hook or whose turn is late because of a hold.
func (v view) waitInOvertime(c container) hold {
	d := v.deadline(c)
	if d.overtime == 0 {
		return hold{}
	}
	offered := grace.Minimum
	for _, call := range v.calls(stopContainer, c.ID) {
		offered = max(offered, grace.Duration(call.timeout))
	}
	h := hold{rule: Overtime, kind: forOwnHook, until: grace.Earliest(d.at.Add(-offered), v.overruledAt(c))}
	if (c.inHook() && c.preStop.began.After(c.preStop.askedAt)) || (c.overtime.inherited > 0 && c.hookAwaitsPorts()) {
		return h
	}
	if offered > grace.Minimum { // the grace is not over, so the kubelet has not given up on any order
		return hold{}
	}
	for other := range v.containers {
		if c.overtime.follows && other.alive() && v.stopsAfter(c, other) && v.owed(other) > 0 {
			h.kind, h.on = forTurn, other.ID
			return h
		}
	}
	return hold{}
}

// savedOvertime is overtime in the saved deadlines.
type savedOvertime struct {
	DelayMilliseconds     int64  `json:"delayMilliseconds,omitempty"`
	HookDelayMilliseconds int64  `json:"hookDelayMilliseconds,omitempty"`
	HeldSince             uptime `json:"heldSince,omitempty"`
	HookHeld              bool   `json:"hookHeld,omitempty"`
	DelayedBy             string `json:"delayedBy,omitempty"`
	WaitedFor             string `json:"waitedFor,omitempty"`
	Follows               bool   `json:"follows,omitempty"`
	InheritedMilliseconds int64  `json:"inheritedMilliseconds,omitempty"`
}

func (o overtime) save(boot time.Time) savedOvertime {
	return savedOvertime{
		DelayMilliseconds: o.held.stop.Milliseconds(), HookDelayMilliseconds: o.held.hook.Milliseconds(),
		HeldSince: sinceBoot(o.held.since, boot), HookHeld: o.held.onHook, DelayedBy: o.rule, WaitedFor: o.waitedFor,
		Follows: o.follows, InheritedMilliseconds: o.inherited.Milliseconds(),
	}
}

func (o savedOvertime) restore(boot time.Time) overtime {
	duration := func(milliseconds int64) time.Duration {
		return time.Duration(min(max(milliseconds, 0), grace.MaxSeconds)) * time.Millisecond
	}
	return overtime{
		held: stopwatch{hook: duration(o.HookDelayMilliseconds), stop: duration(o.DelayMilliseconds), since: o.HeldSince.time(boot), onHook: o.HookHeld},
		rule: o.DelayedBy, waitedFor: o.WaitedFor, follows: o.Follows, inherited: duration(o.InheritedMilliseconds),
	}
}
