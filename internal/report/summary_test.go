package report

import (
	"encoding/json"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/api"
)

// anEnding has, for some i, each thing that a workload counts.
func anEnding(i int) api.Ending {
	end := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(i) * 7 * time.Minute)
	e := api.Ending{
		Node: fmt.Sprint("node-", i%3), Namespace: "shop", Pod: fmt.Sprint("web-", i), Workload: "deployment/web", Mode: "observe",
		Cause: api.Cause{Code: []api.CauseCode{api.Deleted, api.EvictedByAPI}[i%2]}, Start: end.Add(-time.Duration(i%9+1) * time.Second), End: end, OverAt: end,
		GraceSeconds: 30, Ended: true, Over: true, Restarts: i % 2, LateRequests: int64(i % 4), WouldChange: i%3 == 0,
		Containers: []api.Termination{{Container: "app", Term: end.Add(-time.Second), Exit: end, Killed: i%5 == 0}},
		Prediction: &api.Prediction{Verdict: api.WouldGain, Reason: fmt.Sprint("as ", i)},
	}
	if i%5 == 0 {
		e.Problems, e.Findings = []string{"killed"}, []api.Finding{{Kind: api.KindKilled, Container: "app", Count: 1, At: end, Advice: api.Advice{Text: "Exit"}}}
	}
	if i%7 == 0 {
		e.Overran, e.Stuck = &api.Overrun{Seconds: float64(i)}, &api.Stuck{}
		e.Findings = append(e.Findings, api.Finding{Kind: api.KindSidecarFirst, Count: 2, At: end})
	}
	return e
}

// sumUp has the summary survive JSON after each ending, as the stored one must.
func sumUp(t *testing.T, count int) (s api.Summary) {
	for i := range count {
		Sum(&s, anEnding(i), nil)
		data, _ := json.Marshal(s)
		s = api.Summary{}
		if err := json.Unmarshal(data, &s); err != nil {
			t.Fatal(err)
		}
	}
	return s
}

func TestASummaryReportsAsItsEndingsDo(t *testing.T) {
	const count = 60
	s := sumUp(t, count)
	for _, since := range []time.Time{{}, anEnding(0).End.Add(2 * time.Hour)} {
		var direct, summed Report
		for i := range count {
			if e := anEnding(i); !e.End.Before(since) {
				direct.Add(e)
			}
		}
		summed.AddSummary("shop", s, since)
		want, got := direct.Workloads()[0].Workload, summed.Workloads()[0].Workload
		if !reflect.DeepEqual(got.Causes, want.Causes) || len(got.Findings) != len(want.Findings) || !reflect.DeepEqual(summed.kinds, direct.kinds) ||
			!reflect.DeepEqual(summed.Nodes(), direct.Nodes()) || !reflect.DeepEqual(summed.Modes(), direct.Modes()) || !summed.from.Equal(direct.from) {
			t.Errorf("since %v:\n%+v\nwant\n%+v", since, summed, direct)
		}
		// A number that a later change adds to Workload shows here, if Sum leaves it out.
		for field, value := range reflect.ValueOf(want).Fields() {
			if have := reflect.ValueOf(got).FieldByIndex(field.Index); value.Comparable() && !value.Equal(have) {
				t.Errorf("since %v, %s is %v, and not %v", since, field.Name, have, value)
			}
		}
	}
}

func TestASummaryIsBounded(t *testing.T) {
	var s api.Summary
	for i := range 3000 {
		e := anEnding(i)
		e.Node, e.Findings = e.Pod, []api.Finding{{Kind: api.KindKilled, Container: e.Pod, Count: 1, At: e.End}}
		Sum(&s, e, nil)
	}
	if data, _ := json.Marshal(s); len(data) > 160<<10 || len(s.Hours) > maxHours {
		t.Errorf("it has %d bytes and %d hours", len(data), len(s.Hours))
	}
}
