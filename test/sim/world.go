package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/crishim/crishim/internal/ending"
)

// horizon is when a history ends. It is past every deadline but the huge one.
const horizon = 15 * time.Minute

// never is the time of what has not happened.
const never = time.Duration(1<<63 - 1)

// Sabotage breaks crishim on purpose. Its zero value breaks nothing.
type Sabotage struct {
	// Off is a rule that is turned off while the promises still expect it.
	Off string
	// Spoil may change what the machine decided.
	Spoil func(*ending.Outcome)
}

type world struct {
	History
	sabotage Sabotage

	now    time.Duration
	queue  []timer // in the order in which they fire
	trace  []string
	broken error

	containers []*container
	stops      []*stop
	// runtimeBack is when the runtime's absence ends.
	runtimeBack time.Duration

	shim
	kubelet
	truth
}

type timer struct {
	at   time.Duration
	fire func()
}

// container is a process in the runtime.
type container struct {
	Container
	running          bool
	termAt, diedAt   time.Duration
	hookRuns         int
	hookEnds         []func()
	entitled, needed time.Duration // see promises.go
	calls            []*call
}

// stop is a StopContainer that the runtime is working on.
type stop struct {
	container *container
	finish    func(codes.Code)
}

// Run plays a history, and returns the first promise that it breaks.
func Run(h History, sabotage Sabotage) error {
	w := play(h, sabotage)
	if w.broken != nil {
		return fmt.Errorf("%w\n%s", w.broken, strings.Join(w.trace[max(len(w.trace)-60, 0):], "\n"))
	}
	return nil
}

func play(h History, sabotage Sabotage) *world {
	w := &world{History: h, sabotage: sabotage, truth: newTruth(), kubelet: kubelet{apiGrace: -1, watchGrace: -1}}
	for _, c := range h.Containers {
		w.containers = append(w.containers, &container{Container: c, running: !c.Down, termAt: never, diedAt: never, entitled: never, needed: never})
	}
	w.startShim()
	w.startKubelet()
	for _, e := range h.Events {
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
	w.trace = append(w.trace, fmt.Sprintf("%8v  ", w.now)+fmt.Sprintf(format, args...))
}

func (w *world) find(name string) *container {
	return w.containers[slices.IndexFunc(w.containers, func(c *container) bool { return c.Name == name })]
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
		w.die(w.find(e.Container))
	case loneStop:
		call := w.stopContainer(w.find(e.Container), e.Seconds, true, func(codes.Code) {})
		if e.For > 0 {
			w.after(e.For, func() { w.end(call, codes.Canceled) })
		}
	case crash:
		w.disturb(e.For)
		w.crash(e.For)
	case restartKubelet:
		w.restartKubelet(e.For)
	case runtimeAway:
		w.runtimeBack = max(w.runtimeBack, w.now+e.For)
		fallthrough
	case loseReplies:
		w.disturb(e.For)
		for _, s := range slices.Clone(w.stops) {
			w.finishStop(s, codes.Unavailable)
		}
	}
}

// runtimeStop is containerd's StopContainer. A stop that is cancelled kills nothing.
func (w *world) runtimeStop(c *container, timeout int64, reply func(codes.Code)) (cancel func()) {
	s := &stop{c, reply}
	w.stops = append(w.stops, s)
	switch wait := time.Duration(timeout) * time.Second; {
	case w.now < w.runtimeBack:
		w.after(0, func() { w.finishStop(s, codes.Unavailable) })
	case !c.running:
		w.after(0, func() { w.finishStop(s, codes.OK) })
	default:
		if wait > 0 && c.termAt == never {
			w.checkTerm(c)
			if c.termAt = w.now; c.Drain >= 0 {
				w.after(c.Drain, func() { w.die(c) })
			}
		}
		w.after(wait, func() {
			if slices.Contains(w.stops, s) {
				w.kill(c)
			}
		})
	}
	return func() { w.dropStop(s) }
}

func (w *world) dropStop(s *stop) (was bool) {
	was = slices.Contains(w.stops, s)
	w.stops = slices.DeleteFunc(w.stops, func(other *stop) bool { return other == s })
	return was
}

func (w *world) finishStop(s *stop, code codes.Code) {
	if w.dropStop(s) {
		s.finish(code)
	}
}

func (w *world) kill(c *container) {
	if c.running {
		w.checkKill(c)
		w.die(c)
	}
}

func (w *world) die(c *container) {
	if !c.running {
		return
	}
	w.log("%s dies", c.Name)
	c.running, c.diedAt = false, w.now
	for _, s := range w.stops {
		if s.container == c {
			w.after(c.ReplyLag, func() { w.finishStop(s, codes.OK) })
		}
	}
	for _, end := range c.hookEnds {
		w.after(0, end)
	}
	w.after(time.Second, w.relist) // the kubelet's
	w.pollSoon()
}

// runHook runs a preStop hook to its end, or to the container's.
func (w *world) runHook(c *container, ended func()) {
	done := false
	once := func() {
		if !done {
			done = true
			ended()
		}
	}
	if !c.running {
		w.after(0, once)
		return
	}
	if c.Hook == "exec" {
		w.checkHook(c)
		c.hookEnds = append(c.hookEnds, once)
	}
	w.after(c.HookTakes, once)
}
