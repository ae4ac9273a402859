package machine

import "time"

// clampGrace is grace.max, counted from the first sign of the ending. The rule
// also lets the machine take in a timeout that is negative or overflows, which
// grace.Clamp then makes safe.
func clampGrace(v view, c container) time.Time {
	if v.Ceiling == 0 || c.firstSign.IsZero() {
		return time.Time{}
	}
	return c.firstSign.Add(v.Ceiling)
}
