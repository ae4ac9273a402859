package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
)

// Plan prints a table for each workload, and then the problems, one a line as a compiler does.
func Plan(p *display.Printer, plan api.Plan) {
	for _, w := range plan.Workloads {
		printPlanned(p, w)
	}
	hints := 0
	for _, problem := range plan.Problems {
		level, about := p.Paint(display.Red, "error"), ""
		if problem.Hint {
			level, hints = p.Paint(display.Yellow, "hint"), hints+1
		}
		if problem.Workload != "" {
			about = problem.Workload + ": "
		}
		p.Line("%s: %s: %s%s%s", fileAndLine(problem.Place), level, about, problem.Text, source(problem.Place))
	}
	if len(plan.Problems) > 0 {
		p.Line("")
	}
	p.Line("%s, %s, %s.", display.Count(len(plan.Workloads), "workload"), display.Count(len(plan.Problems)-hints, "error"), display.Count(hints, "hint"))
}

func fileAndLine(place api.Place) string {
	if place.Line == 0 {
		return place.File
	}
	return fmt.Sprintf("%s:%d", place.File, place.Line)
}

func source(place api.Place) string {
	if place.Source == "" {
		return ""
	}
	return " (from " + place.Source + ")"
}

func spanOf(seconds float64) string { return display.Span(api.Seconds(seconds)) }

func printPlanned(p *display.Printer, w api.PlannedWorkload) {
	p.Line("%s  %s%s", p.Paint(display.Bold, w.Namespace+"/"+w.Workload), fileAndLine(w.Place), source(w.Place))
	rows := [][]string{{"", "CONTAINER", "PRESTOP HOOK", "WAITS FOR", "SIGTERM", "SIGKILL BY"}}
	for _, c := range w.Containers {
		name, waits, sigterm := c.Name, slices.Clone(c.After), "at "+spanOf(c.SigtermFromSeconds)
		if c.Role == api.Native {
			name += " (native)"
		} else if c.Injected {
			name += " (injected)"
		}
		if c.Drains {
			waits = slices.Insert(waits, 0, "requests to cease")
		}
		if c.SigtermBySeconds > c.SigtermFromSeconds {
			sigterm = spanOf(c.SigtermFromSeconds) + " to " + spanOf(c.SigtermBySeconds)
		}
		rows = append(rows, []string{"", name, hookWords(c), cmp.Or(strings.Join(waits, ", "), "-"), sigterm, spanOf(c.KilledBySeconds)})
	}
	p.Table(rows)
	line := fmt.Sprintf("  The pod takes at most %s, with a grace of %s", spanOf(w.LongestSeconds), spanOf(float64(w.GraceSeconds)))
	if w.GraceMaxSeconds > 0 {
		line += " that grace.max cuts to " + spanOf(w.GraceMaxSeconds)
	}
	if w.Mode != "enforce" {
		line += ". For this pod, stop-order is set to " + w.Mode
	}
	p.Line("%s.\n", line)
}

func hookWords(c api.PlannedContainer) string {
	words := cmp.Or(c.Hook, "-")
	switch {
	case c.Hook == "sleep":
		words += " " + spanOf(c.HookSleepSeconds)
	case c.HookSleepSeconds > 0:
		words += ", sleeps " + spanOf(c.HookSleepSeconds)
	}
	if c.HookHeld {
		words += ", held"
	}
	return words
}
