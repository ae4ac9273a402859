package story

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/grace"
)

const (
	// maxWorkloads bounds a report's memory where each pod is a workload of its own.
	maxWorkloads = 1000
	maxLatest    = 20
	maxNodes     = 20000
)

// Report sums up endings by workload. Its memory does not grow with their
// number. The zero value is ready.
type Report struct {
	// LeftOut counts the workloads that were dropped for those that lose more.
	LeftOut int
	// Caveats are sentences on what the report does not cover.
	Caveats []string

	workloads map[[2]string]*Workload
	latest    []*Ending
	from, to  time.Time
	nodes     map[string]bool
	modes     map[string]int
}

// Add takes one ending, in any order.
func (r *Report) Add(e Ending) {
	if !e.Ended && len(e.Findings) == 0 {
		return
	}
	if r.workloads == nil {
		r.workloads, r.nodes, r.modes = map[[2]string]*Workload{}, map[string]bool{}, map[string]int{}
	}
	key := [2]string{e.Namespace, e.Workload}
	if r.workloads[key] == nil {
		r.makeRoom()
		r.workloads[key] = &Workload{Namespace: e.Namespace, Name: e.Workload, Causes: map[CauseCode]int{}, verdicts: map[Verdict]judged{}}
	}
	w := r.workloads[key]
	w.add(&e)

	r.from, r.to = grace.Earliest(r.from, e.Start), grace.Latest(r.to, e.End)
	if len(e.History) > 0 {
		r.from = grace.Earliest(r.from, e.History[0].Exit)
	}
	if r.modes[e.Mode]++; e.Node != "" && len(r.nodes) < maxNodes {
		r.nodes[e.Node] = true
	}
	r.keepForPage(w, &e)
}

func (r *Report) keepForPage(w *Workload, e *Ending) {
	e.History = nil
	if w.latest == nil || !e.End.Before(w.latest.End) {
		w.latest = e
	}
	if len(e.Problems) > 0 && (w.troubled == nil || !e.End.Before(w.troubled.End)) {
		w.troubled = e
	}
	at, _ := slices.BinarySearchFunc(r.latest, e, func(a, b *Ending) int { return b.End.Compare(a.End) })
	r.latest = slices.Insert(r.latest, at, e)
	r.latest = slices.Delete(r.latest, min(len(r.latest), maxLatest), len(r.latest))
}

// makeRoom drops the quarter of a full report that loses least, and was seen longest ago.
func (r *Report) makeRoom() {
	if len(r.workloads) < maxWorkloads {
		return
	}
	ranked := slices.SortedFunc(maps.Values(r.workloads), func(a, b *Workload) int { return cmp.Or(byLoss(a, b), b.last.Compare(a.last)) })
	for _, w := range ranked[maxWorkloads*3/4:] {
		delete(r.workloads, [2]string{w.Namespace, w.Name})
		r.LeftOut += oneIf(w.shown())
	}
}

// shown leaves out a workload whose pods only ever ran to their end.
func (w *Workload) shown() bool { return w.Shutdowns+w.Restarts > 0 || w.wrong() }

// Workloads returns the rows, the one that loses most first.
func (r *Report) Workloads() []*Workload {
	workloads := []*Workload{}
	for _, w := range r.workloads {
		if w.shown() {
			w.conclude()
			workloads = append(workloads, w)
		}
	}
	slices.SortFunc(workloads, func(a, b *Workload) int {
		return cmp.Or(byLoss(a, b), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return workloads
}

// Place names the node.
func (r *Report) Place() string {
	switch nodes := slices.Sorted(maps.Keys(r.nodes)); len(nodes) {
	case 0:
		return "a node that the log does not name"
	case 1:
		return "node " + nodes[0]
	default:
		return count(len(nodes), "node")
	}
}

// Scope gives the period and the mode.
func (r *Report) Scope() string {
	var modes []string
	for _, mode := range slices.Backward(slices.Sorted(maps.Keys(r.modes))) {
		modes = append(modes, fmt.Sprintf("%s for %s", cmp.Or(mode, "unknown"), count(r.modes[mode], "pod")))
	}
	return fmt.Sprintf("From %s to %s. Mode: %s.", display.Time(r.from), display.Time(r.to), strings.Join(modes, ", "))
}

var reportColumns = []string{
	"NAMESPACE", "WORKLOAD", "SHUTDOWNS", "MEDIAN", "LONGEST", "GRACE", "LATE REQUESTS", "SIGKILL", "RESTARTS", "WAITED", "SIDECAR FIRST", "IF ENFORCED",
}

// Cells is the workload's row of the report's table.
func (w *Workload) Cells() []string {
	span := func(s float64) string {
		if len(w.took) == 0 {
			return "-"
		}
		return display.Span(seconds(s))
	}
	return []string{
		w.Namespace, w.Name, strconv.Itoa(w.Shutdowns), span(w.MedianSeconds), span(w.LongestSeconds), span(w.GraceSeconds),
		strconv.FormatInt(w.LateRequests, 10), strconv.Itoa(w.Killed), strconv.Itoa(w.Restarts), span(w.WaitedSeconds),
		strconv.Itoa(w.SidecarFirst), w.Verdict.Words(),
	}
}

// Warning says why enforcing would be worse, and is empty if it would not.
func (w *Workload) Warning() string {
	switch w.Verdict {
	case WouldBeWorse:
		return "Enforcing would be worse: " + w.VerdictReason + ". " + w.Remedy()
	case OptedOut:
		return "It has opted out of enforcement: " + w.VerdictReason + ". " + w.Remedy()
	}
	return ""
}

// Print prints the table, and then the findings.
func (r *Report) Print(p *display.Printer) {
	for _, caveat := range r.Caveats {
		p.Line("%s\n", p.Paint(display.Yellow, caveat))
	}
	workloads := r.Workloads()
	if len(workloads) == 0 {
		p.Line("The call log has no shutdown or restart yet.")
		return
	}
	p.Line("How pods ended on %s.\n%s\n", r.Place(), r.Scope())
	rows := [][]string{reportColumns}
	for _, w := range workloads {
		rows = append(rows, w.Cells())
	}
	p.Table(rows)
	for _, w := range workloads {
		if len(w.Findings) > 0 || w.Warning() != "" {
			p.Line("\n%s", p.Paint(display.Yellow, w.Namespace+" "+w.Name))
		}
		if w.Warning() != "" {
			p.Line("  - %s", p.Paint(display.Red, w.Warning()))
		}
		for _, f := range w.Findings {
			if p.Line("  - %s", f.Sentence()); f.Advice != "" {
				p.Line("    %s", f.Advice)
			}
		}
	}
}
