package terminate

import (
	"slices"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/pods"
)

// adopt makes crishim see a container's stop through where no caller will.
// Each case rests on proof that the pod is ending, or on the pod's own request.
func (s *step) adopt(c pods.Container) {
	t := s.track(c.ID)
	orphaned := t.orphaned
	t.orphaned = false
	if !s.alive(c) || s.wanted(c) {
		return
	}
	if orphaned && s.take(c, SandboxGuard, time.Time{}) {
		return
	}
	if !t.asked.IsZero() && s.Pod.Deleted() && s.take(c, EarliestDeadline, time.Time{}) {
		return // its caller left
	}
	if t.failed && s.take(c, s.holdingFor(c), time.Time{}) {
		return // its caller will not try again while a sibling's stop is held
	}
	if c.Seeded && !s.pastSaving(c) {
		return // it may be in its hook, or be owed one
	}
	if rule := s.outOfTime(c); s.take(c, rule, s.deletionDeadline()) {
		return
	}
	if rule := s.neglected(c); s.take(c, rule, s.deletionDeadline()) {
		return
	}
	if s.completed(c) {
		s.take(c, StopOnCompletion, s.Now.Add(grace.Duration(c.Grace)))
	}
}

// pastSaving reports whether a deleted pod's container can wait no longer for SIGTERM.
func (s *step) pastSaving(c pods.Container) bool {
	l := limit{at: s.deletionDeadline()}.lower(s.cut(s.firstSign(c)))
	return s.Pod.Deleted() && !l.at.IsZero() && s.reached(l.lastCall())
}

// take adopts a container if rule is on. Its deadline is granted, unless a
// caller has given one.
func (s *step) take(c pods.Container, rule string, granted time.Time) bool {
	if !s.Rules.On(rule) {
		return false
	}
	t := s.track(c.ID)
	t.adopted, t.arrived, t.began = rule, s.Now, s.firstSign(c)
	if t.asked.IsZero() {
		t.granted = grace.Earliest(t.granted, granted)
	}
	if s.owesHook(c) {
		t.hook = hook{kind: PreStop, began: s.Now}
		s.Actions = append(s.Actions, RunHook{c.ID, rule})
		s.record(c, journal.Record{Event: journal.Originated, Method: "PreStop", Rule: rule, Reason: "ran the preStop hook"})
	}
	return true
}

// owesHook reports whether crishim must run the preStop hook of a container
// that it adopts. An exec can be shared with the kubelet. A sleep or an HTTP
// request cannot, so crishim runs it only where the kubelet surely does not.
func (s *step) owesHook(c pods.Container) bool {
	t := s.track(c.ID)
	switch {
	case c.PreStop == nil || t.hook.kind == PreStop || !t.asked.IsZero() || !t.signalled.IsZero():
		return false
	case c.PreStop.Exec != nil, t.adopted == StopOnCompletion, s.kubeletStuck():
		return true
	}
	return t.adopted == HugeGrace && c.PreStop.Sleep != nil // the kubelet's wait for it overflowed
}

// kubeletStuck reports whether the kubelet waits for a postStart hook, and so
// can do nothing else for this pod.
func (s *step) kubeletStuck() bool {
	return slices.ContainsFunc(s.Pod.Containers, func(c pods.Container) bool { return c.Running() && s.track(c.ID).postStart != 0 })
}

// outOfTime names the rule by which a container needs SIGTERM now, because its
// grace was cut and the kubelet's stop has not come.
func (s *step) outOfTime(c pods.Container) string {
	t := s.track(c.ID)
	inHook := t.hook.kind == PreStop && t.hook.running()
	if !s.Pod.Deleted() && (!inHook || !s.siblingStoppedAt(t.hook.began)) {
		return ""
	}
	cut := s.cut(s.firstSign(c))
	if natural := s.deletionDeadline(); cut.rule == ClampGrace && !natural.IsZero() && !cut.at.Before(natural) {
		return ""
	}
	switch {
	case cut.rule == "" || !s.reached(cut.lastCall()):
		return ""
	case inHook:
		return HungPreStop
	}
	return cut.rule
}

func (s *step) siblingStoppedAt(at time.Time) bool {
	for _, t := range s.tracks {
		if !t.asked.IsZero() && grace.Near(t.arrived, at, gather) {
			return true
		}
	}
	return false
}

// neglected names the rule by which crishim stops a deleted pod's container,
// because the kubelet's stop is later than it ever is when all is well.
func (s *step) neglected(c pods.Container) string {
	deadline := s.deletionDeadline()
	if deadline.IsZero() {
		return ""
	}
	t, since := s.track(c.ID), grace.Latest(s.Pod.API.Deletion.Seen, c.Started)
	rule, due, latest := HungPostStart, since.Add(patience), deadline.Add(leeway)
	switch {
	case s.kubeletStuck():
		if s.reached(since.Add(gather)) {
			return rule
		}
		return ""
	case t.hook.kind == PreStop && t.hook.running():
		if rule, due = HungPreStop, latest; t.hook.began.After(since.Add(leeway)) {
			due = deadline.Add(-grace.Minimum) // the kubelet began late, or anew
		}
	case t.hook.kind == PreStop:
		due = t.hook.ended.Add(gather)
	case c.PreStop != nil && c.PreStop.Sleep != nil:
		rule, due = HungPreStop, sleepEnd(c, due)
	case c.PreStop != nil && c.PreStop.Exec == nil:
		rule, due = HungPreStop, latest
	case s.stranded(c):
		due = since.Add(gather)
	}
	if s.Plan.Native(c.Name) && !t.hook.running() {
		rule, due = StrandedSidecars, grace.Latest(due, s.turn(c, latest).Add(gather))
	}
	if !s.reached(grace.Earliest(due, latest)) {
		return ""
	}
	return rule
}

// stranded reports whether a native sidecar after c has never started. Some
// kubelets then wait for it, and send c no stop until the grace is over.
func (s *step) stranded(c pods.Container) bool {
	native := s.Pod.API.Native
	i := slices.Index(native, c.Name)
	return i >= 0 && slices.ContainsFunc(native[i+1:], func(later string) bool {
		return !slices.ContainsFunc(s.Pod.Containers, func(o pods.Container) bool { return o.Name == later })
	})
}

// turn returns when the containers that the kubelet stops before a native
// sidecar were first found gone, or otherwise while they are not.
func (s *step) turn(c pods.Container, otherwise time.Time) time.Time {
	later := s.Pod.API.Native[slices.Index(s.Pod.API.Native, c.Name)+1:]
	t := s.track(c.ID)
	for _, other := range s.Pod.Containers {
		if s.alive(other) && (slices.Contains(s.Pod.API.Regular, other.Name) || slices.Contains(later, other.Name)) {
			if s.track(other.ID).adopted == "" {
				return otherwise
			}
			return time.Time{} // crishim stops that one, and so keeps the order too
		}
	}
	t.turn = grace.Earliest(t.turn, s.Now)
	return t.turn
}

// completed reports whether c is a sidecar of a pod that asked for it to be
// stopped, and whose other containers have all finished for good.
func (s *step) completed(c pods.Container) bool {
	api := s.Pod.API
	if asks, _ := asksStopOnCompletion(s.Pod); !asks || !slices.Contains(api.Regular, c.Name) || !s.Plan.Sidecar(c.Name) {
		return false
	}
	apps := slices.DeleteFunc(slices.Clone(api.Regular), s.Plan.Sidecar)
	return len(apps) > 0 && !s.Pod.Deleted() &&
		!slices.ContainsFunc(apps, func(app string) bool { return !slices.Contains(api.Finished, app) }) &&
		!slices.ContainsFunc(s.Pod.Containers, func(o pods.Container) bool { return s.alive(o) && slices.Contains(apps, o.Name) })
}
