package ending

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
)

// drain holds a deleted pod's SIGTERMs while requests still arrive. Only a
// delete takes a pod out of its Services before it is stopped, so no other stop is held.
func drain(v view, c container) hold {
	deletion := v.Pod.API.Deletion
	switch {
	case !v.Drain.Enabled || v.Pod.API.Regular == nil || !v.Plan.TakesPart(c.Name) || !deletion.Forced.IsZero():
		return hold{}
	case !v.Pod.Deleted():
		return hold{kind: forDeletion, until: v.firstSign(c).Add(watchLagLimit)}
	}
	if v.Plan.Follower(c.Name) && !v.machine.pod.appSignalledAt.Before(deletion.Seen) {
		return hold{} // the app's drain is over
	}
	limit, floor := v.drainLimit(c), deletion.Seen.Add(v.Drain.Floor)
	if !v.requestsArrive() {
		return hold{kind: forFloor, until: grace.Earliest(floor, limit)}
	}
	if quietSince := v.Traffic.QuietSince; !quietSince.IsZero() {
		limit = grace.Earliest(limit, quietSince.Add(quietTime))
	}
	return hold{kind: forTraffic, until: limit}
}

// requestsArrive is true too while crishim has not begun to look.
func (v view) requestsArrive() bool {
	return v.Traffic.Unseen == "" && (v.Traffic.QuietSince.IsZero() || v.before(v.Traffic.QuietSince.Add(quietTime)))
}

// drainLimit is when a drain ends, whatever arrives. It counts from the delete,
// so the pod's own hook is part of it. It also leaves the container its
// reserve before any sidecar that waits for it has to go.
func (v view) drainLimit(c container) time.Time {
	began, deadline := v.Pod.API.Deletion.Seen, v.expectedDeadline(c)
	limit := began.Add(deadline.Sub(began) / 2)
	if v.Drain.Max > 0 {
		limit = began.Add(v.Drain.Max)
	}
	for sidecar := range v.containers {
		if !sidecar.alive() || v.Plan.Native(sidecar.Name) || !v.Plan.Before(c.Name, sidecar.Name) || !v.keepsOrder(sidecar) {
			continue
		}
		// One that has no time to wait at all goes ahead, and must not cost the app its drain.
		if makesWay := deadline.Add(-add(v.reserve(sidecar, hold{kind: forExit}), v.reserve(c, hold{kind: forTraffic}))); makesWay.After(began.Add(quietTime)) {
			limit = grace.Earliest(limit, makesWay)
		}
	}
	return limit
}

// noteUnseenTraffic says once why a pod that asks for a drain gets only its floor.
func (s *step) noteUnseenTraffic() {
	if pod := &s.machine.pod; s.Drain.Enabled && s.Traffic.Unseen != "" && !pod.toldUnseen {
		pod.toldUnseen = true
		s.record(container{}, journal.Record{
			Event: journal.Warning, Rule: Drain, Code: journal.TrafficUnseen,
			Reason: "requests cannot be seen, so only the floor applies: " + s.Traffic.Unseen,
		})
	}
}
