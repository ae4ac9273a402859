package machine

import (
	"slices"
	"time"

	"github.com/crishim/crishim/internal/grace"
)

// holdKind is what a hold waits for.
type holdKind int

const (
	noHold        holdKind = iota
	forExit                // of the container named in on
	forSibling             // to see whether that container is stopping at all
	forOwnHook             // the container's own preStop hook
	forContainers          // StopPodSandbox waits for all of them
	forDeletion            // to see whether the watch shows a delete
	forTraffic             // requests to cease
	forProxy               // to be told to send its clients away
	forAnswers             // that a proxy is still sending
	forFloor               // the least time that a drain takes
	forTurn                // a native sidecar's, behind the container named in on, which is in overtime
)

// hold is why a SIGTERM, a hook or a StopPodSandbox waits.
type hold struct {
	rule string
	kind holdKind
	// until is when it ends at the latest. A rule may leave it zero: no hold
	// outlasts the start of the container's reserve.
	until time.Time
	// on is a container's ID.
	on string
}

// isCheck reports whether it is only a short look at whether there is anything to wait for, or a wait as short.
func (h hold) isCheck() bool {
	return h.kind == forSibling || h.kind == forDeletion || h.kind == forProxy
}

func (h hold) keepsHeadStart() bool { return h.rule == Drain && h.kind == forExit }

// waitingSince is when the call came that now waits: the hook's, or else the stop's.
func (c container) waitingSince() time.Time {
	if c.preStop.outcome == owed {
		return c.preStop.askedAt
	}
	return c.askedAt
}

// holdOnSigterm returns why a container that is to stop may not be signalled yet. It is zero if it may.
func (v view) holdOnSigterm(c container) hold {
	if c.phase == signalled {
		return hold{}
	}
	if h := v.waitForOwnHook(c); v.before(h.until) {
		return h
	}
	late := v.waitInOvertime(c)
	if h := v.firstHold(c); !v.before(late.until) || (h.kind != noHold && late.kind != forOwnHook) {
		return h
	}
	return late
}

// holdOnHook returns why a preStop hook may not run yet. One that may end its
// container is as good as SIGTERM, and waits as that would.
func (v view) holdOnHook(c container) hold {
	if !c.hookActs() || !c.alive() || c.phase == signalled {
		return hold{}
	}
	c.preStop.outcome = owed // also if it was cut off
	return v.firstHold(c)
}

func (v view) firstHold(c container) hold {
	for _, row := range holds {
		if !v.Rules.On(row.rule) {
			continue
		}
		h := row.ask(v, c)
		if h.kind == noHold || (h.isLong() && v.stranded(c)) {
			continue
		}
		h.rule = row.rule
		if h.until = grace.Earliest(h.until, v.holdLimit(c, h)); v.before(h.until) {
			return h
		}
	}
	return hold{}
}

// keepHolding notes a hold on a container's calls of one method, and asks to hear of what may end it.
func (s *step) keepHolding(c container, h hold, method string) hold {
	s.due(h.until)
	s.due(s.reserveGrowsAt(c))
	for _, last := range []hold{c.hold, c.preStop.hold} {
		if last.rule == SilentHooks && last.on == h.on {
			h.rule = SilentHooks // without which it would not have got this far
		}
	}
	for _, call := range s.calls(method, c.ID) {
		call.hold = h
	}
	s.countHold(c, h, method == execSync)
	s.mindClients(c, h, method)
	awaited := s.container(h.on)
	if !awaited.alive() {
		return h
	}
	if !awaited.callerDeadline.IsZero() && s.seenStopping(awaited, c) {
		s.change(h.on).awaited = true
	}
	if s.expiry(awaited).IsZero() && !slices.Contains(s.Awaited, h.on) {
		s.Awaited = append(s.Awaited, h.on)
	}
	return h
}
