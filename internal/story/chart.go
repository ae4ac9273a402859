package story

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/grace"
)

// Chart is an ending laid out on an axis from 0 to 1, for a terminal or a page.
type Chart struct {
	Span time.Duration
	// Deadline is its place on the axis, and above 1 if it is off the chart.
	Deadline float64
	Rows     []Row
}

// Row is one container of a Chart.
type Row struct {
	Bar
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

// Chart lays the ending out. A deadline far beyond its end is left off, so
// that the bars stay readable.
func (e Ending) Chart() Chart {
	const farOff = 4
	span := max(e.Took(), time.Second)
	if e.Grace() <= farOff*span {
		span = max(span, e.Grace())
	}
	return e.ChartOver(span)
}

// ChartOver is Chart on an axis of a given length.
func (e Ending) ChartOver(span time.Duration) Chart {
	place := func(t time.Time) float64 { return max(t.Sub(e.Start).Seconds()/span.Seconds(), 0) }
	chart := Chart{Span: span, Deadline: 2}
	if e.Grace() > 0 {
		chart.Deadline = place(e.Deadline())
	}
	for _, b := range e.Bars {
		end := cmp.Or(b.Exit, e.End)
		row := Row{Bar: b, EndsAt: place(end), Note: b.Outcome()}
		add := func(kind string, from, to time.Time) {
			if !from.IsZero() {
				row.Phases = append(row.Phases, Phase{kind, place(from), place(grace.Earliest(to, end))})
			}
		}
		add("running", e.Start, end)
		add("held", b.Held, b.Term)
		add("hook", b.HookBegan, b.HookEnded)
		add("draining", b.Term, end)
		if !b.Exit.IsZero() {
			row.Note += " at " + display.Span(b.Exit.Sub(e.Start))
		}
		if !b.Term.IsZero() {
			row.Note = "SIGTERM at " + display.Span(b.Term.Sub(e.Start)) + ", " + row.Note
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
const Legend = "- running   h preStop hook   . held   = after SIGTERM   o exit   X SIGKILL   | deadline"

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
	if row.Killed {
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

// Explain prints an ending's timeline, and then its story.
func Explain(p *display.Printer, e Ending) {
	const width = 40
	p.Line("%s  UID %s  (%s)", e.Name(), e.UID, e.Workload)
	p.Line("%s.", e.Summary())
	if chart := e.Chart(); len(chart.Rows) > 0 {
		names := 0
		for _, row := range chart.Rows {
			names = max(names, len(display.Text(row.Container)))
		}
		p.Line("\n  %s  %s", strings.Repeat(" ", names), chart.Axis(width))
		for _, row := range chart.Rows {
			p.Line("  %-*s  %s  %s", names, row.Container, chart.Draw(p, row, width), row.Note)
		}
		p.Line("\n  %s", Legend)
	}
	list := func(title string, colour display.Colour, sentences []string, none string) {
		if len(sentences) == 0 {
			p.Line("\n%s", none)
			return
		}
		p.Line("\n%s", p.Paint(colour, title))
		for _, sentence := range sentences {
			p.Line("  - %s", sentence)
		}
	}
	list("What crishim did", display.Cyan, e.Changes(), "crishim changed nothing.")
	list("What went wrong", display.Red, e.Problems(), "Nothing went wrong.")
}
