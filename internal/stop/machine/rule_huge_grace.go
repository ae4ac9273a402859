package machine

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
)

// hugeGrace gives a container its time when its grace is too long for the
// kubelet, whose StopContainer then expires before it is sent.
func hugeGrace(v view, c container) time.Time {
	if c.takenBy != HugeGrace && (!v.graceOverflows(c) || c.driver == crishim || !c.callerDeadline.IsZero()) {
		return time.Time{}
	}
	if end := v.runsOut(c); !end.IsZero() {
		return end
	}
	return v.Now.Add(grace.Duration(grace.MaxSeconds))
}

func (v view) graceOverflows(c container) bool {
	if v.Pod.Deleted() {
		return v.Pod.API.Deletion.Grace == grace.MaxSeconds
	}
	return c.Grace > grace.MaxSeconds
}
