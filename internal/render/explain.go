// Package render draws endings and reports, for a terminal and as a page. It knows no finding by name.
package render

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
)

// explanation is an ending while it is printed. It remembers the sentences so far, so as not to repeat them.
type explanation struct {
	*display.Printer
	e    api.Ending
	said map[string]bool
}

// fresh reports whether a sentence has not been printed yet, and takes it that it now is.
func (x explanation) fresh(sentence string) bool {
	again := x.said[sentence]
	x.said[sentence] = true
	return !again
}

// Explain prints an ending: the answer in one line, then its evidence, its timeline, what crishim did and
// what to change. If at is set and nearer to a restart than to the end, that restart leads.
func Explain(p *display.Printer, e api.Ending, at time.Time) {
	x := explanation{p, e, map[string]bool{}}
	x.printOpening(at)
	printChart(p, e)
	x.printFindings()
	printActivities(p, e)
	x.printHistory()
	if x.list("What crishim did", display.Cyan, e.Changes); len(e.Changes) == 0 {
		p.Line("\nThe log has no change by crishim.")
	}
	switch v := e.Prediction; {
	case v == nil:
	case v.Verdict == api.WouldGain, v.Verdict == api.WouldBeWorse:
		x.list("Under enforcement it "+v.Verdict.Words(), display.Yellow, []string{v.Reason})
	case v.Verdict == api.OptedOut:
		x.list("It has opted out of enforcement", display.Plain, []string{v.Reason})
	}
	x.printAdvice()
	x.list("What the log lacks", display.Plain, e.Gaps)
}

func (x explanation) printOpening(at time.Time) {
	e := x.e
	line, used := answer(e)
	for _, text := range used {
		x.said[text] = true
	}
	nearest := slices.IndexFunc(e.History, func(c api.Termination) bool { return c.Exit.Sub(at).Abs() == e.Distance(at) })
	if nearest >= 0 && !at.IsZero() && e.History[nearest].Exit.Before(e.Start) {
		restart := e.History[nearest]
		x.Line("%s.", x.Paint(display.Bold, restart.Cause.Text+", at "+display.Time(restart.Exit)))
		x.printSubject(at)
		x.printEvidence(restart.Cause)
		x.Line("\nLater: %s", line)
	} else {
		x.Line("%s", x.Paint(display.Bold, line))
		x.printSubject(at)
	}
	x.printEvidence(e.Cause)
	x.Line("%s.", summary(e))
	if e.Overran != nil && x.fresh(e.Overran.Text) {
		x.Line("%s.", x.Paint(display.Yellow, e.Overran.Text))
	}
	if e.Stuck != nil {
		x.Line("%s", x.Paint(display.Red, "It is stuck since "+display.Time(e.Stuck.Since)+"."))
		if e.Stuck.On != api.OnFinalizers && len(e.Stuck.Finalizers) > 0 {
			x.Line("After that it waits for the finalizers %s.", strings.Join(e.Stuck.Finalizers, ", "))
		}
	}
}

func (x explanation) printSubject(at time.Time) {
	where := ""
	if x.e.Node != "" {
		where = "  on node " + x.e.Node
	}
	x.Line("\n%s  UID %s  (%s)%s", x.e.Name(), x.e.UID, x.e.Workload, where)
	if far := x.e.Distance(at); !at.IsZero() && far > 5*time.Minute {
		x.Line("The log has no death of it at %s. This is the nearest, %s away.", display.Time(at), display.Span(far))
	}
}

func (x explanation) printEvidence(cause api.Cause) {
	if cause.Evidence != "" && x.fresh(cause.Evidence) {
		x.Line("Evidence: %s.", cause.Evidence)
	}
	if cause.WouldTell != "" && x.fresh(cause.WouldTell) {
		x.Line("%s.", cause.WouldTell)
	}
}

func (x explanation) printFindings() {
	var problems, hints []string
	for _, f := range x.e.Findings {
		switch {
		case !x.fresh(f.Text):
		case f.Hint:
			hints = append(hints, f.Text)
		default:
			problems = append(problems, f.Sentence())
		}
	}
	x.list("What else went wrong", display.Red, problems)
	x.list("Worth a look", display.Yellow, hints)
}

func (x explanation) list(title string, colour display.Colour, sentences []string) {
	if len(sentences) > 0 {
		x.Line("\n%s", x.Paint(colour, title))
	}
	for _, sentence := range sentences {
		x.Line("  - %s", sentence)
	}
}

func printChart(p *display.Printer, e api.Ending) {
	const width = 40
	if !hasTimeline(e) {
		return
	}
	chart, names := chartOf(e), 0
	for _, row := range chart.Rows {
		names = max(names, len(display.Text(row.Label())))
	}
	p.Line("\n  %s  %s", strings.Repeat(" ", names), chart.Axis(width))
	for _, row := range chart.Rows {
		p.Line("  %-*s  %s  %s", names, row.Label(), chart.Draw(p, row, width), row.Note)
	}
	p.Line("\n  %s", Legend)
}

// printHistory gives a cause in words once, and after that by its code.
func (x explanation) printHistory() {
	p, e := x.Printer, x.e
	if len(e.History) == 0 {
		return
	}
	title := "Restarts"
	if e.Restarts > len(e.History) {
		title += fmt.Sprintf(", %d of %d", len(e.History), e.Restarts)
	}
	p.Line("\n%s", p.Paint(display.Cyan, title))
	rows := [][]string{{"", "DIED", "RESTARTS BEFORE", "RAN FOR", "END", "CAUSE"}}
	for _, b := range e.History {
		var before, ran string
		if !b.Started.IsZero() {
			before, ran = strconv.FormatInt(b.Attempt, 10), display.Span(b.Exit.Sub(b.Started))
		}
		cause := b.Cause.Text
		if !x.fresh(cause) {
			if cause = string(b.Cause.Code); b.Cause.Certainty == api.Probably {
				cause = "probably " + cause
			}
		}
		rows = append(rows, []string{"", display.Time(b.Exit), cmp.Or(before, "-"), cmp.Or(ran, "-"), exitWords(b), cause})
	}
	p.Table(rows)
}
