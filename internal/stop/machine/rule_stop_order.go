package machine

import (
	"iter"
	"time"

	"github.com/crishim/crishim/internal/grace"
)

// stopOrder holds a sidecar's SIGTERM until the containers before it have exited.
func stopOrder(v view, c container) hold {
	if v.Plan.Native(c.Name) {
		return hold{}
	}
	return v.waitForEarlier(c)
}

// repeatForSidecar repeats a stop that failed while a sidecar's is held for it.
// The kubelet would not, until the held call has returned.
func repeatForSidecar(v view, c container) takeover { return v.repeatFor(c, false) }

func (v view) repeatFor(c container, native bool) takeover {
	waits := func(later container) bool {
		sameEnding := v.machine.pod.sign.Certain() || c.awaited || grace.Near(c.askedAt, grace.Earliest(later.askedAt, later.preStop.askedAt), siblingWindow)
		return sameEnding && later.alive() && v.Plan.Native(later.Name) == native && v.Plan.Before(c.Name, later.Name) && v.seenStopping(c, later)
	}
	for _, call := range v.machine.calls {
		if c.stopFailed && call.method != stopSandbox && !call.released && waits(v.container(call.container)) {
			return takeover{at: v.Now}
		}
	}
	return takeover{}
}

// earlier yields the running containers that must exit before c is signalled.
// One that cannot hear its signal will run to its deadline, so it is waited
// for only where the pod has asked for the order.
func (v view) earlier(c container) iter.Seq[container] {
	return func(yield func(container) bool) {
		for other := range v.containers {
			inVain := !v.Plan.Asked(c.Name) && v.willNotHear(other)
			if other.alive() && v.Plan.Before(other.Name, c.Name) && !inVain && !yield(other) {
				return
			}
		}
	}
}

// waitForEarlier waits for the first earlier container that is stopping, or may be about to.
func (v view) waitForEarlier(c container) hold {
	for other := range v.earlier(c) {
		switch checkEnds := c.waitingSince().Add(siblingWindow); {
		case v.seenStopping(other, c):
			return hold{kind: forExit, on: other.ID, until: v.seenStoppingUntil(other, c)}
		case v.Pod.Deleted() && !other.hasSilentHook():
			return hold{kind: forExit, on: other.ID}
		case v.Rules.On(SilentHooks) && v.inSilentHook(other, c):
			return hold{}
		case v.before(checkEnds):
			return hold{kind: forSibling, on: other.ID, until: checkEnds}
		}
	}
	return hold{}
}

// seenStopping reports whether CRI shows other to be ending along with c. Short
// of a deletion that is all there is to go by: other may be a native sidecar,
// whose stop the kubelet withholds until c is gone.
func (v view) seenStopping(other, c container) bool {
	until := v.seenStoppingUntil(other, c)
	return until.IsZero() || v.before(until)
}

// seenStoppingUntil is zero while nothing but an event can change seenStopping.
func (v view) seenStoppingUntil(other, c container) time.Time {
	if other.driven() || other.awaited || grace.Near(other.callerDeadline, c.callerDeadline, rounding) {
		return time.Time{}
	}
	switch exec := other.preStop; {
	case !exec.known() && !grace.Near(exec.askedAt, v.firstSign(c), siblingWindow):
		return v.Now
	case exec.outcome == owed, exec.outcome == underWay:
		return time.Time{}
	default:
		return exec.ended.Add(nextCallLimit)
	}
}
