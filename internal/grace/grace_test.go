package grace

import (
	"math"
	"testing"
	"time"
)

func TestClamp(t *testing.T) {
	for asked, want := range map[int64]int64{math.MinInt64: 1, -1: 1, 0: 0, 30: 30, MaxSeconds: MaxSeconds, 9999999999: MaxSeconds, math.MaxInt64: MaxSeconds} {
		if got := Clamp(asked); got != want {
			t.Errorf("Clamp(%d) = %d, want %d", asked, got, want)
		}
	}
	if withMargin := Duration(math.MaxInt64) + 2*time.Minute; withMargin < 0 {
		t.Error("the longest timeout overflows in the kubelet")
	}
}

func TestTimeoutRoundsUpAndNeverOverflows(t *testing.T) {
	now := time.Now()
	for left, want := range map[time.Duration]int64{
		math.MinInt64: 0, 0: 0, 1: 1, time.Second: 1, time.Second + 1: 2, math.MaxInt64: MaxSeconds,
	} {
		if got := Timeout(now, now.Add(left)); got != want {
			t.Errorf("%v left: %d, want %d", left, got, want)
		}
	}
}

func TestTheZeroTimeIsNoTime(t *testing.T) {
	var none time.Time
	early := time.Now()
	late := early.Add(time.Second)
	for i, got := range []time.Time{Earliest(early, late), Earliest(late, early), Earliest(none, early), Earliest(early, none), Latest(none, early)} {
		if !got.Equal(early) {
			t.Errorf("case %d: %v", i, got)
		}
	}
	if Near(none, none, time.Second) || !Near(late, early, time.Second) || Near(early, late, time.Second-1) {
		t.Error("Near is wrong")
	}
}
