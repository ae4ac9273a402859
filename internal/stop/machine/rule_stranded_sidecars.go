package machine

import (
	"slices"
	"time"

	"github.com/crishim/crishim/internal/grace"
)

// inTurn is a native sidecar's place in the kubelet's order.
type inTurn struct {
	// turnAt is when its predecessors were first found gone.
	turnAt time.Time
}

// strandedSidecar stops a deleted pod's native sidecar whose turn has come, if
// the kubelet does not. Some kubelets wait out the grace for a later one that is not running.
func strandedSidecar(v view, c container) takeover {
	expected := v.stopExpectedBy(c)
	if !v.Plan.Native(c.Name) || expected.IsZero() {
		return takeover{}
	}
	if !c.preStop.known() && !c.hasSilentHook() && v.laterNeverStarted(c) {
		expected = v.deletionHeardAt(c).Add(takeoverDelay)
	}
	switch first, waits := v.stoppedBefore(c); {
	case !waits:
		expected = grace.Latest(expected, c.turnAt.Add(nextCallLimit))
		expected = grace.Latest(expected, v.repliesHeardBy(c))
	case first.driver != crishim: // where crishim stops that one, it keeps the order too
		expected = v.lastStopExpectedBy()
	}
	return v.begin(c, grace.Earliest(expected, v.lastStopExpectedBy()))
}

// repliesHeardBy is when the kubelet has acted on the replies to the stops before
// a native sidecar's. It waits for those, and on a busy node they trail the exits by seconds.
func (v view) repliesHeardBy(c container) (at time.Time) {
	for other := range v.containers {
		switch {
		case !v.stopsAfter(c, other):
		case v.stopInFlight(other.ID):
			return v.lastStopExpectedBy()
		default:
			at = grace.Latest(at, other.leftAt.Add(nextCallLimit))
		}
	}
	return at
}

// strandedOrder keeps the order of the sidecars that the rule stops, also with native-order off.
func strandedOrder(v view, c container) hold {
	if c.takenBy != StrandedSidecars {
		return hold{}
	}
	return nativeOrder(v, c)
}

func (v view) laterNatives(c container) []string {
	return v.Pod.API.Native[slices.Index(v.Pod.API.Native, c.Name)+1:]
}

func (v view) laterNeverStarted(c container) bool {
	return slices.ContainsFunc(v.laterNatives(c), func(later string) bool {
		return !v.any(func(other container) bool { return other.Name == later })
	})
}

// stoppedBefore returns a running container that the kubelet stops before a native sidecar.
func (v view) stoppedBefore(c container) (first container, found bool) {
	for other := range v.containers {
		if other.alive() && v.stopsAfter(c, other) {
			return other, true
		}
	}
	return container{}, false
}

// noteTurn remembers when a deleted pod's native sidecar was first found to have none before it.
func (s *step) noteTurn(c container) {
	if !s.Plan.Native(c.Name) || !c.alive() || s.deletionDeadline().IsZero() {
		return
	}
	if _, waits := s.stoppedBefore(c); !waits {
		s.change(c.ID).turnAt = grace.Earliest(c.turnAt, s.Now)
	}
}
