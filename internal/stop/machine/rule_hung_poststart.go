package machine

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
)

// hungPostStart stops a deleted pod while the kubelet waits for a postStart
// hook, and so can do nothing else for it. A hook that is only slow is left to finish.
func hungPostStart(v view, c container) takeover {
	began := v.postStartBegan()
	if v.deletionDeadline().IsZero() || began.IsZero() {
		return takeover{}
	}
	hungAt := began.Add(min(longestPostStart, grace.Duration(v.Pod.API.Deletion.Grace)/3))
	return v.begin(c, grace.Latest(hungAt, v.deletionHeardAt(c).Add(takeoverDelay)))
}

// postStartBegan is zero unless a postStart hook runs.
func (v view) postStartBegan() (began time.Time) {
	for c := range v.containers {
		if c.Running() && c.postStart.outcome == underWay {
			began = grace.Earliest(began, c.postStart.began)
		}
	}
	return began
}

func (v view) inPostStart() bool { return !v.postStartBegan().IsZero() }
