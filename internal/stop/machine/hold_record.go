package machine

import (
	"fmt"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
)

// awaits puts into words what a hold waited for.
func (v view) awaits(h hold) string {
	name := v.container(h.on).Name
	return map[holdKind]string{
		forExit: "waited for " + name, forSibling: "waited to see whether " + name + " was stopping too",
		forOwnHook: "waited for its preStop hook", forContainers: "waited for the containers to stop gracefully",
		forDeletion: "waited to see whether the pod was deleted", forTraffic: "waited for requests to cease",
		forAnswers: "waited for its last answers to be sent",
		forProxy:   "waited for the proxy to be told to send its clients away",
		forFloor:   "waited for the drain's floor", forTurn: "waited for " + name + ", which was in overtime",
	}[h.kind]
}

// describeHold puts on record why a hold that began at a time has ended now.
func (v view) describeHold(h hold, c container, began time.Time, r *journal.Record) {
	awaited := v.container(h.on)
	r.HeldSeconds, r.WaitedFor, r.Reason = journal.Seconds(v.Now.Sub(began)), awaited.Name, v.awaits(h)
	r.Code = map[holdKind]journal.Code{
		forExit: journal.AwaitedExit, forSibling: journal.SiblingCheck, forOwnHook: journal.AwaitedHook, forContainers: journal.AwaitedContainers,
		forAnswers:  journal.AwaitedAnswers,
		forProxy:    journal.AwaitedProxyDrain,
		forDeletion: journal.DeletionCheck, forTraffic: journal.TrafficCeased, forFloor: journal.DrainFloor, forTurn: journal.AwaitedExit,
	}[h.kind]
	overruledAt, affordable := v.overruledAt(c), v.lastAffordable(c)
	outlasted := (h.kind == forExit || h.kind == forTurn) && awaited.alive()
	unaffordable := !affordable.IsZero() && !v.before(affordable)
	switch {
	case !c.alive() && (h.kind == forTraffic || h.kind == forFloor || outlasted):
		r.Code, r.Reason = journal.ExitedMeanwhile, r.Reason+", until it had itself exited"
	case (h.kind == forTraffic || h.kind == forFloor || outlasted) && h.isLong() && v.stranded(c):
		r.Code, r.Reason = journal.AppStoppedListening, r.Reason+", until its clients' requests found the app's port closed"
	case h.kind == forTurn && outlasted:
		r.Code, r.Reason = journal.ReserveReached, r.Reason+", until only its own time was left"
	case h.kind == forFloor && v.before(v.floorEnd()):
		r.Code, r.Reason = journal.DrainFloorCut, r.Reason+", until its time was up"
	case h.kind != forTraffic && !outlasted:
	case !v.Rules.On(h.rule) || (!overruledAt.IsZero() && !v.before(overruledAt)):
		r.Code, r.Reason = journal.Overruled, r.Reason+", until that was overruled"
	case h.kind == forTraffic && !v.Pod.API.Deletion.Forced.IsZero():
		r.Code, r.Reason = journal.Overruled, r.Reason+", until the pod was force-deleted"
	case h.kind == forTraffic && v.Traffic.Unseen != "":
		r.Code, r.Reason = journal.DrainFloor, "waited to see its requests, which cannot be seen"
	case unaffordable && (outlasted || v.requestsArrive()):
		r.Code, r.Reason = journal.HardLimit, r.Reason+", for as long as "+v.describeHardLimit(c)+" left time to give back"
	case h.kind == forTraffic:
		if v.requestsArrive() {
			r.Code, r.Reason = journal.DrainLimit, r.Reason+", until its time was up"
		} else if v.chatterIsOver() {
			r.Code, r.Reason = journal.DrainChatter, r.Reason+", until only connections from before the delete had been in use for "+longestChatter.String()
		}
	case v.expectedDeadline(c).IsZero():
		r.Code, r.Reason = journal.SiblingCheck, r.Reason+", but no call showed how much time there was"
	case !v.before(v.holdLimit(c, h)):
		r.Code, r.Reason = journal.ReserveReached, fmt.Sprintf("%s, until no more than its own reserve of %v was left", r.Reason, v.reserve(c, h).Round(time.Second))
	case h.keepsHeadStart():
		r.Code, r.Reason = journal.SleepKept, r.Reason+", until the drain had held both for equally long"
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
	waits, drains := hold{kind: forTraffic}, v.drains(c)
	if r.After != nil {
		waits.kind, r.OrderAsked = forExit, v.Plan.Asked(c.Name)
		r.ReserveSeconds = journal.Seconds(v.reserve(c, waits))
	}
	inOrder := r.After != nil && (!v.Plan.Native(c.Name) || v.Plan.Named(c.Name))
	if r.HoldsHook = c.hookActs() && (inOrder || (drains && r.After == nil)); !r.HoldsHook {
		return
	}
	c.preStop.outcome = owed
	r.StopReserveSeconds, r.ReserveSeconds = r.ReserveSeconds, journal.Seconds(v.reserve(c, waits))

}

// noteUnaffordableHold says so when a container is not held at all, because its time could not be given back.
func (s *step) noteUnaffordableHold(c container) {
	h := s.without(Overtime).firstHold(c)
	if c.overtime.rule != "" || h.kind != forExit {
		return
	}
	s.record(c, journal.Record{
		Event: journal.Warning, Rule: h.rule, Code: journal.HardLimit, LimitedBy: s.cutFromNow(c).rule, WaitedFor: s.container(h.on).Name,
		Reason: "it was not held, since " + s.describeHardLimit(c) + " leaves no time to give back; to hold it all the same, give it a reserve in " + pods.Reserve,
	})
}

func (v view) describeHardLimit(c container) string {
	c.firstSign = v.firstSign(c)
	return map[string]string{
		ClampGrace: "grace.max", ShortenedGrace: "the shortened grace", ForceDelete: "the force delete", "": "the deadline of the call",
	}[v.hardLimit(c, v.expectedOffer(c).Add(grace.Minimum)).rule]
}
