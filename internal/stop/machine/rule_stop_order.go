package machine

import (
	"iter"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/order"
)

// inOrder is a container's part in its siblings' holds.
type inOrder struct {
	// awaited says that a sibling has waited for this container's stop, which so
	// counts as under way whatever becomes of its call.
	awaited bool
}

// stopOrder holds a sidecar's SIGTERM until the containers before it have exited.
func stopOrder(v view, c container) hold {
	if v.Plan.Native(c.Name) {
		return hold{}
	}
	return v.waitForEarlier(c)
}

// lastLines holds a log shipper a little past the app's exit, so that it reads what the app wrote last.
func lastLines(v view, c container) (h hold) {
	if !order.ShipsLogs(c.Name) || !v.Plan.Follower(c.Name) || v.Plan.Native(c.Name) || !v.machine.pod.sign.Certain() {
		return hold{}
	}
	if c.hookActs() && c.preStop.over() { // it has been told to finish
		return hold{}
	}
	for other := range v.containers {
		read := other.exitedAt().Add(lastLinesTime)
		if !v.Plan.Follower(other.Name) && v.Plan.Before(other.Name, c.Name) && v.before(read) && read.After(h.until) {
			h = hold{kind: forExit, on: other.ID, until: read}
		}
	}
	return h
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
func (v view) earlier(c container) iter.Seq[container] {
	return func(yield func(container) bool) {
		for other := range v.containers {
			if other.alive() && v.Plan.Before(other.Name, c.Name) && !yield(other) {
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
		case v.before(checkEnds) && c.overtime.held.hook == 0: // one check serves for its hook and its stop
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
