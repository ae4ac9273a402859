package machine

import (
	"cmp"
	"time"

	"github.com/crishim/crishim/internal/grace"
)

// guardSandbox holds StopPodSandbox, which kills whatever runs, until the
// pod's containers have stopped or their deadlines have come. Meanwhile crishim stops them.
func (s *step) guardSandbox() {
	for _, call := range s.calls(stopSandbox, "") {
		if call.released {
			continue
		}
		if l := s.sandboxDeadline(); !l.at.IsZero() && !s.due(l.at) {
			call.hold = hold{rule: l.rule, kind: forContainers, until: l.at}
			for c := range s.containers {
				if c.alive() && c.driver != crishim {
					s.takeOver(c, l.rule, s.without(Overtime).sandboxDeadline().at)
				}
			}
			continue
		}
		call.released = true
		s.act(Release{Call: call.id})
		s.record(container{}, s.callRecord(call))
	}
}

// sandboxDeadline is the last time up to which any running container keeps StopPodSandbox back.
func (v view) sandboxDeadline() (l limit) {
	for _, row := range sandboxHolds {
		for c := range v.containers {
			if !c.alive() || !v.Rules.On(row.rule) {
				continue
			}
			if at := row.ask(v, c); !at.IsZero() {
				l = limit{grace.Latest(l.at, at), cmp.Or(l.rule, row.rule)}
			}
		}
	}
	return l
}

// overruledAt is when a StopPodSandbox ends the hold on a container, and zero
// if none does. The kubelet sends it only after its own stops have ended, so
// one that overlaps a held call is from someone who wants the pod gone.
func (v view) overruledAt(c container) (at time.Time) {
	for _, sandbox := range v.calls(stopSandbox, "") {
		if sandbox.released {
			return v.Now
		}
		for _, stop := range v.calls(stopContainer, c.ID) {
			if !stop.arrived.After(sandbox.arrived) {
				at = grace.Earliest(at, sandbox.arrived.Add(overruleDelay))
			}
		}
	}
	return at
}
