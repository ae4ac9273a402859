// Package machine is the state machine of one ending pod. It is pure: an event
// and the facts go in, and actions and records come out. Package runner is
// the shell that feeds it and carries out its actions.
//
// crishim never answers a stop itself. A caller's stop is only held, and sent
// on with another timeout; a deadline that moves is met by a second stop
// beside it. So a stop succeeds only when the runtime says so.
package machine

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
)

// Machine is the ending of one pod. Its zero value is ready for use.
type Machine struct {
	progress map[string]*progress // by container ID
	calls    []*call
	pod      podProgress
}

// Outcome is what one step decided.
type Outcome struct {
	Actions []Action
	Records []journal.Record
	// Wake is when the next Tick is due, and zero if none is.
	Wake time.Time
	// Sign says whether the pod is ending, and how that is known.
	Sign pods.Sign
	// Awaited has the containers whose exit is waited for, and of which no reply will tell.
	Awaited []string
	// LookedEnough has the containers whose Hearing can no longer change a decision.
	LookedEnough []string
	// NotYetStopping has those whose Hearing need not be fresh.
	NotYetStopping []string
	// MayStrand has the held containers that would be released at once if they were among Traffic.Stranded.
	MayStrand []string
}

// step is one run of the machine. Only its methods change anything.
type step struct {
	view
	Outcome
}

// Step takes in one event and decides what follows.
func (m *Machine) Step(facts Facts, event Event) Outcome {
	s := &step{view: m.viewOf(facts)}
	s.forget()
	event.apply(s)
	// An action can change what other containers wait for, so decide until nothing more follows.
	for acted := -1; acted < len(s.Actions); {
		acted = len(s.Actions)
		s.decide()
	}
	s.forget()
	s.LookedEnough = s.lookedEnough()
	s.NotYetStopping = s.notYetStopping()
	return s.Outcome
}

func (s *step) decide() {
	s.Wake, s.Awaited, s.MayStrand = time.Time{}, nil, nil
	s.noteSign()
	for c := range s.containers {
		s.noteTurn(c)
		s.inherit(c)
		s.considerTakeover(c.ID)
	}
	s.guardSandbox()
	s.releaseIdleCalls()
	for c := range s.containers {
		s.advanceHook(c)
		s.advance(c.ID)
		s.review(c.ID)
	}
}

// Idle reports whether the machine remembers nothing.
func (m *Machine) Idle() bool {
	return len(m.calls) == 0 && len(m.progress) == 0 && m.pod.sign == pods.NoSign
}

// change returns a container's progress, to be changed.
func (s *step) change(id string) *progress {
	if s.machine.progress[id] == nil {
		if s.machine.progress == nil {
			s.machine.progress = map[string]*progress{}
		}
		s.machine.progress[id] = &progress{}
	}
	return s.machine.progress[id]
}

// due reports whether a time has come, and if not asks for a Tick at it. A zero time never comes.
func (s *step) due(t time.Time) bool {
	if s.Now.Before(t) {
		s.Wake = grace.Earliest(s.Wake, t)
		return false
	}
	return !t.IsZero()
}

func (s *step) act(action Action) { s.Actions = append(s.Actions, action) }

func (s *step) record(c container, r journal.Record) {
	if r.Time.IsZero() {
		r.Time = s.Now
	}
	r.ContainerID, r.Sidecar = c.ID, c.ID != "" && s.Plan.Follower(c.Name)
	if r.Method == stopContainer && r.Sent != nil {
		r.Signal = s.Hearing[c.ID].Signal
		s.describeOrder(c, &r)
	}
	s.Records = append(s.Records, r)
}
