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
	mu      sync.Mutex
	last    time.Time
	stepped bool
}

// Step returns a ClockStepped record if the clock was set since the last call.
func (c *Clock) Step() (Record, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	last, now := c.last, time.Now()
	c.last = now
	step := now.Round(0).Sub(last.Round(0)) - now.Sub(last) // Round(0) drops the monotonic reading
	if last.IsZero() || step.Abs() < leastStep {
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
