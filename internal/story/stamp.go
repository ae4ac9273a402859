package story

import "time"

// Stamp tells the accounts of a pod apart. A pod can be told of many times: after each
// death while it runs on, when it is over, and again for each further sandbox.
type Stamp struct {
	// Pod is NAMESPACE/NAME/UID.
	Pod         string
	End, OverAt time.Time
}

// Stamp returns the ending's.
func (e Ending) Stamp() Stamp { return Stamp{e.Name() + "/" + e.UID, e.End, e.OverAt} }

// Covers reports whether s has all that an earlier account had, and so takes its place.
func (s Stamp) Covers(earlier Stamp) bool {
	switch {
	case s.Pod != earlier.Pod:
		return false
	case !earlier.OverAt.IsZero():
		return s.OverAt.Equal(earlier.OverAt)
	}
	return !earlier.End.After(s.End) || !earlier.End.After(s.OverAt)
}
