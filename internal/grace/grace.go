// Package grace does the arithmetic of timeouts and deadlines, without
// overflow. It is pure.
package grace

import (
	"math"
	"time"
)

const (
	// MaxSeconds is the longest safe timeout, about 292 years. Runtimes and the
	// kubelet turn a timeout into int64 nanoseconds; the day that is left over
	// is for what they add to it.
	MaxSeconds = math.MaxInt64/int64(time.Second) - 24*60*60

	// Minimum is the least that the kubelet leaves between SIGTERM and SIGKILL.
	Minimum = 2 * time.Second
)

// Clamp makes a timeout safe. A negative one becomes 1, as in the API server,
// because a runtime would kill with no SIGTERM. 0 asks for just that, and stays.
func Clamp(seconds int64) int64 {
	if seconds < 0 {
		return 1
	}
	return min(seconds, MaxSeconds)
}

// Duration converts a timeout, clamped.
func Duration(seconds int64) time.Duration { return time.Duration(Clamp(seconds)) * time.Second }

// Timeout returns the whole seconds from now to deadline. It rounds up, so
// that a runtime which is given the result never kills early.
func Timeout(now, deadline time.Time) int64 {
	left := min(deadline.Sub(now), Duration(MaxSeconds))
	if left <= 0 {
		return 0
	}
	return int64((left + time.Second - 1) / time.Second)
}

// Sum adds two durations that are not negative, up to the longest safe timeout.
func Sum(a, b time.Duration) time.Duration {
	return a + min(b, Duration(MaxSeconds)-a)
}

// Earliest returns the earlier of two times, where zero stands for never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// Latest returns the later of two times, where zero stands for long ago.
func Latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// Near reports whether two times are set and at most slack apart.
func Near(a, b time.Time, slack time.Duration) bool {
	return !a.IsZero() && !b.IsZero() && a.Sub(b).Abs() <= slack
}
