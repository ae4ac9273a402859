package order

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
)

const (
	// DefaultReserve is for a sidecar of which nothing is known.
	DefaultReserve = 15 * time.Second
	// margin covers the time that the runtime takes to deliver SIGTERM on a busy node.
	margin = 2 * time.Second
)

// Reserve is how long before the end of its grace a container that waits for others gets SIGTERM at the latest.
func (p Plan) Reserve(name string) time.Duration {
	if p.Asked(name) && !p.SetsReserve(name) {
		return max(p.pod.ConfiguredReserves[name], grace.Minimum)
	}
	return p.Need(name)
}

// SetsReserve reports whether the pod itself says how long a container needs.
func (p Plan) SetsReserve(name string) bool {
	_, set := p.pod.OwnReserves[name]
	return set
}

// OwnReserves are those that the pod itself sets. The caller must not change them.
func (p Plan) OwnReserves() map[string]time.Duration { return p.pod.OwnReserves }

// Need is the time to leave a container when nobody has asked for less.
func (p Plan) Need(name string) time.Duration {
	for _, reserves := range []map[string]time.Duration{p.pod.OwnReserves, p.pod.ConfiguredReserves} {
		if reserve, set := reserves[name]; set {
			return max(reserve, grace.Minimum)
		}
	}
	for _, needs := range []map[string]time.Duration{p.pod.Traits.Needs, knownNeeds} {
		if need, known := needs[name]; known {
			return grace.Sum(need, margin)
		}
	}
	return DefaultReserve
}
