package runner

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/calls"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/stop/machine"
)

const (
	// lookEvery is how often the kernel is read about a pod that is ending.
	lookEvery     = 250 * time.Millisecond
	idleLookEvery = 2 * time.Second
	// firstLookLimit is how long a stop waits for the container's processes to be read. That takes
	// under a millisecond as a rule, and cannot be made up for once a launcher has died of the signal.
	firstLookLimit = 100 * time.Millisecond
)

// senses is what the kernel says of one pod while it ends. Its owner's lock guards it.
type senses struct {
	hearing map[string]machine.Hearing
	traffic trafficWatch
	// exitHeard has the containers that are watched, and whether the kernel will tell of their exit.
	exitHeard map[string]bool
	// lookedEnough has those whose handlers need not be read for now.
	lookedEnough []string
	// notYetStopping has those that are read only every idleLookEvery.
	notYetStopping []string
	// looking ends when the pod no longer seems to be ending, and is nil until it does.
	looking     context.Context
	stopLooking context.CancelFunc
}

func (s *senses) hearsExit(container string) bool { return s.exitHeard[container] }

func (s *senses) stop() {
	if s.looking != nil {
		s.stopLooking()
	}
	*s = senses{hearing: s.hearing}
}

// attend has the kernel read for as long as there is a sign that the pod is ending. It needs mu.
func (o *owner) attend(facts machine.Facts, outcome machine.Outcome, wantsTraffic bool) {
	s, pod := &o.senses, facts.Pod
	if outcome.Sign == pods.NoSign {
		s.stop()
		return
	}
	if s.looking == nil {
		s.looking, s.stopLooking = context.WithCancel(context.Background())
		s.exitHeard = map[string]bool{}
	}
	looking := s.looking
	start := func(watch func(context.Context)) {
		o.env.Go(func(exiting context.Context) {
			ctx, cancel := context.WithCancel(looking)
			defer cancel()
			defer context.AfterFunc(exiting, cancel)()
			watch(ctx)
		})
	}
	for _, c := range pod.Containers {
		if _, watched := s.exitHeard[c.ID]; c.Running() && !watched {
			s.exitHeard[c.ID] = o.pins.opened(o.sandbox, c.ID) != nil
			start(func(ctx context.Context) { o.watchProcess(ctx, c.ID) })
		}
	}
	s.lookedEnough, s.notYetStopping = outcome.LookedEnough, outcome.NotYetStopping
	if s.traffic.follow(facts, outcome); wantsTraffic && pod.Running() && s.traffic.begun == nil {
		s.traffic.begun, s.traffic.lookNow = make(chan struct{}), make(chan struct{}, 1)
		s.traffic.seen.Opening = o.boot.Kernel != nil
		watch := s.traffic
		start(func(ctx context.Context) { o.watchTraffic(ctx, watch) })
	}
}

// sense changes what is known, unless ctx has ended, and steps the machine if that is news.
func (o *owner) sense(ctx context.Context, change func(*senses) (news bool)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if ctx.Err() == nil && !o.retired && change(&o.senses) {
		o.dispatch(machine.Tick{})
	}
}

func pause(ctx context.Context) (goOn bool) {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(lookEvery):
		return true
	}
}

// watchProcess tells of a container's exit at once, and meanwhile of its PID 1's handlers.
func (o *owner) watchProcess(ctx context.Context, id string) {
	process, err := o.pins.open(ctx, o.sandbox, id)
	for isPassing(err) && pause(ctx) {
		process, err = o.pins.open(ctx, o.sandbox, id)
	}
	if err != nil {
		o.sense(ctx, func(s *senses) bool {
			return !errors.Is(err, errUnpinned) && s.heard(id, machine.Hearing{Unseen: err.Error()})
		})
		return
	}
	o.sense(ctx, func(s *senses) bool {
		was := s.exitHeard[id]
		s.exitHeard[id] = true
		return !was
	})
	running, exited := context.WithCancel(ctx)
	o.env.Go(func(context.Context) {
		defer exited()
		if process.AwaitExit(ctx) == nil {
			o.env.Pods.Exited(id)
			return
		}
		o.sense(ctx, func(s *senses) bool { s.exitHeard[id] = false; return true })
	})
	var lookedAt time.Time
	for first := true; first || pause(running); first = false {
		if first || (o.wantsLook(id, lookedAt) && running.Err() == nil) { // a pod that has just ended has no list to go by
			hearing := look(process)
			lookedAt = hearing.At
			o.sense(ctx, func(s *senses) bool { return s.heard(id, hearing) })
		}
	}
}

func (o *owner) wantsLook(id string, last time.Time) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if slices.Contains(o.senses.notYetStopping, id) {
		return time.Since(last) >= idleLookEvery
	}
	return !slices.Contains(o.senses.lookedEnough, id)
}

func look(process Process) machine.Hearing {
	at, h := time.Now(), process.Hearing()
	return machine.Hearing{
		At: at, Deaf: h.Deaf, Handles: h.Handles, Program: h.Program, Unseen: h.Unseen,
		Signal: h.Signal, Obstacle: journal.Code(h.Obstacle), Worker: h.Worker, WorkerPID: h.WorkerPID,
	}
}

// heard keeps the first look of a run that found the same, and reports whether this one begins a run.
func (s *senses) heard(container string, hearing machine.Hearing) bool {
	last := s.hearing[container]
	first := last.At
	if last.At = hearing.At; last == hearing && !hearing.At.Before(first) {
		return false
	}
	s.hearing[container] = hearing
	return true
}

// lookBeforeStop reads PID 1's handlers before a stop can reach it, and so dates the look as the stop is dated. A look that takes
// too long still counts, since the signal does not change a PID 1 that has no handler.
func (t *Terminator) lookBeforeStop(ctx context.Context, sandbox, id string, stopped time.Time) {
	process := t.pins.opened(sandbox, id)
	if process == nil {
		return
	}
	looked, gaveUp := make(chan machine.Hearing), make(chan struct{})
	t.env.Go(func(context.Context) {
		hearing := look(process)
		hearing.At = stopped
		select {
		case looked <- hearing:
		case <-gaveUp:
			t.with(sandbox, func(o *owner) {
				o.senses.heard(id, hearing)
				o.dispatch(machine.Tick{})
			})
		}
	})
	select {
	case hearing := <-looked:
		t.with(sandbox, func(o *owner) { o.senses.heard(id, hearing) })
	case <-time.After(calls.Patience(ctx, firstLookLimit)):
		close(gaveUp)
	}
}
