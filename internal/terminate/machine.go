// Package terminate ends pods in order and on time.
//
// Ordering, clamping and deadlines are one decision about one pod, so they are
// one state machine: events and the time go in, actions come out. The Machine
// has no clock, goroutine or lock. A Terminator gives each ending pod an owner,
// the thin shell that feeds its Machine and carries out the actions.
//
// crishim never answers a stop itself. A caller's stop is only held, and sent
// on with another timeout; a deadline that moves is met by a second stop
// beside it. So a stop succeeds only when the runtime says so.
package terminate

import (
	"slices"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/order"
	"github.com/crishim/crishim/internal/pods"
)

const (
	// gather is how long a stop waits to see whether its siblings are stopping
	// too. The kubelet sends their calls within a millisecond or so.
	gather = 300 * time.Millisecond
	// patience is how long the kubelet gets to act on a deletion. It may first
	// wait out two of its relists, a second apart.
	patience = 3 * time.Second
	// rounding is how far apart the kubelet puts the deadlines of one pod's
	// containers: it counts the time that a hook took in whole seconds.
	rounding = 1250 * time.Millisecond
	// leeway is how far a punctual kubelet's deadline may trail the deletion's.
	leeway = patience + time.Second
	// precision is how late the runtime's own SIGKILL may be before crishim sends one.
	precision = 100 * time.Millisecond
	// hookChance is what a preStop hook gets when no grace is left for it.
	hookChance = 500 * time.Millisecond
	// retryEvery spaces crishim's own stops while the runtime fails them. In a
	// long grace the pause grows to longestRetry.
	retryEvery   = 500 * time.Millisecond
	longestRetry = time.Minute
	// overdue after its deadline, a stop is reported. After giveUp, crishim
	// leaves it to the kubelet, whose own calls have timed out by then.
	overdue = 10 * time.Second
	giveUp  = 2 * time.Minute

	// maxCalls is how many calls one pod may have in the machine.
	maxCalls = 1024
)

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

// Action is a Release, a Signal or a RunHook.
type Action interface{ action() }

// Release lets a call go on to the runtime. Timeout is for a StopContainer.
type Release struct {
	Call    CallID
	Timeout int64
}

// Signal is a StopContainer of crishim's own. A timeout of 0 is SIGKILL.
type Signal struct {
	Container string
	Timeout   int64
}

// RunHook runs a container's preStop hook in the kubelet's place.
type RunHook struct{ Container, Rule string }

func (Release) action() {}
func (Signal) action()  {}
func (RunHook) action() {}

// CallID tells apart the calls of one pod.
type CallID uint64

// Machine is the ending of one pod. Its zero value is ready for use.
type Machine struct {
	tracks map[string]*track // by container ID
	calls  []*call
}

// call is a caller's StopContainer, or its StopPodSandbox if container is empty.
type call struct {
	id        CallID
	container string
	asked     int64
	arrived   time.Time
	// deadline is its own, or the earlier one of a stop that it repeats.
	deadline time.Time
	released bool
	// expires is when the runtime will kill for it, once it is released.
	expires time.Time
	// held is the last reason for which it waited.
	held wait
}

// track is the ending of one container. A zero time means "not yet".
type track struct {
	began time.Time // the first sign of its pod's ending
	// arrived is when the latest stop came, or crishim took the container on.
	arrived time.Time
	// asked is the earliest deadline that a caller gave, and shortest the
	// shortest timeout.
	asked    time.Time
	shortest time.Duration
	// dropped is the deadline of a stop whose caller left while a longer one
	// went on. It counts again only if the stop is repeated before it.
	dropped time.Time

	// adopted names the rule under which crishim sees this stop through
	// whether or not a caller waits, and granted is the deadline if no caller gave one.
	adopted string
	granted time.Time
	held    wait
	// turn is when a native sidecar's predecessors were first found gone.
	turn time.Time
	// orphaned says that its caller lost the connection to an earlier process,
	// and awaited that it counts as stopping although no call for it may be in flight.
	orphaned, awaited bool
	// failed says that the runtime has failed a stop.
	failed bool

	hook hook
	// postStart is the postStart hook in flight, if there is one.
	postStart CallID

	signalled time.Time
	// due is when its deadline was first found to have come.
	due time.Time
	// term and kill are crishim's own stops in flight: when each expires.
	term, kill      time.Time
	retry           time.Time
	stopped, warned bool
}

// hook is the latest exec that may be a container's preStop hook, or the hook
// that crishim runs.
type hook struct {
	kind         HookKind
	call         CallID
	began, ended time.Time
}

func (h hook) running() bool { return !h.began.IsZero() && h.ended.IsZero() }

// step is one run of the machine.
type step struct {
	*Machine
	Facts
	Outcome
}

// Step takes in one event and decides what follows.
func (m *Machine) Step(facts Facts, event Event) Outcome {
	s := &step{Machine: m, Facts: facts}
	s.forget()
	event.apply(s)
	for _, c := range s.Pod.Containers {
		s.adopt(c)
	}
	s.guardSandbox()
	s.releaseIdleCalls()
	for _, c := range s.Pod.Containers {
		s.advance(c)
	}
	s.forget()
	return s.Outcome
}

// Idle reports whether the machine remembers nothing.
func (m *Machine) Idle() bool { return len(m.calls) == 0 && len(m.tracks) == 0 }

// reached reports whether a time has come, and if not asks for a Tick at it.
// Every comparison with the clock goes through here, so none is slept through.
func (s *step) reached(t time.Time) bool {
	if s.Now.Before(t) {
		s.Wake = grace.Earliest(s.Wake, t)
		return false
	}
	return true
}

// track returns a container's track. An empty one is forgotten at the step's end.
func (m *Machine) track(id string) *track {
	if m.tracks[id] == nil {
		if m.tracks == nil {
			m.tracks = map[string]*track{}
		}
		m.tracks[id] = &track{}
	}
	return m.tracks[id]
}

// container returns one that is not running if the pod no longer has it.
func (s *step) container(id string) pods.Container {
	c, _ := s.Pod.Container(id)
	c.ID = id
	return c
}

func (s *step) alive(c pods.Container) bool { return c.Running() && !s.track(c.ID).stopped }

func (m *Machine) hasCall(container string) bool {
	return slices.ContainsFunc(m.calls, func(c *call) bool { return c.container == container })
}

// wanted reports whether anyone is seeing a container's stop through.
func (s *step) wanted(c pods.Container) bool { return s.hasCall(c.ID) || s.track(c.ID).adopted != "" }

// forget drops what no longer bears on any decision.
func (s *step) forget() {
	for id, t := range s.tracks {
		c := s.container(id)
		if !t.orphaned && !s.Rules.On(t.adopted) {
			t.adopted, t.granted = "", time.Time{}
		}
		if s.lapsed(c, t) {
			*t = track{hook: t.hook, postStart: t.postStart}
		}
		if !s.hasCall(id) && !s.remembers(c, t) {
			delete(s.tracks, id)
		}
	}
}

// lapsed reports whether a stop was cancelled, and not repeated before its deadline.
func (s *step) lapsed(c pods.Container, t *track) bool {
	if t.asked.IsZero() || !c.Running() || t.stopped || t.orphaned || s.wanted(c) || s.Pod.Deleted() {
		return false
	}
	return s.reached(s.deadline(c).end(t))
}

func (s *step) remembers(c pods.Container, t *track) bool {
	switch {
	case !s.Pod.Running():
		return false
	case !c.Running(): // it tells later siblings when the pod began to end
		return !s.reached(t.asked.Add(rounding))
	case !t.asked.IsZero(), t.adopted != "", t.orphaned, t.stopped, t.hook.running(), t.postStart != 0, s.Pod.Deleted():
		return true
	case t.awaited && s.busy():
		return true
	case t.hook.kind == PreStop && !s.reached(t.hook.began.Add(grace.Duration(c.Grace))): // so that it runs once
		return true
	}
	return !s.reached(t.hook.ended.Add(patience))
}

// busy reports whether any container's stop is under way.
func (m *Machine) busy() bool {
	for _, t := range m.tracks {
		if t.orphaned || t.adopted != "" || (t.hook.kind == PreStop && t.hook.running()) {
			return true
		}
	}
	return len(m.calls) > 0
}

func (s *step) record(c pods.Container, r journal.Record) {
	r.Time, r.ContainerID, r.Sidecar = s.Now, c.ID, c.ID != "" && s.Plan.Follower(c.Name)
	s.Records = append(s.Records, r)
}
