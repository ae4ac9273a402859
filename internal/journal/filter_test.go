package journal

import (
	"encoding/json"
	"testing"
	"time"
)

func TestFieldsAreFoundWithoutDecoding(t *testing.T) {
	at := time.Date(2026, 3, 1, 12, 0, 0, 5, time.UTC)
	for _, pod := range []string{"web-0", `a","uid":"b`, "<\x1b\\>", "é"} {
		r := Record{Time: at, Namespace: "shop", Pod: pod, UID: "u", Reason: `"workload":"x"`}
		data, _ := json.Marshal(r)
		if line := Line(data); string(line.Field("pod")) != pod || string(line.Field("uid")) != "u" || line.Field("workload") != nil || !line.Time().Equal(at) {
			t.Errorf("%s is misread", data)
		}
		for _, f := range []Filter{{Pod: pod}, {Pod: "other"}, {Namespace: "SHOP"}, {Since: at}, {Since: at.Add(1)}} {
			if f.MayMatch(data) != f.Match(r) {
				t.Errorf("%+v: the cheap test says %v of %s", f, !f.Match(r), data)
			}
		}
	}
}

func TestAClockThatWasSetIsOnRecordOnce(t *testing.T) {
	var c Clock
	for range 2 {
		if r, stepped := c.Step(); stepped {
			t.Errorf("a step of %v s from nowhere", r.StepSeconds)
		}
	}
	// A test cannot set the clock, so it moves what the Clock remembers of it.
	c.wall = c.wall.Add(-2 * time.Hour)
	if r, stepped := c.Step(); !stepped || r.Event != ClockStepped || r.StepSeconds < 7199 || r.StepSeconds > 7201 {
		t.Errorf("%+v, %v", r, stepped)
	}
	if _, stepped := c.Step(); stepped {
		t.Error("the step is told twice")
	}
}
