package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/grace"
)

// Excuse is why a container may end worse with crishim than without.
type Excuse string

// What the pod or the operator asked for.
const (
	AskedCeiling    Excuse = "asked: grace.max, or a negative timeout"
	AskedLessGrace  Excuse = "asked: a delete or a stop with less grace"
	AskedHardGrace  Excuse = "asked: overtime is off"
	AskedCompletion Excuse = "asked: stop-on-completion"
)

// What cannot be avoided. docs/never-worse.md lists the same.
const (
	SecondGrace   Excuse = "exception: a late or restarted kubelet grants no second grace"
	CutWhileHeld  Excuse = "exception: the grace was cut while it was held"
	SiblingCheck  Excuse = "exception: a lone stop waits up to 0.5 s"
	TwoStops      Excuse = "exception: a restart beside a person's stop, or held as the pod is deleted, looks like the pod's end"
	OutageInHold  Excuse = "exception: the runtime or the kubelet went away while it was held"
	CrishimKilled Excuse = "exception: crishim was killed while it ended"
)

// compare returns an excuse for each container that ended worse, and fails if one has none.
func compare(with, without *world) (excuses []Excuse, err error) {
	for _, stock := range without.runs {
		c := with.withID(stock.id)
		if c == nil || (c.startedAt-stock.startedAt).Abs() > 2*s { // a run that only one world has
			continue
		}
		p := pair{with, without, c, stock}
		harm, excuse := p.harm(), Excuse("")
		if harm == "" {
			continue
		}
		if excuse = p.excuse(harm); excuse == "" {
			return nil, fmt.Errorf("never worse: %s %s", c.id, harm)
		}
		excuses = append(excuses, excuse)
	}
	if kept, stockKept := with.keptFor(), without.keptFor(); kept > plus(stockKept, s/2) && with.endedAt() > without.endedAt() {
		excuse := with.excuseKeeping()
		if excuse == "" {
			return nil, fmt.Errorf("never worse: the pod is kept for %v after its containers, and %v without crishim", kept, stockKept)
		}
		excuses = append(excuses, excuse)
	}
	return excuses, nil
}

// pair is one container in both worlds.
type pair struct {
	with, without *world
	c, stock      *container
}

// The kinds of harm.
const (
	killed      = "is killed, and would have exited"
	hookSpoilt  = "has its hook cut short or lost"
	restartSlow = "has its restart held up"
)

func (p pair) harm() string {
	switch {
	case p.c.death == bySigkill && p.stock.death == byItself:
		return killed
	case p.without.hookIsWhole(p.stock) && !p.with.hookIsWhole(p.c) && p.c.death != byAccident && !p.c.running():
		return hookSpoilt
	case p.restartDelay() > 0:
		return restartSlow
	}
	return ""
}

// hookIsWhole reports whether a container's preStop hook had all its time before SIGTERM.
func (w *world) hookIsWhole(c *container) bool {
	end := min(c.termAt, c.diedAt)
	if c.Hook == sleepHook {
		return end != never && end >= plus(min(c.hookAt, w.deletedAt), c.HookTakes)
	}
	return c.hookDoneAt != never && c.hookDoneAt <= end
}

// restartDelay is how much longer its restart took, from the kubelet's turning to it until its exit.
func (p pair) restartDelay() time.Duration {
	next := fmt.Sprint(p.c.Name, "#", p.c.attempt+1)
	if p.with.withID(next) == nil || p.without.withID(next) == nil || p.c.death != p.stock.death || p.c.death == byAccident ||
		p.c.askedAt == never || p.stock.askedAt == never {
		return 0
	}
	return (p.c.diedAt - p.c.askedAt) - (p.stock.diedAt - p.stock.askedAt)
}

// excuse goes by what happened to this container. An outage at another time excuses nothing.
func (p pair) excuse(harm string) Excuse {
	excuse, w, c := p.excuseWithoutCrash(harm), p.with, p.c
	// A crash can put off a hook or a SIGTERM, its own or that of a container before it, and do nothing after that.
	if excuse == "" && w.crashes.touch(min(c.askedAt, w.deletedAt, w.killAt), min(c.termAt, c.diedAt)) {
		return CrishimKilled
	}
	return excuse
}

// ownedUp reports whether crishim has recorded the harm as its doing, if it held the container long enough to matter.
func (p pair) ownedUp() bool { return p.c.blamed || p.delay() <= s+exact || p.c.termAt == never }

func (p pair) excuseWithoutCrash(harm string) Excuse {
	w, c := p.with, p.c
	began := min(c.askedAt, w.deletedAt, w.killAt)
	switch {
	case stages[c.Name] > 0 && w.completedAt() <= min(c.termAt, c.diedAt):
		return AskedCompletion
	case w.clampedAKill(began, c.diedAt):
		return AskedCeiling
	case slices.ContainsFunc(c.calls, func(stop *call) bool {
		return stop.by == byPerson && !stop.released && stop.endedAt-stop.arrived <= s/2
	}):
		return SiblingCheck // in which a person gave up
	case harm == restartSlow:
		return p.excuseSlowRestart()
	}
	// It was cut short at, or 2 s before, a deadline that the stock node would not have kept.
	end, stockEnd := c.diedAt, p.stock.diedAt
	if harm == hookSpoilt {
		end, stockEnd = min(plus(c.termAt, grace.Minimum), c.diedAt+grace.Minimum), min(p.stock.termAt, p.stock.diedAt)+grace.Minimum
	}
	delayed := p.delay() > 0
	cutBy := p.cutBy(end)
	switch {
	case cutBy != "" && (stockEnd >= end || !delayed):
		return cutBy
	case cutBy == SecondGrace && stockEnd > w.deadline(c):
		return cutBy
	case !delayed:
		return ""
	case cutBy == AskedCeiling && c.askedAt != p.stock.askedAt: // an earlier restart has taken another time
		return cutBy
	case p.cutAt() > began && (cutBy == AskedLessGrace || p.cutAt() == c.termAt):
		return CutWhileHeld
	}
	return p.excuseDelay(harm)
}

// clampedAKill reports whether a negative timeout, which the runtime alone takes for SIGKILL, came between two times.
func (w *world) clampedAKill(from, to time.Duration) bool {
	return slices.ContainsFunc(w.runs, func(c *container) bool {
		return slices.ContainsFunc(c.calls, func(stop *call) bool {
			return stop.timeout < 0 && from <= stop.arrived && stop.arrived <= min(to, c.diedAt)
		})
	})
}

// delay is how much later its SIGTERM or its hook came than without crishim.
func (p pair) delay() time.Duration {
	later := func(with, without time.Duration) time.Duration {
		if without == never {
			return 0
		}
		return min(with, p.c.diedAt) - without
	}
	return max(later(p.c.termAt, p.stock.termAt), later(p.c.hookAt, p.stock.hookAt))
}

// cutAt is when a delete or a person last gave the container less time.
func (p pair) cutAt() (at time.Duration) {
	for _, shortened := range p.with.shortenings {
		if shortened <= p.c.diedAt {
			at = shortened
		}
	}
	for _, stop := range p.c.calls {
		if stop.by == byPerson && stop.arrived <= p.c.diedAt {
			at = max(at, stop.arrived)
		}
	}
	return at
}

// cutBy says whose deadline had come by a time, if it is one that the kubelet does not keep by itself.
func (p pair) cutBy(at time.Duration) Excuse {
	w, c := p.with, p.c
	kubeletBeganAnew := w.kubeletRestarts.touch(min(c.askedAt, w.deletedAt), at) || w.outages.touch(c.askedAt, at) || w.PostStart > w.deletedAt ||
		p.stock.endDeadline > plus(w.deleteDeadline, 3*s)
	switch {
	case at < w.deadline(c):
		return ""
	case at >= w.ceilingAt():
		return AskedCeiling
	case p.cutAt() > 0 && p.cutAt() <= at:
		return AskedLessGrace
	case kubeletBeganAnew:
		return SecondGrace
	}
	return ""
}

// excuseDelay is for a container that was signalled later, and so may have had less of the same grace.
func (p pair) excuseDelay(harm string) Excuse {
	w, c := p.with, p.c
	released := min(c.termAt, c.diedAt)
	if c.hookActs() {
		released = min(released, c.hookAt)
	}
	switch {
	case w.outages.touch(min(c.askedAt, w.killAt), released) || w.kubeletRestarts.touch(min(c.askedAt, w.killAt), released):
		return OutageInHold
	case p.delay() <= s && w.isAloneAt(c):
		return SiblingCheck
	case !w.HardGrace && w.outages.touch(0, released): // a restart's short wait has run into it
		return p.excuseKnockOn()
	case !w.HardGrace:
		return ""
	case w.Drain && w.Watch && isApp(c.Name) && p.delay() <= grace.Duration(max(w.Grace, 10))/2+s:
		return AskedHardGrace // a drain takes half the grace, and no delete here gives more than 10 s or the pod's own
	case w.Drain && !isApp(c.Name) && w.heardDeleteAt <= released:
		return AskedHardGrace
	case w.Ordered && !isApp(c.Name) && harm == killed, isNative(c.Name) && p.waitedForNative():
		return AskedHardGrace
	case isNative(c.Name):
		return p.excuseNative()
	case !isRegularSidecar(c.Name):
		return ""
	}
	if had := c.diedAt - released; had >= need(c)-exact && p.ownedUp() {
		return AskedHardGrace
	}
	return ""
}

// isAloneAt reports whether the container was stopped for itself, and not with its pod.
func (w *world) isAloneAt(c *container) bool {
	return c.stoppedAlone && c.askedAt <= min(w.killAt, w.heardDeleteAt)
}

// waitedForNative reports whether it followed a later native sidecar that the stock kubelet did not wait for.
func (p pair) waitedForNative() bool {
	return slices.ContainsFunc(p.without.runs, func(other *container) bool {
		return stages[other.Name] < stages[p.c.Name] && other.Name != debugger && other.diedAt > p.stock.termAt
	})
}

// excuseNative is for a native sidecar that the kubelet stopped later, because a regular one was held before it.
func (p pair) excuseNative() Excuse {
	w := p.with
	if w.Ordered {
		return AskedHardGrace
	}
	overran := func(other *container) bool {
		return stages[other.Name] > 0 && stages[other.Name] <= stages[p.c.Name] && other.diedAt-min(other.termAt, other.hookAt) > need(other)-2*s
	}
	switch {
	case slices.ContainsFunc(w.runs, overran) && (p.ownedUp() || !w.Watch):
		return AskedHardGrace
	case (!w.Watch || w.forceMissed) && slices.ContainsFunc(w.runs, func(other *container) bool { return isNative(other.Name) && other.Hook != "" }):
		return AskedHardGrace
	}
	return ""
}

// excuseKnockOn is for a container that the kubelet itself turned to at another
// time, because of what became of an earlier restart.
func (p pair) excuseKnockOn() Excuse {
	if p.c.askedAt != p.stock.askedAt && slices.ContainsFunc(p.with.runs, p.with.isAloneAt) {
		return SiblingCheck
	}
	return ""
}

func (p pair) excuseSlowRestart() Excuse {
	w, c := p.with, p.c
	switch {
	case p.restartDelay() <= 2*300*time.Millisecond: // for its hook, and for its stop
		return SiblingCheck
	case w.outages.touch(c.askedAt, c.diedAt) || w.kubeletRestarts.touch(c.askedAt, c.diedAt):
		return OutageInHold
	case w.meddled():
		return TwoStops
	}
	return p.excuseKnockOn()
}

// keptFor is the time from the last container's exit to the sandbox's stop.
func (w *world) keptFor() time.Duration {
	last := w.killAt
	for _, c := range w.runs {
		last = max(last, plus(c.diedAt, c.ReplyLag))
	}
	switch {
	case last == never:
		return 0
	case w.sandboxStoppedAt == 0:
		return never
	}
	return max(w.sandboxStoppedAt-last, 0)
}

func (w *world) endedAt() time.Duration {
	if w.sandboxStoppedAt == 0 {
		return never
	}
	return w.sandboxStoppedAt
}

// excuseKeeping is for a pod whose calls failed, after which the kubelet waits by itself.
func (w *world) excuseKeeping() Excuse {
	switch {
	case w.clampedAKill(0, w.endedAt()):
		return AskedCeiling
	case w.OldKubelet && w.ceilingAt()-grace.Minimum < w.killAt: // it waits for native sidecars that the ceiling has stopped already
		return AskedCeiling
	case w.crashes.touch(w.killAt, w.endedAt()):
		return CrishimKilled
	case w.outages.touch(w.killAt, w.endedAt()) || w.kubeletRestarts.touch(w.killAt, w.endedAt()):
		return OutageInHold
	case slices.ContainsFunc(w.runs, func(c *container) bool {
		return c.stoppedAlone && c.askedAt <= w.killAt && w.heardDeleteAt <= min(c.termAt, c.diedAt)
	}):
		return TwoStops
	}
	return ""
}
