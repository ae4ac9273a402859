package ending

import (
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
		return later.alive() && v.Plan.Native(later.Name) == native && v.Plan.Before(c.Name, later.Name) && v.seenStopping(c, later)
	}
	for _, call := range v.machine.calls {
		if c.stopFailed && !call.released && waits(v.container(call.container)) {
			return takeover{at: v.Now}
		}
	}
	return takeover{}
}

// earlier yields the running containers that must exit before c is signalled.
func (v view) earlier(c container) func(func(container) bool) {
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
		h := hold{on: other.ID, reason: "waited for " + other.Name}
		switch {
		case v.seenStopping(other, c):
			h.until = v.seenStoppingUntil(other, c)
			return h
		case v.Pod.Deleted() && !other.hasSilentHook():
			return h
		case v.Rules.On(SilentHooks) && v.inSilentHook(other, c):
			return hold{}
		case v.before(c.askedAt.Add(siblingWindow)):
			h.until, h.unsure = c.askedAt.Add(siblingWindow), true
			h.reason = "waited to see whether " + other.Name + " was stopping too"
			return h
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
	case !exec.known() && !grace.Near(exec.began, c.firstSign, siblingWindow):
		return v.Now
	case exec.outcome == underWay:
		return time.Time{}
	default:
		return exec.ended.Add(nextCallLimit)
	}
}
