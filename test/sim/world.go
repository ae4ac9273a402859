package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/crishim/crishim/internal/stop/machine"
)

const (
	s = time.Second
	// horizon is when a history ends. It is past every deadline but the huge one.
	horizon = 25 * time.Minute
	// never is the time of what has not happened.
	never = time.Duration(1<<63 - 1)
)

// Sabotage breaks crishim on purpose. Its zero value breaks nothing.
type Sabotage struct {
	// Off is a rule that is turned off while the promises still expect it.
	Off string
	// Mislead may change what the machine is told, and Spoil what it decided.
	Mislead func(*machine.Facts)
	Spoil   func(*machine.Outcome)
}

type world struct {
	History
	sabotage Sabotage
	// stock says that there is no crishim, and so no promise to check.
	stock bool

	now   time.Duration
	queue []timer // in the order in which they fire
	// trace is kept only where it is wanted, since it costs more than all else.
	trace  []string
	traces bool
	broken error

	runtime
	shim
	kubelet
	truth
}

type timer struct {
	at   time.Duration
	fire func()
}

// Run plays a history with and without crishim. It returns the first promise
// that is broken, or else why each container that ended worse may.
func Run(h History, sabotage Sabotage) ([]Excuse, error) {
	if excuses, err := run(h, sabotage, false); err == nil {
		return excuses, nil
	}
	return run(h, sabotage, true)
}

func run(h History, sabotage Sabotage, traces bool) ([]Excuse, error) {
	with := play(&world{History: h, sabotage: sabotage, traces: traces})
	if with.broken != nil {
		return nil, fmt.Errorf("%w\n%s", with.broken, with.lastLines())
	}
	without := play(&world{History: h, stock: true, traces: traces})
	excuses, err := compare(with, without)
	if err != nil {
		return nil, fmt.Errorf("%w\nwith crishim:\n%s\nwithout:\n%s", err, with.lastLines(), without.lastLines())
	}
	return excuses, nil
}

func (w *world) lastLines() string { return strings.Join(w.trace[max(len(w.trace)-70, 0):], "\n") }

// play runs a world that has only its history and its options.
func play(w *world) *world {
	w.truth, w.kubelet = newTruth(), kubelet{apiGrace: -1, watchGrace: -1}
	for _, c := range w.Containers {
		w.containers = append(w.containers, w.create(c, 0))
	}
	w.startShim()
	w.startKubelet()
	for _, e := range w.Events {
		w.after(e.At, func() { w.happen(e) })
	}
	for len(w.queue) > 0 && w.queue[0].at < horizon && w.broken == nil {
		next := w.queue[0]
		w.queue, w.now = w.queue[1:], next.at
		w.checkNotLate()
		next.fire()
	}
	if w.broken == nil {
		w.now = horizon
		w.checkNotLate()
		w.checkNothingLeft()
	}
	return w
}

func (w *world) after(d time.Duration, fire func()) {
	if d >= horizon {
		return
	}
	at := w.now + max(d, 0)
	i, _ := slices.BinarySearchFunc(w.queue, at+1, func(t timer, at time.Duration) int { return int(t.at - at) })
	w.queue = slices.Insert(w.queue, i, timer{at, fire})
}

func (w *world) log(format string, args ...any) {
	if w.traces {
		w.trace = append(w.trace, fmt.Sprintf("%8v  ", w.now)+fmt.Sprintf(format, args...))
	}
}

func (w *world) happen(e Event) {
	w.log("%v", e)
	switch e.What {
	case deletePod:
		w.delete(w.Grace)
	case deleteAgain:
		w.delete(e.Seconds)
	case evict:
		w.evict()
	case exit:
		w.die(w.named(e.Container), byAccident)
	case probeFails:
		w.wantRestart(func(name string) bool { return name == e.Container && name != debugger })
	case setImage:
		w.wantRestart(func(name string) bool { return name == "worker" || isRegularSidecar(name) })
	case loneStop:
		call := w.stopContainer(w.named(e.Container), e.Seconds, byPerson, func(codes.Code) {})
		if e.For > 0 {
			w.after(e.For, func() { w.end(call, codes.Canceled) })
		}
	case crash:
		w.crash(e.For)
	case restartKubelet:
		w.restartKubelet(e.For)
	case runtimeAway:
		w.goAway(e.For)
	case loseReplies:
		w.noteOutage(0)
		w.failStops()
	}
}
