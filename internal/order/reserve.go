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
	// Denied is the most that it was given after a hold, and was cut short all the same.
	Denied time.Duration
	// Recovered says that it has ended unharmed since then, so that may have been a hang.
	Recovered bool
	// Relapsed says that it was cut short again after that, so it was no hang.
	Relapsed bool
	// Outlasted counts the latest holds in a row that ran out with the app still
	// running. An app that waits for its sidecar to go looks like that.
	Outlasted int
	// Followed is set in one ending's lesson if the hold ended with the app's exit.
	Followed bool
}

// MostOutlasted is how many such holds there are before a sidecar is no longer held.
const MostOutlasted = 2

// With adds one more ending.
func (e Experience) With(latest Experience) Experience {
	if e.Outlasted += latest.Outlasted; latest.Followed {
		e.Outlasted = 0
	}
	e.Relapsed = e.Relapsed || (e.Recovered && latest.Denied > 0)
	e.Recovered = e.Denied > 0 && latest.Denied == 0 && !e.Relapsed
	e.Needed, e.Denied = max(e.Needed, latest.Needed), max(e.Denied, latest.Denied)
	return e
}

// reserve is Forever for a container that a hold has cut short, until it has
// been seen to take longer than it had then.
func (e Experience) reserve() time.Duration {
	switch {
	case e.Denied > e.Needed, e.Outlasted >= MostOutlasted:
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
	return max(reserve, p.Experience(name).reserve(), grace.Minimum)
}

// DrainReserve is Reserve for a drain. A reserve that is too long loses the requests
// that the pod asked to keep, so the lessons that are only precautions do not count.
func (p Plan) DrainReserve(name string) time.Duration {
	e := p.Experience(name)
	e.Outlasted = 0 // an app that waits for its sidecar does so only after its SIGTERM
	if e.Recovered {
		e.Denied = 0
	}
	return max(p.Untaught().Reserve(name), e.reserve())
}

// Untaught returns the plan of a node that has learned nothing.
func (p Plan) Untaught() Plan {
	p.pod.Experience = nil
	return p
}

// Experience is zero for a container whose pod has set its reserve.
func (p Plan) Experience(name string) Experience {
	if _, set := p.pod.OwnReserves[name]; set || p.pod.Experience == nil {
		return Experience{}
	}
	return p.pod.Experience(name)
}
