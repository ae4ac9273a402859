package terminate

import (
	"slices"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/pods"
)

// wait is why a SIGTERM is held back. It is zero if it is not.
type wait struct {
	rule string
	// on is the container whose exit is awaited. A hook or a sandbox has none.
	on     pods.Container
	reason string
	// unsure says that it only waits to see whether on is stopping at all.
	unsure bool
}

// hold returns why a container that is to stop may not be signalled yet.
func (s *step) hold(c pods.Container) wait {
	t := s.track(c.ID)
	if !t.signalled.IsZero() {
		return wait{}
	}
	pressed := s.pressed(c)
	if s.inOwedHook(c) && (!pressed || !s.reached(grace.Earliest(t.hook.began, t.arrived).Add(hookChance))) {
		return wait{rule: t.adopted, reason: "waited for its preStop hook"}
	}
	if pressed {
		return wait{}
	}
	return s.blocker(c)
}

// inOwedHook reports whether a stop that crishim began still has the
// container's preStop hook before it. A caller's stop comes after the hook.
func (s *step) inOwedHook(c pods.Container) bool {
	t := s.track(c.ID)
	switch {
	case c.PreStop == nil || !t.asked.IsZero():
		return false
	case t.hook.kind == PreStop:
		return t.hook.running()
	}
	return !s.reached(t.began.Add(hookChance)) // the kubelet runs it, unseen
}

// pressed reports whether there is no time left for order. Containers that are
// held go together, although the kubelet rounds their deadlines apart.
func (s *step) pressed(c pods.Container) bool {
	own := s.deadline(c)
	if s.reached(own.lastCall()) || s.overruled(c) {
		return true
	}
	return slices.ContainsFunc(s.Pod.Containers, func(other pods.Container) bool {
		if !s.heldBack(other) {
			return false
		}
		theirs := s.deadline(other)
		return grace.Near(theirs.at, own.at, rounding) && s.reached(theirs.lastCall())
	})
}

// heldBack reports whether a container's SIGTERM was held up to this instant.
func (s *step) heldBack(c pods.Container) bool {
	t := s.tracks[c.ID]
	return t != nil && c.Running() && t.held.on.ID != "" && (t.signalled.IsZero() || t.signalled.Equal(s.Now))
}

// blocker returns the first container that must exit before c is signalled.
func (s *step) blocker(c pods.Container) wait {
	rule := s.orderRule(c)
	// The rule that begins a stop answers for its order as well.
	if !s.Rules.On(rule) && s.track(c.ID).adopted != StrandedSidecars {
		return wait{}
	}
	for _, other := range s.Pod.Containers {
		if !s.alive(other) || !s.Plan.Before(other.Name, c.Name) {
			continue
		}
		w := wait{rule: rule, on: other, reason: "waited for " + other.Name}
		switch silent := other.PreStop != nil && other.PreStop.Exec == nil; {
		case s.seenStopping(other, c):
			t := s.track(other.ID)
			t.awaited = t.awaited || !t.asked.IsZero() // whatever becomes of its call
			return w
		case !silent && s.Pod.Deleted():
			return w
		case silent && s.Rules.On(SilentHooks) && s.inSilentHook(other, c):
			w.rule = SilentHooks
			return w
		case !s.reached(s.track(c.ID).arrived.Add(gather)):
			w.reason, w.unsure = "waited to see whether "+other.Name+" was stopping too", true
			return w
		}
	}
	return wait{}
}

func (s *step) orderRule(c pods.Container) string {
	if s.Plan.Native(c.Name) {
		return NativeOrder
	}
	return StopOrder
}

// holdingFor names the rule by which a caller's stop waits for c to exit, if one does.
func (s *step) holdingFor(c pods.Container) string {
	for _, call := range s.calls {
		if later := s.container(call.container); !call.released && s.alive(later) && s.Plan.Before(c.Name, later.Name) && s.seenStopping(c, later) {
			return s.orderRule(later)
		}
	}
	return ""
}

// seenStopping reports whether CRI shows other to be ending along with c. Short
// of a deletion that is all there is to go by: other may be a native sidecar,
// whose stop the kubelet withholds until c is gone.
func (s *step) seenStopping(other, c pods.Container) bool {
	t, own := s.track(other.ID), s.track(c.ID)
	if s.wanted(other) || t.awaited || grace.Near(t.asked, own.asked, rounding) {
		return true
	}
	hooked := t.hook.kind == PreStop || grace.Near(t.hook.began, own.began, gather)
	return hooked && (t.hook.running() || !s.reached(t.hook.ended.Add(gather)))
}

// inSilentHook reports whether other can be taken to be in its sleep or HTTP
// hook, which makes no call. Without a deletion, only a third container that
// stops beside c tells the pod's end from a restart of c.
func (s *step) inSilentHook(other, c pods.Container) bool {
	if s.Pod.Deleted() {
		return true
	}
	own := s.track(c.ID)
	together := false
	for id, t := range s.tracks {
		atOnce := grace.Near(t.arrived, own.arrived, gather) || c.PreStop != nil || s.container(id).PreStop != nil
		together = together || (t != own && atOnce && grace.Near(t.asked, own.asked, rounding))
	}
	if !together || s.Pod.API.Regular != nil {
		return together
	}
	// It may be a native sidecar, so wait no longer than its hook can take.
	return other.PreStop.Sleep != nil && !s.reached(sleepEnd(other, own.began).Add(rounding))
}

func sleepEnd(c pods.Container, began time.Time) time.Time {
	return began.Add(grace.Duration(c.PreStop.Sleep.Seconds))
}
