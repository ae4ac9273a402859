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
	// Forever is a reserve longer than any grace that is meant to run out. Two of them can be added.
	Forever = 100 * 365 * 24 * time.Hour
)

// Experience is what one workload's container has shown on this node.
type Experience struct {
	// Needed is the longest that it has taken to stop.
	Needed time.Duration
	// Denied is the most that it was given after a hold, and was killed all the same.
	Denied time.Duration
}

// With adds one more ending.
func (e Experience) With(other Experience) Experience {
	return Experience{max(e.Needed, other.Needed), max(e.Denied, other.Denied)}
}

// reserve is Forever for a container that a hold has got killed, until it has
// been seen to take longer than it had then.
func (e Experience) reserve() time.Duration {
	switch {
	case e.Denied > e.Needed:
		return Forever
	case e.Needed == 0:
		return 0
	}
	return min(e.Needed, Forever)/4*5 + margin
}

// Reserve is how long before its deadline a container that waits for others gets SIGTERM at the latest.
func (p Plan) Reserve(name string) time.Duration {
	if reserve, set := p.pod.OwnReserves[name]; set {
		return max(reserve, grace.Minimum)
	}
	if p.Asked(name) {
		return max(p.pod.ConfiguredReserves[name], grace.Minimum)
	}
	return p.Need(name)
}

// Need is the time to leave a container when nobody has asked for less.
func (p Plan) Need(name string) time.Duration {
	if reserve, set := p.pod.OwnReserves[name]; set {
		return max(reserve, grace.Minimum)
	}
	reserve, set := p.pod.ConfiguredReserves[name]
	for _, needs := range []map[string]time.Duration{p.pod.Traits.Needs, knownNeeds} {
		if need, known := needs[name]; known && !set {
			reserve, set = need+margin, true
		}
	}
	if !set {
		reserve = DefaultReserve
	}
	return max(reserve, p.Learned(name), grace.Minimum)
}

// Learned is the reserve that experience calls for, and 0 where there is none
// or the pod has set its own.
func (p Plan) Learned(name string) time.Duration {
	if _, set := p.pod.OwnReserves[name]; set || p.pod.Experience == nil {
		return 0
	}
	return p.pod.Experience(name).reserve()
}
