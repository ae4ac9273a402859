package cli

import (
	"testing"
	"time"
)

func TestATimeOfDayIsTheLastThatHasCome(t *testing.T) {
	now := time.Date(2026, 3, 1, 9, 0, 0, 0, time.UTC)
	for clock, want := range map[string]time.Duration{"08:30": 30 * time.Minute, "09:00": 0, "14:27": 18*time.Hour + 33*time.Minute} {
		parsed, _ := time.Parse("15:04", clock)
		if ago := now.Sub(lastTimeItWas(parsed, now)); ago != want {
			t.Errorf("%s was %v ago, not %v", clock, ago, want)
		}
	}
}
