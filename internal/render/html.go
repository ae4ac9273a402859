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
	workloads := r.Workloads()
	filter := newFilter(workloads)
	page, err := template.New("report").Funcs(template.FuncMap{
		"classes":         filter.classes,
		"classesOfEnding": filter.classesOfEnding,
		"text":            display.Text, // the template escapes markup, and would pass control characters
		"span":            display.Span,
		"when":            display.Time,
		"percent":         func(place float64) float64 { return float64(int(min(place, 1)*1000)) / 10 },
		"minus":           func(a, b float64) float64 { return a - b },
		"drawn":           drawn,

		"place": place, "scope": scope, "cells": cells, "warning": warning, "yaml": patchLines, "advisedOnce": advisedOnce,
		"headline": Headline, "summary": summary, "chart": chartOf, "hasTimeline": hasTimeline,
	}).Parse(pageSource)
	if err != nil {
		return err
	}
	return page.Execute(out, map[string]any{
		"Report": r, "Columns": reportColumns, "Workloads": workloads, "Latest": r.Latest(), "Filter": filter, "Totals": totalsOf(workloads),
		"AnyFinding": slices.ContainsFunc(workloads, func(w *report.Workload) bool { return len(w.Findings) > 0 || warning(w) != "" }),
	})
}

// total is one figure of the page's summary.
type total struct {
	Value int64
	Label string
	// Bad says that anything above 0 is something gone wrong.
	Bad bool
}

func totalsOf(workloads []*report.Workload) []total {
	sum := func(of func(*report.Workload) int) (n int64) {
		for _, w := range workloads {
			n += int64(of(w))
		}
		return n
	}
	return []total{
		{int64(len(workloads)), "workloads", false},
		{sum(func(w *report.Workload) int { return w.Shutdowns }), "shutdowns", false},
		{sum(func(w *report.Workload) int { return int(w.LateRequests) }), "requests lost, at least", true},
		{sum(func(w *report.Workload) int { return w.Killed }), "ended with SIGKILL", true},
		{sum(func(w *report.Workload) int { return w.Restarts }), "restarts", true},
		{sum(func(w *report.Workload) int { return w.Stuck }), "stuck", true},
		{sum(func(w *report.Workload) int { return w.Overran }), "ran past their grace", false},
	}
}

// drawn returns a workload's latest ending, and the latest that had a problem.
func drawn(w *report.Workload) []*api.Ending {
	if w.Troubled == nil || w.Troubled == w.Latest {
		return []*api.Ending{w.Latest}
	}
	return []*api.Ending{w.Latest, w.Troubled}
}
