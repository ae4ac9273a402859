package machine

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/order"
)

// drain holds a deleted pod's SIGTERMs while requests arrive or are under way. Only a
// delete takes a pod out of its Services before it is stopped, so no other stop is held.
func drain(v view, c container) hold {
	deletion := v.Pod.API.Deletion
	switch {
	case !v.drains(c) || !deletion.Forced.IsZero():
		return hold{}
	case v.AwaitsWatch(): // calls wait in the socket while crishim restarts, and so come first
		return hold{kind: forDeletion, until: v.WatchBegan.Add(firstListLimit)}
	case v.Pod.API.Regular == nil:
		return hold{}
	case !v.Pod.Deleted():
		return hold{kind: forDeletion, until: v.firstSign(c).Add(watchLagLimit)}
	}
	if appBegan := !v.machine.pod.appSignalledAt.Before(deletion.Seen) || v.any(v.endsUndrained); appBegan && v.Plan.Follower(c.Name) && !v.any(v.stillServes) {
		return hold{} // the app's drain is over
	}
	if !v.requestsArrive() {
		return hold{kind: forFloor, until: grace.Earliest(v.floorEnd(), v.drainLimit(c))}
	}
	return hold{kind: forTraffic, until: grace.Earliest(v.drainLimit(c), v.chatterEnd())}
}

// keepHeadStart has a drain move the whole pod by one amount. Pods use preStop sleeps to have one container
// outlive another, and a drain would release both at once. So a container that was held for less than
// a sibling waits for that one to exit, for at most the difference.
func keepHeadStart(v view, c container) hold {
	spent := !c.callerDeadline.IsZero() && c.shortestTimeout <= grace.Minimum // its hook has taken the whole grace
	if spent || !v.drains(c) || v.Plan.Native(c.Name) || !v.Pod.API.Deletion.Forced.IsZero() {
		return hold{}
	}
	for other := range v.containers {
		ordered := v.Plan.Before(c.Name, other.Name) || v.Plan.Before(other.Name, c.Name) || v.Plan.Native(other.Name)
		behind := other.overtime.taken(v.Now) - c.overtime.taken(v.Now) - siblingWindow
		if behind > 0 && other.alive() && other.overtime.rule == Drain && !ordered {
			return hold{kind: forExit, on: other.ID, until: v.Now.Add(behind)}
		}
	}
	return hold{}
}

// drains reports whether the drain applies to a container. One that has an exec hook which does more
// than wait has its own way to leave, such as a database's handover, so its pod must ask itself.
func (v view) drains(c container) bool {
	return v.Drain.Enabled && v.Plan.TakesPart(c.Name) && (v.PodAsksDrain || c.ExecHook <= order.OnlyWaits)
}

// endsUndrained reports whether a container is part of the app, and is left to its own hook.
func (v view) endsUndrained(c container) bool {
	return v.Plan.TakesPart(c.Name) && !v.Plan.Sidecar(c.Name) && !v.drains(c)
}

// stillServes reports whether a container is part of the app, drains, and has had no SIGTERM.
func (v view) stillServes(c container) bool {
	return v.isLivingApp(c) && v.drains(c) && c.phase != signalled
}

// requestsArrive is true too while crishim has not begun to look.
func (v view) requestsArrive() bool {
	return v.Traffic.Unseen == "" && v.Traffic.QuietFor < quietTime && !v.chatterIsOver()
}

// chatterEnd is when a drain ends that has only chatter to wait for. That may be a replica's
// heartbeats, which never cease. It is zero while there is more, and where a max is set.
func (v view) chatterEnd() time.Time {
	if v.Drain.Max > 0 || v.Traffic.NoWorkFor < quietTime || v.Traffic.QuietFor >= quietTime {
		return time.Time{}
	}
	return v.Pod.API.Deletion.Seen.Add(longestChatter)
}

func (v view) chatterIsOver() bool {
	end := v.chatterEnd()
	return !end.IsZero() && !v.before(end)
}

// drainAllowance is when a drain ends, whatever arrives. It counts from the
// delete, so the pod's own hook is part of it.
func (v view) drainAllowance(c container) time.Time {
	began := v.Pod.API.Deletion.Seen
	if v.Drain.Max > 0 {
		return began.Add(v.Drain.Max)
	}
	return began.Add(v.expectedDeadline(c).Sub(began) / 2)
}

func (v view) floorEnd() time.Time { return v.Pod.API.Deletion.Seen.Add(v.Drain.Floor) }

// drainLimit is when a container's SIGTERM, or its hook if that is held, goes at the latest: at drainAllowance,
// or sooner so that it has its reserve before any sidecar that waits for it needs its own.
func (v view) drainLimit(c container) time.Time {
	limit, latest := v.drainAllowance(c), v.expectedDeadline(c).Add(-v.reserve(c, hold{kind: forTraffic}))
	makeWay := func(reserve time.Duration) {
		// A sidecar that has no time to wait at all goes ahead, and must not cost the app its drain.
		if at := latest.Add(-reserve); at.After(v.Pod.API.Deletion.Seen.Add(quietTime)) {
			limit = grace.Earliest(limit, at)
		}
	}
	var natives time.Duration // the kubelet stops them one after another
	for sidecar := range v.containers {
		if !sidecar.alive() || !v.Plan.Before(c.Name, sidecar.Name) {
			continue
		}
		if v.Plan.Native(sidecar.Name) {
			natives = grace.Sum(natives, v.Plan.Reserve(sidecar.Name))
			makeWay(natives)
		}
		if v.keepsOrder(sidecar) { // a native one's hook may be held too
			makeWay(v.reserve(sidecar, hold{kind: forExit}))
		}
	}
	return limit
}

// noteDrainCutShort warns when a container gets SIGTERM, or runs a hook
// that may end it, before the drain that its pod asked for is over.
func (s *step) noteDrainCutShort(c container, byHook bool) {
	endsByHook := c.hookActs() && c.preStop.known()
	if !s.Rules.On(Drain) || !s.Pod.Deleted() || byHook != endsByHook || !s.overruledAt(c).IsZero() || s.stranded(c) {
		return
	}
	over, what := s.drainAllowance(c), "it got SIGTERM"
	if byHook {
		what = "its preStop hook ran"
	}
	kind := drain(s.view, c).kind
	if goesOn := kind == forTraffic || (kind == forFloor && s.Drain.Floor > 0 && s.before(s.floorEnd())); !goesOn || !s.before(over) {
		return
	}
	why := "to leave it or a sidecar its reserve; raise the grace, or lower " + pods.Reserve
	if affordable := s.lastAffordable(c); !affordable.IsZero() && !s.before(affordable) {
		why = "since " + s.describeHardLimit(c) + " left no more time to give back; to drain on, give it a reserve in " + pods.Reserve
	}
	s.record(c, journal.Record{Event: journal.Warning, Rule: Drain, Code: journal.DrainCutShort, Reason: what + " before the drain was over, " + why})
}

// noteUnseenTraffic says once why a pod that asks for a drain gets only its floor.
func (s *step) noteUnseenTraffic() {
	if pod := &s.machine.pod; s.Drain.Enabled && s.Pod.Deleted() && s.Traffic.Unseen != "" && !pod.toldUnseen {
		pod.toldUnseen = true
		s.record(container{}, journal.Record{
			Event: journal.Warning, Rule: Drain, Code: journal.TrafficUnseen,
			Reason: "requests cannot be seen, so only the floor applies: " + s.Traffic.Unseen,
		})
	}
}
