package story

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
)

// Workload is how the pods of one controller have shut down.
type Workload struct {
	Namespace string `json:"namespace"`
	Name      string `json:"workload"`
	Shutdowns int    `json:"shutdowns"`
	// GraceSeconds is the median grace.
	MedianSeconds  float64 `json:"medianSeconds"`
	LongestSeconds float64 `json:"longestSeconds"`
	GraceSeconds   float64 `json:"graceSeconds"`
	// These count shutdowns: with a SIGKILL, with a sidecar gone before the app,
	// and in which a rule that only observes would have acted.
	Killed       int      `json:"killed"`
	SidecarFirst int      `json:"sidecarFirst"`
	WouldChange  int      `json:"wouldChange"`
	Advice       []string `json:"advice"`

	Endings                []Ending `json:"-"`
	median, longest, grace time.Duration
}

// Report groups the shutdowns among endings by workload, the most troubled first.
func Report(endings []Ending) []Workload {
	groups := map[[2]string][]Ending{}
	for _, e := range endings {
		if key := [2]string{e.Namespace, e.Workload}; e.shutdown() {
			groups[key] = append(groups[key], e)
		}
	}
	workloads := []Workload{}
	for key, group := range groups {
		workloads = append(workloads, newWorkload(key[0], key[1], group))
	}
	slices.SortFunc(workloads, func(a, b Workload) int {
		return cmp.Or(cmp.Compare(b.Killed+b.SidecarFirst, a.Killed+a.SidecarFirst), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return workloads
}

func newWorkload(namespace, name string, endings []Ending) Workload {
	w := Workload{Namespace: namespace, Name: name, Shutdowns: len(endings), Endings: endings, Advice: advise(endings)}
	var took, graces []time.Duration
	for _, e := range endings {
		took, graces = append(took, e.Took()), append(graces, e.Grace())
		w.Killed += oneIf(slices.ContainsFunc(e.Bars, func(b Bar) bool { return b.Killed }))
		w.SidecarFirst += oneIf(slices.ContainsFunc(e.Bars, e.sidecarFirst))
		w.WouldChange += oneIf(slices.ContainsFunc(e.records, func(r journal.Record) bool { return r.Observed && r.Rule != "remove-once" }))
	}
	w.median, w.longest, w.grace = median(took), slices.Max(took), median(graces)
	w.MedianSeconds, w.LongestSeconds, w.GraceSeconds = journal.Seconds(w.median), journal.Seconds(w.longest), journal.Seconds(w.grace)
	return w
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

func median(values []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

var reportColumns = []string{"NAMESPACE", "WORKLOAD", "SHUTDOWNS", "MEDIAN", "LONGEST", "GRACE", "SIGKILL", "SIDECAR FIRST", "WOULD CHANGE"}

// Cells is the workload's row of the report's table.
func (w Workload) Cells() []string {
	return []string{
		w.Namespace, w.Name, strconv.Itoa(w.Shutdowns), display.Span(w.median), display.Span(w.longest), display.Span(w.grace),
		strconv.Itoa(w.Killed), strconv.Itoa(w.SidecarFirst), strconv.Itoa(w.WouldChange),
	}
}

// PrintReport prints the table, and then the advice.
func PrintReport(p *display.Printer, workloads []Workload) {
	if len(workloads) == 0 {
		p.Line("The call log has no shutdown yet.")
		return
	}
	rows := [][]string{reportColumns}
	for _, w := range workloads {
		rows = append(rows, w.Cells())
	}
	p.Table(rows)
	for _, w := range workloads {
		if len(w.Advice) > 0 {
			p.Line("\n%s", p.Paint(display.Yellow, w.Namespace+" "+w.Name))
		}
		for _, advice := range w.Advice {
			p.Line("  - %s", advice)
		}
	}
}
