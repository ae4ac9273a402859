package api

import "time"

// Stamp tells the accounts of a pod apart. A pod can be told of many times: after each
// death while it runs on, when it is over, and again for each further sandbox.
type Stamp struct {
	// Pod is NAMESPACE/NAME/UID.
	Pod         string
	End, OverAt time.Time
	// Weight grows with the evidence. It falls when the start of the pod's record is rotated away.
	Weight int
	// Node is empty for an account that was read straight from a call log.
	Node string
}

// Stamp returns the ending's. Of two accounts of the same records, the one that is stuck is the later.
func (e Ending) Stamp() Stamp {
	stamp := Stamp{e.Name() + "/" + e.UID, e.End, e.OverAt, 2 * e.Records, e.Node}
	if e.Stuck != nil {
		stamp.Weight++
	}
	return stamp
}

// Covers reports whether s is of the same ending as another account, and at least as full. No node can correct what another has said.
func (s Stamp) Covers(other Stamp) bool {
	switch {
	case s.Pod != other.Pod, s.Node != other.Node && s.Node != "" && other.Node != "":
		return false
	case !other.OverAt.IsZero():
		return s.OverAt.Equal(other.OverAt) && s.Weight >= other.Weight
	case s.OverAt.IsZero() && s.End.Equal(other.End):
		return s.Weight >= other.Weight
	}
	return !other.End.After(s.End) || !other.End.After(s.OverAt)
}
