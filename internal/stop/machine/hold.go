package machine

import (
	"fmt"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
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
	forFloor               // the least time that a drain takes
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
	return v.firstHold(c)
}

// holdOnHook returns why a preStop hook may not run yet. One that may end its
// container is as good as SIGTERM, and waits as that would.
func (v view) holdOnHook(c container) hold {
	if !c.ExecHook.Acts || !c.alive() || c.phase == signalled {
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
		if h.kind == noHold {
			continue
		}
		if h.rule, h.until = row.rule, grace.Earliest(h.until, v.holdLimit(c, h)); v.before(h.until) {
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
	if h.on == "" {
		return h
	}
	awaited := s.container(h.on)
	if !awaited.callerDeadline.IsZero() && s.seenStopping(awaited, c) {
		s.change(h.on).awaited = true
	}
	if s.expiry(awaited).IsZero() && !slices.Contains(s.Awaited, h.on) {
		s.Awaited = append(s.Awaited, h.on)
	}
	return h
}

// awaits puts into words what a hold waited for.
func (v view) awaits(h hold) string {
	name := v.container(h.on).Name
	return map[holdKind]string{
		forExit: "waited for " + name, forSibling: "waited to see whether " + name + " was stopping too",
		forOwnHook: "waited for its preStop hook", forContainers: "waited for the containers to stop gracefully",
		forDeletion: "waited to see whether the pod was deleted", forTraffic: "waited for requests to cease",
		forFloor: "waited for the drain's floor",
	}[h.kind]
}

// describeHold puts on record why a hold that began at a time has ended now.
func (v view) describeHold(h hold, c container, began time.Time, r *journal.Record) {
	awaited := v.container(h.on)
	r.HeldSeconds, r.WaitedFor, r.Reason = journal.Seconds(v.Now.Sub(began)), awaited.Name, v.awaits(h)
	r.Code = map[holdKind]journal.Code{
		forExit: journal.AwaitedExit, forSibling: journal.SiblingCheck, forOwnHook: journal.AwaitedHook, forContainers: journal.AwaitedContainers,
		forDeletion: journal.DeletionCheck, forTraffic: journal.TrafficCeased, forFloor: journal.DrainFloor,
	}[h.kind]
	overruledAt := v.overruledAt(c)
	switch {
	case !c.alive() && (h.kind == forTraffic || h.kind == forFloor || (h.kind == forExit && awaited.alive())):
		r.Code, r.Reason = journal.ExitedMeanwhile, r.Reason+", until it had itself exited"
	case h.kind == forFloor && v.before(v.floorEnd()):
		r.Code, r.Reason = journal.DrainFloorCut, r.Reason+", until its time was up"
	case h.kind != forTraffic && (h.kind != forExit || !awaited.alive()):
	case !v.Rules.On(h.rule) || (!overruledAt.IsZero() && !v.before(overruledAt)):
		r.Code, r.Reason = journal.Overruled, r.Reason+", until that was overruled"
	case h.kind == forTraffic && !v.Pod.API.Deletion.Forced.IsZero():
		r.Code, r.Reason = journal.Overruled, r.Reason+", until the pod was force-deleted"
	case h.kind == forTraffic && v.Traffic.Unseen != "":
		r.Code, r.Reason = journal.DrainFloor, "waited to see its requests, which cannot be seen"
	case h.kind == forTraffic:
		if v.requestsArrive() {
			r.Code, r.Reason = journal.DrainLimit, r.Reason+", until its time was up"
		}
	case v.expectedDeadline(c).IsZero():
		r.Code, r.Reason = journal.SiblingCheck, r.Reason+", but no call showed how much time there was"
	case !v.before(v.holdLimit(c, h)):
		r.Code, r.Reason = journal.ReserveReached, fmt.Sprintf("%s, until no more than its own reserve of %v was left", r.Reason, v.reserve(c, h).Round(time.Second))
	case h.rule == Drain && !v.willNotHear(awaited):
		r.Code, r.Reason = journal.SleepKept, r.Reason+", for the time by which its preStop sleep is longer, or until the drain's time was up"
	case v.willNotHear(awaited):
		r.Code, r.Reason = journal.AwaitedInVain, r.Reason+", until it turned out not to hear its signal"
	default:
		r.Code, r.Reason = journal.AwaitedInVain, r.Reason+", until it turned out not to be stopping"
	}
}

// describeOrder puts on a stop's record what the container waits for where order, or a drain, is enforced.
func (v view) describeOrder(c container, r *journal.Record) {
	for other := range v.containers {
		if v.Plan.Before(other.Name, c.Name) && !slices.Contains(r.After, other.Name) {
			r.After = append(r.After, other.Name)
		}
	}
	slices.Sort(r.After)
	waits, drains := hold{kind: forTraffic}, v.Drain.Enabled && v.Plan.TakesPart(c.Name)
	if r.After != nil {
		waits.kind, r.OrderAsked = forExit, v.Plan.Asked(c.Name)
		r.ReserveSeconds = journal.Seconds(v.reserve(c, waits))
	}
	inOrder := r.After != nil && (!v.Plan.Native(c.Name) || v.Plan.Named(c.Name))
	if r.HoldsHook = c.ExecHook.Acts && (inOrder || (drains && r.After == nil)); !r.HoldsHook {
		return
	}
	c.preStop.outcome = owed
	r.StopReserveSeconds, r.ReserveSeconds = r.ReserveSeconds, journal.Seconds(v.reserve(c, waits))
	if drains {
		r.LeadSeconds = journal.Seconds(c.ExecHook.Lead)
	}
}
