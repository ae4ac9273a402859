package story

import (
	_ "embed"
	"html/template"
	"io"
	"slices"

	"github.com/crishim/crishim/internal/display"
)

// timelinesShown is how many shutdowns of one workload the page draws.
const timelinesShown = 5

//go:embed report.html
var pageSource string

// WriteHTML writes the report as one page that loads nothing and has no script.
func WriteHTML(out io.Writer, workloads []Workload) error {
	page, err := template.New("report").Funcs(template.FuncMap{
		"span":    display.Span,
		"percent": func(place float64) float64 { return float64(int(min(place, 1)*1000)) / 10 },
		"minus":   func(a, b float64) float64 { return a - b },
		"shown":   shown,
	}).Parse(pageSource)
	if err != nil {
		return err
	}
	return page.Execute(out, map[string]any{"Columns": reportColumns, "Workloads": workloads})
}

// shown picks the latest endings, those with problems first.
func shown(endings []Ending) []Ending {
	var troubled, calm []Ending
	for _, e := range slices.Backward(endings) {
		if len(e.Problems()) > 0 {
			troubled = append(troubled, e)
		} else {
			calm = append(calm, e)
		}
	}
	return slices.Concat(troubled, calm)[:min(len(endings), timelinesShown)]
}
