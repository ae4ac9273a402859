package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/grace"
)

const (
	// exact covers crishim's tolerance for the runtime's own SIGKILL.
	exact = 150 * time.Millisecond
	// rounding is how far apart the kubelet's whole seconds put deadlines.
	rounding = 1250 * time.Millisecond
)

func (w *world) fail(promise, format string, args ...any) {
	if w.broken == nil && !w.stock {
		w.broken = fmt.Errorf("%s: at %v, %s", promise, w.now, fmt.Sprintf(format, args...))
	}
}

func (w *world) checkKill(c *container) {
	if deadline := w.deadline(c); w.now < deadline {
		w.fail("never early", "%s is killed, before its deadline of %v", c.id, deadline)
	}
	least := grace.Minimum
	for _, call := range c.calls {
		least = min(least, grace.Duration(call.timeout))
	}
	if w.Ceiling > 0 {
		least = min(least, w.Ceiling)
	}
	lastChance := w.now - least
	if n := len(c.calls); n > 0 && c.termAt == never { // nobody tried again
		lastChance = min(lastChance, c.calls[n-1].endedAt)
	}
	if least > 0 && w.now < plus(c.termAt, least) && !w.outages.touch(lastChance, w.now) {
		w.fail("never early", "%s is killed without %v after a SIGTERM", c.id, least)
	}
}

func (w *world) checkTerm(c *container) {
	if !w.isEnding() && c.askedAt == never && (w.completedAt() == never || stages[c.Name] == 0) {
		w.fail("never early", "%s is stopped, and nobody asked for that", c.id)
	}
	if personAsked := slices.ContainsFunc(c.calls, func(stop *call) bool { return stop.by == byPerson }); !personAsked && c.hasExecHook() {
		hurried := w.now >= w.deadline(c)-grace.Minimum
		interrupted := w.outages.touch(min(c.askedAt, w.now), w.now) || w.kubeletRestarts.touch(min(c.askedAt, w.now), w.now)
		if c.hookAt == never && (!hurried || !interrupted) {
			w.fail("never worse", "%s gets SIGTERM, and its hook has not run", c.id)
		} else if c.hookDoneAt == never && !hurried && !w.crashes.touch(c.hookAt, w.now) {
			w.fail("never worse", "%s gets SIGTERM with time to spare, and its hook has not finished", c.id)
		}
	}
	w.checkOrder(c, "gets SIGTERM", false)
	w.checkDrained(c)
}

func (w *world) checkHook(c *container) {
	if n := len(c.hookRuns); n > 0 && w.Grace <= grace.MaxSeconds && !w.outages.touch(c.hookRuns[n-1], w.now) && !w.kubeletRestarts.touch(c.hookRuns[n-1], w.now) {
		w.fail("once", "%s's hook runs again", c.id)
	}
	// Without the watch, only a sibling's stop shows how long the hook can wait.
	showsDeadline := w.heardDeleteAt <= w.now || slices.ContainsFunc(w.calls, func(stop *call) bool { return stop.isStop() && stop.container != c })
	if c.hookRuns = append(c.hookRuns, w.now); c.hookActs() && isRegularSidecar(c.Name) && showsDeadline && c.termAt == never {
		w.checkOrder(c, "runs its hook", true)
	}
}

// checkOrder holds in a pod that ends in one go, until the container's reserve begins.
func (w *world) checkOrder(c *container, what string, hook bool) {
	disturbed := slices.ContainsFunc(w.runs, func(other *container) bool { return other.stoppedAlone && other.diedAt >= min(w.killAt, w.deletedAt) })
	if disturbed || !w.isEnding() || w.completedAt() != never || w.now >= w.deadline(c)-w.reserve(c, hook)-rounding || w.mayBeOutOfRoom(c) || (w.stranded(c) && (hook || !c.sentClientsAway)) {
		return
	}
	for _, other := range w.containers {
		if other.running() && other.Name != debugger && stages[other.Name] < stages[c.Name] && w.visible(other, c) {
			w.fail("in order", "%s %s while %s runs", c.id, what, other.id)
		}
		if c.Name == "fluentd" && (hook || !c.hookActs()) && isApp(other.Name) && !other.running() && w.now < other.diedAt+s && w.heardDeleteAt <= w.now && len(w.outages) == 0 && !w.forceMissed {
			w.fail("in order", "%s %s before it has read the last lines of %s", c.id, what, other.id)
		}
	}
}

// visible reports whether crishim can know that c should wait for other.
func (w *world) visible(other, c *container) bool {
	if w.heardDeleteAt <= w.now && !w.forceMissed {
		return true
	}
	disturbed := w.kubeletRestarts.touch(w.killAt, w.now) || w.outages.touch(w.killAt, w.now)
	return !isNative(c.Name) && other.Hook != sleepHook && (!disturbed || other.Hook == "" && !w.kubeletRestarts.touch(w.killAt, w.now) && !c.hasExecHook())
}

// drains reports whether crishim is bound to hold an app's SIGTERM for its requests.
func (w *world) drains(c *container) bool {
	return w.Drain && w.Kernel && isApp(c.Name) && w.heardDeleteAt != never && w.deletedAt <= c.askedAt && w.apiGrace > 0 && !w.forceMissed &&
		!w.crashes.touch(w.deletedAt, w.heardDeleteAt) && !slices.ContainsFunc(c.calls, func(stop *call) bool { return stop.by == byPerson })
}

func (w *world) checkDrained(c *container) {
	deadline := w.deadline(c)
	half := w.deletedAt + (deadline-w.deletedAt)/2
	limit := min(half, deadline-grace.Minimum)
	for _, sidecar := range w.containers {
		if isRegularSidecar(sidecar.Name) {
			limit = min(limit, deadline-w.reserve(sidecar, sidecar.hookActs())-grace.Minimum)
		}
	}
	if w.drains(c) && w.now < min(w.deletedAt+drainFloor, limit-rounding) && !w.mayBeOutOfRoom(c) {
		w.fail("no request lost", "%s gets SIGTERM before the floor", c.id)
	}
	if w.drains(c) && w.now < w.heldUntil() && w.now < limit-rounding && !w.mayBeOutOfRoom(c) {
		w.fail("no request lost", "%s gets SIGTERM while requests arrive", c.id)
	}
}

func (w *world) checkNotLate() {
	if w.stock {
		return
	}
	late := func(due time.Duration) bool { return w.now > due && w.now > w.outages.postpone(due) }
	for _, c := range w.containers {
		if !c.running() {
			continue
		}
		if due := w.deathDue(c); late(due) {
			w.fail("never late", "%s still runs, past %v", c.id, due)
		}
		if due := w.sigtermDue(c); c.termAt == never && late(due) {
			w.fail("never late", "%s has had no SIGTERM, due at %v", c.id, due)
		}
		if due := w.releaseDue(c); c.termAt == never && late(due) {
			w.fail("no request lost", "%s still takes requests for an app that has closed its port", c.id)
		}
		if due := w.hearingDue(c); c.heardAt == never && late(due) {
			w.fail("never late", "%s has not heard its SIGTERM, due at %v", c.id, due)
		}
	}
	for _, call := range w.calls {
		if call.container != nil && !call.released && w.now > call.arrived+s/2 && w.isAlone(call) {
			w.fail("invisible", "the lone call for %s is held for over 0.5 s", call.container.id)
		}
	}
}

// isAlone reports whether a call is part of a restart, or a person's, with nothing else going on.
func (w *world) isAlone(lone *call) bool {
	return !w.isEnding() && w.completedAt() == never && !w.meddled() && !w.outages.touch(lone.container.askedAt, w.now) &&
		!w.kubeletRestarts.touch(lone.container.askedAt, w.now) &&
		!slices.ContainsFunc(w.containers, func(c *container) bool { return c != lone.container && c.running() && c.askedAt != never })
}

// deathDue is when a container must be dead.
func (w *world) deathDue(c *container) time.Duration {
	overtime := w.allowance(c)
	due := plus(min(plus(w.enforcedBy, overtime), w.hardBy), exact)
	if w.forceMissed {
		due = never
	}
	if isRegularSidecar(c.Name) && !w.forceMissed && c.startedAt <= w.completedAt() {
		due = min(due, plus(w.completedAt(), plus(grace.Duration(w.Grace), 10*s+overtime)))
	}
	// A stop binds while it is in flight, or the repeat of a kubelet that restarted after its SIGTERM.
	for i, first := range c.calls {
		timeout := grace.Duration(first.timeout)
		if timeout >= grace.Minimum {
			timeout = plus(timeout, overtime)
		}
		if w.Ceiling > 0 {
			timeout = min(timeout, w.Ceiling)
		}
		for _, repeat := range c.calls[i:] {
			ends := plus(first.arrived, timeout)
			repeats := i == 0 && first.by == byPodEnd && c.termAt <= first.endedAt && repeat.arrived < first.deadline()-grace.Minimum &&
				w.Ceiling == 0 && !w.outages.touch(first.arrived, repeat.arrived) && !w.meddled() && w.heardDeleteAt == never
			if !repeat.ended && (repeat == first || repeats) {
				due = min(due, plus(ends, exact))
			}
		}
	}
	return due
}

// sigtermDue is when a deleted pod's container with no hook must have had its SIGTERM.
func (w *world) sigtermDue(c *container) time.Duration {
	if c.Hook != "" || w.heardDeleteAt == never || w.forceMissed || w.apiGrace == 0 || c.startedAt > w.deletedAt {
		return never
	}
	due := w.heardDeleteAt
	for _, at := range w.shortenings {
		due = max(due, at)
	}
	if w.PostStart > 0 {
		due = max(due, min(w.PostStart, 10*s))
	}
	if w.Drain {
		due = max(due, w.heardDeleteAt+drainFloor-2*s) // the slack below has 2 s of quiet
	}
	if w.Drain && w.Kernel { // each new process looks anew
		due = max(due, min(w.heldUntil(), plus(w.heardDeleteAt, grace.Duration(w.apiGrace)/2+s)), w.upSince)
	}
	for _, other := range w.runs {
		if stages[other.Name] < stages[c.Name] && (other.Name != debugger || isNative(c.Name)) {
			due = max(due, plus(other.diedAt, other.ReplyLag))
		}
	}
	if w.Clients && w.ProxyDrain > 0 { // they get a second to leave
		due = plus(due, s)
	}
	return plus(due, 4*s)
}

// hearingDue is when deliver-sigterm must have got a dropped signal through.
// A worker is left to a hook that may have signalled it.
func (w *world) hearingDue(c *container) time.Duration {
	if !w.Deliver || !w.Kernel || c.termAt == never || (c.hookActs() && c.DeafUntil == forever) || w.outages.touch(c.termAt, w.now) || len(w.stops) == 0 {
		return never
	}
	for _, stop := range c.calls {
		if stop.ended || stop.timeout == 0 { // crishim follows only a stop that goes on
			return never
		}
	}
	if c.DeafUntil == forever {
		return c.termAt + s/2
	}
	return max(c.termAt, c.DeafUntil) + s/2
}

func (w *world) checkNothingLeft() {
	if !w.stock && !slices.ContainsFunc(w.containers, (*container).running) && w.machine != nil && !w.machine.Idle() {
		w.fail("bounded", "the pod is over, and the machine still remembers it")
	}
}
