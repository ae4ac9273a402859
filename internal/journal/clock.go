package journal

import (
	"sync"
	"time"
)

// leastStep is well above what a pause between reading the two clocks can look like.
const leastStep = 500 * time.Millisecond

// Clock notices when the wall clock is set, by comparing it with the monotonic
// one. The zero value is ready, and it is safe for concurrent use.
type Clock struct {
	mu sync.Mutex
	// last is the latest reading, and wall the same without its monotonic part.
	last, wall time.Time
	stepped    bool
}

// Step returns a ClockStepped record if the clock was set since the last call.
func (c *Clock) Step() (Record, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now, first := time.Now(), c.last.IsZero()
	step := now.Sub(c.wall) - now.Sub(c.last)
	if c.last, c.wall = now, now.Round(0); first || step.Abs() < leastStep {
		return Record{}, false
	}
	c.stepped = true
	return Record{Time: now, Event: ClockStepped, StepSeconds: Seconds(step)}, true
}

// Stored returns a record as the log has it: with its version, and its times
// in UTC. A deadline that was set before a step is given by the clock of now.
func (c *Clock) Stored(r Record) Record {
	c.mu.Lock()
	now, stepped := c.last, c.stepped
	c.mu.Unlock()
	for _, t := range [...]*time.Time{&r.Time, &r.Deadline, &r.LastRequest, &r.Started} {
		if stepped && !t.IsZero() {
			*t = now.Add(t.Sub(now))
		}
		*t = t.UTC()
	}
	r.Version = Version
	return r
}
