package machine

import "time"

// forceDelete ends the grace when the pod is force-deleted. A container still
// gets 2 s after its SIGTERM, as with any deadline that crishim sets.
func forceDelete(v view, _ container) time.Time { return v.Pod.API.Deletion.Forced }
