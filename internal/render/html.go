package render

import (
	_ "embed"
	"html/template"
	"io"
	"slices"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/report"
)

//go:embed report.html
var pageSource string

// Page writes the report as one page that loads nothing and has no script.
func Page(out io.Writer, r *report.Report) error {
	page, err := template.New("report").Funcs(template.FuncMap{
		"text":    display.Text, // the template escapes markup, and would pass control characters
		"span":    display.Span,
		"when":    display.Time,
		"percent": func(place float64) float64 { return float64(int(min(place, 1)*1000)) / 10 },
		"minus":   func(a, b float64) float64 { return a - b },
		"drawn":   drawn,
		"place":   place, "scope": scope, "cells": cells, "warning": warning, "headline": Headline, "summary": summary, "chart": chartOf, "hasTimeline": hasTimeline,
	}).Parse(pageSource)
	if err != nil {
		return err
	}
	workloads := r.Workloads()
	return page.Execute(out, map[string]any{
		"Report": r, "Columns": reportColumns, "Workloads": workloads, "Latest": r.Latest(),
		"AnyFinding": slices.ContainsFunc(workloads, func(w *report.Workload) bool { return len(w.Findings) > 0 || warning(w) != "" }),
	})
}

// drawn returns a workload's latest ending, and the latest that had a problem.
func drawn(w *report.Workload) []*api.Ending {
	if w.Troubled == nil || w.Troubled == w.Latest {
		return []*api.Ending{w.Latest}
	}
	return []*api.Ending{w.Latest, w.Troubled}
}
