package terminate

import (
	"slices"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/pods"
)

// guardSandbox holds StopPodSandbox, which kills whatever runs, until the
// pod's containers have stopped or their deadlines have come. The kubelet
// sends it at once when a StopContainer fails, for whatever reason.
func (s *step) guardSandbox() {
	for _, call := range s.calls {
		if call.container != "" || call.released {
			continue
		}
		if rule := s.drain(); rule != "" {
			call.held = wait{rule: rule, reason: "waited for the containers to stop gracefully"}
			continue
		}
		call.released = true
		s.Actions = append(s.Actions, Release{Call: call.id})
		s.record(pods.Container{}, call.record(s.Now))
	}
}

// drain adopts the running containers if the pod has time left, and names the
// rule by which it does.
func (s *step) drain() (rule string) {
	l := s.podDeadline()
	if !s.Rules.On(l.rule) || s.reached(l.at) {
		return ""
	}
	for _, c := range s.Pod.Containers {
		if s.alive(c) && s.track(c.ID).adopted == "" {
			s.take(c, l.rule, l.at)
		}
	}
	return l.rule
}

// podDeadline returns the last deadline of the running containers. It is zero
// if none is known, as for crictl stopp.
func (s *step) podDeadline() limit {
	l := limit{rule: SandboxGuard}
	for _, c := range s.Pod.Containers {
		if !s.alive(c) {
			continue
		}
		t, d := s.track(c.ID), s.deadline(c)
		switch {
		case !d.at.IsZero():
			l.at = grace.Latest(l.at, d.end(t))
		case s.overflowed(c):
			l.at = grace.Latest(l.at, s.Now.Add(grace.Duration(grace.MaxSeconds)))
		case t.hook.kind == PreStop && !s.Pod.Deleted(): // its stop was lost
			l.at = grace.Latest(l.at, t.hook.began.Add(grace.Duration(c.Grace)))
		default:
			l.at = grace.Latest(l.at, s.deletionDeadline())
		}
		if t.adopted == HugeGrace || (t.adopted == "" && t.asked.IsZero() && s.overflowed(c)) {
			l.rule = HugeGrace
		}
	}
	return l
}

// overflowed reports whether a container's grace is too long for the kubelet,
// whose StopContainer then expires before it is sent.
func (s *step) overflowed(c pods.Container) bool {
	if s.Pod.Deleted() {
		return s.Pod.API.Deletion.Grace == grace.MaxSeconds
	}
	return c.Grace > grace.MaxSeconds
}

// overruled reports whether a StopPodSandbox ends the hold on a container.
// The kubelet sends it only after its own stops have ended, so one that
// overlaps a held call is from someone who wants the pod gone.
func (s *step) overruled(c pods.Container) bool {
	return slices.ContainsFunc(s.calls, func(sandbox *call) bool {
		if sandbox.container != "" {
			return false
		}
		return sandbox.released || slices.ContainsFunc(s.calls, func(held *call) bool {
			return held.container == c.ID && !held.arrived.After(sandbox.arrived) && s.reached(sandbox.arrived.Add(gather))
		})
	})
}
