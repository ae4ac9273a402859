// Package ending is the state machine of one ending pod. It is pure: an event
// and the facts go in, and actions and records come out. Package terminate is
// the shell that feeds it and carries out its actions.
//
// crishim never answers a stop itself. A caller's stop is only held, and sent
// on with another timeout; a deadline that moves is met by a second stop
// beside it. So a stop succeeds only when the runtime says so.
package ending

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/order"
	"github.com/crishim/crishim/internal/pods"
)

// Machine is the ending of one pod. Its zero value is ready for use.
type Machine struct {
	progress map[string]*progress // by container ID
	calls    []*call
}

// Facts is the world at one step.
type Facts struct {
	Now   time.Time
	Pod   pods.Pod
	Rules RuleSet
	// Ceiling is grace.max, and 0 for none.
	Ceiling time.Duration
	Plan    order.Plan
}

// Outcome is what one step decided.
type Outcome struct {
	Actions []Action
	Records []journal.Record
	// Wake is when the next Tick is due, and zero if none is.
	Wake time.Time
	// Poll says that something waits for an exit of which no reply will tell.
	Poll bool
}

// step is one run of the machine. Only its methods change anything.
type step struct {
	view
	Outcome
}

// Step takes in one event and decides what follows.
func (m *Machine) Step(facts Facts, event Event) Outcome {
	s := &step{view: view{m, facts}}
	s.forget()
	event.apply(s)
	for c := range s.containers {
		s.noteTurn(c)
		s.considerTakeover(c.ID)
	}
	s.guardSandbox()
	s.releaseIdleCalls()
	for c := range s.containers {
		s.advance(c)
	}
	s.forget()
	return s.Outcome
}

// Idle reports whether the machine remembers nothing.
func (m *Machine) Idle() bool { return len(m.calls) == 0 && len(m.progress) == 0 }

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
	s.Records = append(s.Records, r)
}
