package render

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/grace"
)

// blur is what separates two times that are one event.
const blur = 300 * time.Millisecond

// Chart is an ending laid out on an axis from 0 to 1, for a terminal or a page.
type Chart struct {
	Span time.Duration
	// Deadline is its place on the axis, and above 1 if it is off the chart.
	Deadline float64
	Rows     []Row
}

// Row is one container of a Chart.
type Row struct {
	api.Termination
	Phases []Phase
	// EndsAt is the place of its exit, and Note its times in words.
	EndsAt float64
	Note   string
}

// Phase is a stretch of a Row: running, hook, held or draining.
type Phase struct {
	Kind     string
	From, To float64
}

// hasTimeline is false where a chart would show nothing but an exit.
func hasTimeline(e api.Ending) bool {
	return len(e.Containers) > 1 || slices.ContainsFunc(e.Containers, func(b api.Termination) bool { return e.Took() > 0 || !b.Term.IsZero() || !b.HookBegan.IsZero() })
}

// chartOf lays the ending out. A deadline far beyond its end is left off, so
// that the bars stay readable.
func chartOf(e api.Ending) Chart {
	const farOff = 4
	span := max(e.Took(), time.Second)
	if e.Grace() <= farOff*span {
		span = max(span, e.Grace()+lag(e))
	}
	return ChartOver(e, span)
}

// ChartOver lays an ending out on an axis of a given length.
func ChartOver(e api.Ending, span time.Duration) Chart {
	place := func(t time.Time) float64 { return max(t.Sub(e.Start).Seconds()/span.Seconds(), 0) }
	chart := Chart{Span: span, Deadline: 2}
	if e.Grace() > 0 {
		chart.Deadline = place(e.Start.Add(e.Grace()).Add(lag(e)))
	}
	for _, b := range e.Containers {
		end := cmp.Or(b.Exit, e.End)
		row := Row{Termination: b, EndsAt: place(end), Note: exitWords(b)}
		add := func(kind string, from, to time.Time) {
			if !from.IsZero() {
				row.Phases = append(row.Phases, Phase{kind, place(from), place(grace.Earliest(to, end))})
			}
		}
		add("running", e.Start, end)
		add("held", b.Held, b.Term)
		add("hook", b.HookBegan, b.HookEnded)
		add("draining", b.Term, end)
		if early := e.Start.Sub(b.Exit); !b.Exit.IsZero() && early > blur {
			row.Note += ", " + display.Span(early) + " before"
		} else if !b.Exit.IsZero() {
			row.Note += " at " + display.Span(b.Exit.Sub(e.Start))
		}
		if !b.Term.IsZero() {
			row.Note = b.StopSignal() + " at " + display.Span(b.Term.Sub(e.Start)) + ", " + row.Note
		}
		chart.Rows = append(chart.Rows, row)
	}
	return chart
}

type glyph struct {
	text   string
	colour display.Colour
}

var glyphs = map[string]glyph{
	"running": {"-", display.Plain}, "hook": {"h", display.Cyan}, "held": {".", display.Yellow}, "draining": {"=", display.Blue},
}

// Legend explains Draw.
const Legend = "- running   h preStop hook   . held   = stopping   o exit   X SIGKILL   | deadline"

// Draw returns one row's bar, width columns wide.
func (c Chart) Draw(p *display.Printer, row Row, width int) display.Painted {
	column := func(place float64) int { return min(int(place*float64(width-1)+0.5), width-1) }
	cells := make([]glyph, width)
	if c.Deadline <= 1 {
		cells[column(c.Deadline)] = glyph{"|", display.Red}
	}
	for _, phase := range row.Phases {
		for i := column(phase.From); i <= column(phase.To); i++ {
			cells[i] = glyphs[phase.Kind]
		}
	}
	if row.Killed || row.OOM {
		cells[column(row.EndsAt)] = glyph{"X", display.Red}
	} else if !row.Exit.IsZero() {
		cells[column(row.EndsAt)] = glyph{"o", display.Green}
	}
	var bar display.Painted
	for _, cell := range cells {
		bar += p.Paint(cell.colour, cmp.Or(cell.text, " "))
	}
	return bar
}

// Axis returns the line above the bars.
func (c Chart) Axis(width int) string { return fmt.Sprintf("0%*s", width-1, display.Span(c.Span)) }

// exitWords is a few words on how a container ended.
func exitWords(b api.Termination) string {
	switch {
	case b.ExitCode == nil:
		return "no exit seen"
	case b.OOM:
		return fmt.Sprintf("out of memory, exit %d", *b.ExitCode)
	case b.Killed && *b.ExitCode == 137: // before-kill's signal leaves another code
		return fmt.Sprintf("SIGKILL, exit %d", *b.ExitCode)
	}
	return fmt.Sprintf("exit %d", *b.ExitCode)
}

// Label is the container's name, marked if it is not of the workload.
func (b Row) Label() string {
	if b.Role == api.Ephemeral {
		return b.Container + " (debug)"
	}
	return b.Container
}

// lag is how much later than the first sign of the ending its grace began to count, as when the kubelet was late.
func lag(e api.Ending) time.Duration {
	var first time.Time
	for _, b := range e.Containers {
		if deadline := b.Deadline.Add(-api.Seconds(b.OvertimeSeconds)); b.Term.Add(grace.Minimum + blur).Before(deadline) { // or else the deadline is only the least that any SIGTERM gets
			first = grace.Earliest(first, deadline)
		}
	}
	if lag := first.Sub(e.Start.Add(e.Grace())); !first.IsZero() && e.Cut == nil && e.GraceSeconds > 0 && lag > time.Second {
		return lag
	}
	return 0
}
