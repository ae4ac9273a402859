package render

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/report"
)

// place names the node.
func place(r *report.Report) string {
	switch nodes := r.Nodes(); len(nodes) {
	case 0:
		return "a node that the log does not name"
	case 1:
		return "node " + nodes[0]
	default:
		return display.Count(len(nodes), "node")
	}
}

// scope gives the period and the mode.
func scope(r *report.Report) string {
	var modes []string
	for _, mode := range slices.Backward(slices.Sorted(maps.Keys(r.Modes()))) {
		modes = append(modes, fmt.Sprintf("%s for %s", cmp.Or(mode, "unknown"), display.Count(r.Modes()[mode], "pod")))
	}
	from, to := r.Period()
	return fmt.Sprintf("From %s to %s. Mode: %s.", display.Time(from), display.Time(to), strings.Join(modes, ", "))
}

var reportColumns = []string{
	"NAMESPACE", "WORKLOAD", "SHUTDOWNS", "MEDIAN", "LONGEST", "GRACE", "LATE REQUESTS", "SIGKILL", "RESTARTS", "WAITED", "PAST GRACE", "SIDECAR FIRST", "IF ENFORCED",
}

// cells is the workload's row of the report's table.
func cells(w *report.Workload) []string {
	span := func(s float64) string {
		if !w.Timed() {
			return "-"
		}
		return display.Span(api.Seconds(s))
	}
	return []string{
		w.Namespace, w.Name, strconv.Itoa(w.Shutdowns), span(w.MedianSeconds), span(w.LongestSeconds), span(w.GraceSeconds),
		atLeast(w.LateRequests), strconv.Itoa(w.Killed), strconv.Itoa(w.Restarts), span(w.WaitedSeconds),
		overruns(w), strconv.Itoa(w.SidecarFirst), w.Verdict.Words(),
	}
}

// overruns says how many shutdowns ran past their grace, and by how much.
func overruns(w *report.Workload) string {
	if w.Overran == 0 {
		return "0"
	}
	return fmt.Sprintf("%d, by up to %s", w.Overran, display.Span(api.Seconds(w.LongestOverrunSeconds)))
}

// warning says why enforcing would be worse, and is empty if it would not.
func warning(w *report.Workload) string {
	why := w.VerdictReason
	if !slices.ContainsFunc(w.Findings, func(f api.Finding) bool { return strings.Contains(f.Advice.Text, w.Remedy()) }) {
		why += ". " + w.Remedy()
	}
	switch w.Verdict {
	case api.WouldBeWorse:
		return "Enforcing would be worse: " + why
	case api.OptedOut:
		return "It has opted out of enforcement: " + why
	}
	return ""
}

// advisedOnce brings together the findings that have the same advice, and leaves it to the last of them.
func advisedOnce(findings []api.Finding) (grouped []api.Finding) {
	for _, f := range findings {
		i := slices.IndexFunc(grouped, func(other api.Finding) bool { return f.Advice.Text != "" && other.Advice.Text == f.Advice.Text })
		if i < 0 {
			grouped = append(grouped, f)
			continue
		}
		if grouped[i].Advice.Text = ""; bytes.Equal(grouped[i].Patch, f.Patch) {
			grouped[i].Patch = nil
		}
		grouped = slices.Insert(grouped, i+1, f)
	}
	return grouped
}

// Report prints the table, and then the findings.
func Report(p *display.Printer, r *report.Report) {
	for _, caveat := range r.Caveats {
		p.Line("%s\n", p.Paint(display.Yellow, caveat))
	}
	workloads := r.Workloads()
	if len(workloads) == 0 {
		p.Line("The call log has no shutdown or restart yet.")
		return
	}
	p.Line("How pods ended on %s.\n%s\n", place(r), scope(r))
	rows := [][]string{reportColumns}
	for _, w := range workloads {
		rows = append(rows, cells(w))
	}
	p.Table(rows)
	for _, w := range workloads {
		if len(w.Findings) > 0 || warning(w) != "" {
			p.Line("\n%s", p.Paint(display.Yellow, w.Namespace+" "+w.Name))
		}
		if warning(w) != "" {
			p.Line("  - %s", p.Paint(display.Red, warning(w)))
		}
		for _, f := range advisedOnce(w.Findings) {
			if p.Line("  - %s", f.Sentence()); f.Advice.Text != "" {
				p.Line("    %s", f.Advice.Text)
			}
		}
	}
}

// atLeast is for a count that may be far below the truth.
func atLeast(n int64) string {
	if n == 0 {
		return "0"
	}
	return "at least " + strconv.FormatInt(n, 10)
}
