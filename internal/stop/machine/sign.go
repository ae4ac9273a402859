package machine

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
)

// podProgress is the ending of the pod as a whole.
type podProgress struct {
	sign pods.Sign
	// together says that callers have stopped two containers at once.
	together bool
	// since is when there was first any sign.
	since time.Time
	// active says that a stop or a hook is under way, and activeAt is when one last was.
	active   bool
	activeAt time.Time
	// lastDeadline is the latest that a caller has given.
	lastDeadline   time.Time
	appSignalledAt time.Time
	// toldUnseen says that the log has why the pod's traffic cannot be seen.
	toldUnseen bool
	// owesOvertime says that a container has been held while the rule overtime was on.
	owesOvertime bool
}

// noteSign decides whether the pod is ending. Nothing else in crishim does.
func (s *step) noteSign() {
	pod, active := &s.machine.pod, s.anyStopUnderWay()
	if active || pod.active {
		pod.activeAt = s.Now
	}
	pod.active = active
	for _, call := range s.machine.calls {
		pod.lastDeadline = grace.Latest(pod.lastDeadline, call.deadline)
	}

	sign, until := s.sign()
	if s.due(until) || sign == pods.NoSign {
		*pod, s.Sign = podProgress{}, pods.NoSign
		return
	}
	if sign.Certain() && !pod.sign.Certain() && s.Pod.Running() {
		s.record(container{}, journal.Record{Event: journal.Ending, Code: journal.Code(sign)})
	}
	if pod.since.IsZero() || (sign == pods.StoppedTogether && pod.sign != sign) {
		pod.since = s.Now
	}
	pod.sign, s.Sign, pod.together = sign, sign, pod.together || s.stoppedTogether()
	s.noteUnseenTraffic()
}

// sign returns the strongest that there is, and when it runs out if nothing more happens.
func (v view) sign() (sign pods.Sign, until time.Time) {
	pod := v.machine.pod
	lingers := func(d time.Duration) time.Time {
		if pod.active {
			return time.Time{}
		}
		return grace.Latest(grace.Latest(pod.activeAt.Add(d), v.silentHooksOver()), v.Now)
	}
	switch {
	case v.Pod.Stopped || v.Pod.Sandbox == "":
		return pods.NoSign, until
	case v.Pod.Deleted() && v.Pod.Running():
		return pods.Deleted, until
	case v.Pod.Deleted():
		return pods.Deleted, lingers(retryLimit)
	case v.stoppedTogether(), pod.sign == pods.StoppedTogether && !v.startedSince(pod.since):
		return pods.StoppedTogether, lingers(retryLimit)
	case v.completed() && v.Pod.Running():
		return pods.Completed, until
	case len(v.calls(stopSandbox, "")) > 0, pod.sign == pods.SandboxStopping && pod.active:
		return pods.SandboxStopping, until
	case pod.active, pod.sign != pods.NoSign && !v.startedSince(pod.activeAt):
		return pods.LoneStop, lingers(0)
	}
	return pods.NoSign, until
}

// stoppedTogether reports whether callers are stopping two containers at once.
// The kubelet does that only when the pod ends: it restarts containers one after another.
func (v view) stoppedTogether() bool {
	var first string
	for _, call := range v.machine.calls {
		// A hook's reply may come after its container's restart has gone on to the next.
		if (call.method == stopContainer && !call.idle) || (call.method == execSync && v.container(call.container).alive()) {
			if first != "" && first != call.container {
				return true
			}
			first = call.container
		}
	}
	return false
}

// startedSince reports whether the kubelet has shown that the pod lives on.
func (v view) startedSince(t time.Time) bool {
	return v.any(func(c container) bool { return !c.Started.IsZero() && !c.Started.Before(t) })
}

// silentHooksOver is by when the sleep and HTTP hooks would be over, if they began with the first sign.
func (v view) silentHooksOver() (over time.Time) {
	pod := v.machine.pod
	for c := range v.containers {
		ends := pod.lastDeadline
		if c.hasSleepHook() {
			ends = grace.Earliest(ends, c.sleepEnd(pod.since))
		}
		if c.alive() && c.hasSilentHook() && c.callerDeadline.IsZero() {
			over = grace.Latest(over, ends.Add(rounding))
		}
	}
	return over
}

func (v view) anyStopUnderWay() bool {
	return len(v.machine.calls) > 0 || v.any(func(c container) bool { return c.alive() && (c.driver != nobody || c.inHook()) })
}
