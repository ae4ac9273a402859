package machine

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
)

// sandboxGuard gives a container the rest of its grace. The kubelet sends
// StopPodSandbox at once when a StopContainer fails, for whatever reason. Where
// no deadline is known, as for crictl stopp, there is nothing to guard.
func sandboxGuard(v view, c container) time.Time {
	switch end := v.runsOut(c); {
	case !end.IsZero():
		return end
	case c.preStop.known() && !v.Pod.Deleted(): // its stop was lost
		return c.preStop.askedAt.Add(grace.Duration(c.Grace))
	}
	return v.deletionDeadline()
}

// resumeAfterRestart goes on with a stop that ended with an earlier crishim.
func resumeAfterRestart(v view, c container) takeover {
	if c.driver != earlierProcess {
		return takeover{}
	}
	return takeover{at: v.Now}
}
