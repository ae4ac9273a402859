package machine

import "time"

// shortenedGrace is the deadline of a second delete with less grace, for which
// the kubelet makes no call.
func shortenedGrace(v view, _ container) time.Time {
	if !v.Pod.API.Deletion.Shortened {
		return time.Time{}
	}
	return v.deletionDeadline()
}
