package story

import (
	_ "embed"
	"html/template"
	"io"
	"slices"

	"github.com/crishim/crishim/internal/display"
)

//go:embed report.html
var pageSource string

// WriteHTML writes the report as one page that loads nothing and has no script.
func (r *Report) WriteHTML(out io.Writer) error {
	page, err := template.New("report").Funcs(template.FuncMap{
		"text":    display.Text, // the template escapes markup, and would pass control characters
		"span":    display.Span,
		"when":    display.Time,
		"percent": func(place float64) float64 { return float64(int(min(place, 1)*1000)) / 10 },
		"minus":   func(a, b float64) float64 { return a - b },
		"drawn":   drawn,
	}).Parse(pageSource)
	if err != nil {
		return err
	}
	workloads := r.Workloads()
	return page.Execute(out, map[string]any{
		"Report": r, "Columns": reportColumns, "Workloads": workloads, "Latest": r.latest,
		"AnyFinding": slices.ContainsFunc(workloads, func(w *Workload) bool { return len(w.Findings) > 0 || w.Warning() != "" }),
	})
}

// drawn returns a workload's latest ending, and the latest that had a problem.
func drawn(w *Workload) []*Ending {
	if w.troubled == nil || w.troubled == w.latest {
		return []*Ending{w.latest}
	}
	return []*Ending{w.latest, w.troubled}
}
