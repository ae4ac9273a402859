package sim

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/crishim/crishim/internal/ending"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
)

// The promises are checked against what really happened, with none of the
// machine's reasoning. Each container has two times: before entitled it must
// not be killed, and after needed it must not be alive.

const (
	s = time.Second
	// exact covers crishim's tolerance for the runtime's own SIGKILL.
	exact = 150 * time.Millisecond
)

type truth struct {
	// deletedAt is the first delete, killAt when the kubelet first began to end
	// the pod, and stopAt the first stop from anyone.
	deletedAt, killAt, stopAt time.Duration
	// outage is what faults may have cost so far, in all.
	outage           time.Duration
	kubeletRestarted bool
	// meddled says that someone other than the kubelet has sent a stop.
	meddled bool
}

func newTruth() truth { return truth{deletedAt: never, killAt: never, stopAt: never} }

func (w *world) fail(promise, format string, args ...any) {
	if w.broken == nil {
		w.broken = fmt.Errorf("%s: at %v, %s", promise, w.now, fmt.Sprintf(format, args...))
	}
}

// plus adds without overflow.
func plus(t, d time.Duration) time.Duration {
	if t == never || d > never-t {
		return never
	}
	return t + d
}

func (w *world) isEnding() bool { return w.deletedAt != never || w.killAt != never }

// completedAt is when a job's app finished, if crishim can know.
func (w *world) completedAt() (at time.Duration) {
	for _, c := range w.containers {
		if stages[c.Name] == 0 {
			at = max(at, c.diedAt)
		}
	}
	if !w.Job || !w.Watch {
		return never
	}
	return at
}

// disturb allows for a fault: its length, a retry, and the 2 s that a late SIGTERM gets.
func (w *world) disturb(length time.Duration) { w.outage += length + 3*s }

func (w *world) noteKubeletRestart() { w.kubeletRestarted = true }

func (w *world) noteDelete(seconds int64) {
	first := w.deletedAt == never
	w.deletedAt = min(w.deletedAt, w.now)
	deadline := plus(w.deletedAt, grace.Duration(seconds))
	// A deadline that the kubelet keeps by itself is left to it, with its lag and its own 2 s.
	slack := 6500*time.Millisecond + exact
	if (!first || seconds == 0) && w.outage == 0 { // in an outage, two deletes may look like one
		slack = 2500*time.Millisecond + exact
	}
	for _, c := range w.containers {
		c.entitled = min(c.entitled, deadline)
		if w.Watch {
			c.needed = min(c.needed, plus(max(deadline, w.now), w.WatchLag+slack))
		}
	}
}

func (w *world) noteKill(seconds int64) {
	w.killAt = min(w.killAt, w.now)
	for _, c := range w.containers {
		c.entitled = min(c.entitled, plus(w.now, grace.Duration(seconds)))
	}
}

func (w *world) noteCall(call *call) {
	if c := call.container; c != nil {
		w.stopAt, w.meddled = min(w.stopAt, w.now), w.meddled || call.lone
		c.entitled, c.calls = min(c.entitled, plus(w.now, grace.Duration(call.timeout))), append(c.calls, call)
	}
}

// deadline is the earliest that anyone has given a container.
func (w *world) deadline(c *container) time.Duration {
	deadline, began := c.entitled, min(w.deletedAt, w.killAt, w.stopAt)
	if stages[c.Name] > 0 {
		deadline, began = min(deadline, plus(w.completedAt(), grace.Duration(w.Grace))), min(began, w.completedAt())
	}
	if w.Ceiling > 0 {
		deadline = min(deadline, plus(began, w.Ceiling))
	}
	return deadline
}

func (w *world) checkKill(c *container) {
	if deadline := w.deadline(c); w.now < deadline {
		w.fail("never early", "%s is killed, before its deadline of %v", c.Name, deadline)
	}
	least := grace.Minimum
	for _, call := range c.calls {
		least = min(least, grace.Duration(call.timeout))
	}
	if w.Ceiling > 0 {
		least = min(least, w.Ceiling)
	}
	if w.outage == 0 && least > 0 && w.now < plus(c.termAt, least) {
		w.fail("never early", "%s is killed without %v after a SIGTERM", c.Name, least)
	}
}

func (w *world) checkTerm(c *container) {
	w.log("%s gets SIGTERM", c.Name)
	if !w.isEnding() && len(c.calls) == 0 && (w.completedAt() == never || stages[c.Name] == 0) {
		w.fail("never early", "%s is stopped, and nobody asked for that", c.Name)
	}
	// Order holds in a pod that ends in one go, until time runs short.
	const short = grace.Minimum + 1250*time.Millisecond
	if w.meddled || !w.isEnding() || w.completedAt() != never || w.now >= w.deadline(c)-short {
		return
	}
	for _, other := range w.containers {
		if other.running && stages[other.Name] < stages[c.Name] && w.visible(other, c) {
			w.fail("in order", "%s gets SIGTERM while %s runs", c.Name, other.Name)
		}
	}
}

// visible reports whether crishim can know that c should wait for other.
func (w *world) visible(other, c *container) bool {
	if w.Watch && w.deletedAt <= w.killAt && !w.forceMissed && w.outage == 0 {
		return true
	}
	return !isNative(c.Name) && other.Hook != "sleep" && (other.Hook == "" || !w.kubeletRestarted)
}

func (w *world) checkHook(c *container) {
	if c.hookRuns++; c.hookRuns > 1 && w.outage == 0 && !w.kubeletRestarted && w.Grace <= grace.MaxSeconds {
		w.fail("once", "%s's hook runs again", c.Name)
	}
}

func (w *world) checkNotLate() {
	for _, c := range w.containers {
		if needed := w.needed(c); c.running && w.now > plus(needed, w.outage) {
			w.fail("never late", "%s still runs, past %v", c.Name, needed)
		}
		if due := w.nativeDue(c); c.running && c.termAt == never && w.now > plus(due, w.outage) {
			w.fail("never late", "the native sidecar %s has had no SIGTERM, due at %v", c.Name, due)
		}
	}
	for _, call := range w.calls {
		alone := !w.isEnding() && w.completedAt() == never && !slices.ContainsFunc(w.containers, func(c *container) bool { return c != call.container && len(c.calls) > 0 })
		if call.container != nil && !call.released && alone && w.now > call.arrived+s/2 {
			w.fail("invisible", "the lone stop of %s is held for over 0.5 s", call.container.Name)
		}
	}
}

// needed is when a container must be dead.
func (w *world) needed(c *container) time.Duration {
	needed := c.needed
	if w.forceMissed {
		needed = never
	}
	if stages[c.Name] > 0 && !isNative(c.Name) && !w.forceMissed {
		needed = min(needed, plus(w.completedAt(), plus(grace.Duration(w.Grace), 10*s)))
	}
	// A stop binds while it, or a repeat that came before its deadline, is in flight.
	uninterrupted := w.Ceiling == 0 && w.outage == 0 && !w.meddled // or a shorter stop may have lapsed in between
	for i, first := range c.calls {
		timeout := grace.Duration(first.timeout)
		if w.Ceiling > 0 {
			timeout = min(timeout, w.Ceiling)
		}
		for _, repeat := range c.calls[i:] {
			if due := plus(first.arrived, timeout); !repeat.ended && (repeat == first || (repeat.arrived < due-grace.Minimum && uninterrupted && i == 0)) {
				needed = min(needed, plus(due, exact))
			}
		}
	}
	return needed
}

// nativeDue is when a deleted pod's native sidecar must have had its SIGTERM.
func (w *world) nativeDue(c *container) time.Duration {
	if !isNative(c.Name) || c.Hook != "" || !w.Watch || w.forceMissed || w.apiGrace == 0 {
		return never
	}
	due := w.deletedAt
	for _, other := range w.containers {
		if stages[other.Name] < stages[c.Name] && !other.Down {
			due = max(due, other.diedAt)
		}
	}
	return plus(due, 4*s)
}

func (w *world) checkReply(call *call, code codes.Code) {
	if code == codes.OK && call.container != nil && call.container.running {
		w.fail("never a lie", "the stop of %s succeeds while it runs", call.container.Name)
	}
}

// checkOutcome checks that each action is sound, and has its record.
func (w *world) checkOutcome(outcome ending.Outcome) {
	recorded := func(name string, events ...journal.Event) {
		if !slices.ContainsFunc(outcome.Records, func(r journal.Record) bool {
			return r.ContainerID == name && slices.Contains(events, r.Event) && r.Rule != ""
		}) {
			w.fail("on record", "nothing says that a call for %q was %v, and by which rule", name, events)
		}
	}
	for _, action := range outcome.Actions {
		switch a := action.(type) {
		case ending.Signal:
			recorded(a.Container, journal.Originated)
		case ending.RunHook:
			recorded(a.Container, journal.Originated)
		case ending.Release:
			call, name := w.call(a.Call), ""
			if call.container != nil {
				name = call.container.Name
			}
			if call.released || a.Timeout > grace.Clamp(call.timeout) || a.Timeout < 0 {
				w.fail("invisible", "call %d is released again, or with %d s for %d", a.Call, a.Timeout, call.timeout)
			}
			if w.now > call.arrived || a.Timeout != call.timeout {
				recorded(name, journal.Held, journal.Changed)
			}
		}
	}
	if !outcome.Wake.IsZero() && !outcome.Wake.After(epoch.Add(w.now)) {
		w.fail("never late", "the machine asks to wake in the past")
	}
}

func (w *world) checkNothingLeft() {
	if !slices.ContainsFunc(w.containers, func(c *container) bool { return c.running }) && !w.machine.Idle() {
		w.fail("bounded", "the pod is over, and the machine still remembers it")
	}
}
