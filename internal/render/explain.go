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

// Headline is the cause in one sentence, without its full stop.
func Headline(e api.Ending) string {
	for _, f := range e.Findings {
		if !e.Ended && f.Kind == string(e.Cause.Code) && f.Text == e.Cause.Text {
			return f.Sentence()
		}
	}
	return e.Cause.Text
}

// summary says when the pod ended and how long that took, without a full stop.
func summary(e api.Ending) string {
	if !e.Ended {
		return "That was at " + display.Time(e.End) + ". The log does not have the end of the pod itself"
	}
	summary := "It began to end at " + display.Time(e.Start)
	switch {
	case len(e.Containers) == 0:
		summary += ", with no container running that the log knows of"
	case slices.ContainsFunc(e.Containers, func(b api.Termination) bool { return b.Exit.IsZero() }):
		summary += ", and the log does not have every container's exit"
	case e.TimesUnsure:
		return summary + ", and how long it took is unknown"
	case !e.Shutdown():
		return "Its last container exited at " + display.Time(slices.MaxFunc(e.Containers, func(a, b api.Termination) int { return a.Exit.Compare(b.Exit) }).Exit)
	default:
		summary += ", and its containers took " + display.Span(e.Took())
		if e.Cut == nil && e.GraceSeconds > 0 {
			summary += " of a grace of " + display.Span(e.Grace())
		}
		if lag(e) > 0 && e.Took() > e.Grace() {
			summary += ", which began to count " + display.Span(lag(e)) + " late"
		}
	}
	switch cut := e.Cut; {
	case cut == nil || (cut.GraceSeconds == 0 && e.GraceSeconds == 0):
	case cut.GraceSeconds == 0:
		summary += "; it was force-deleted at " + display.Span(cut.At.Sub(e.Start))
	default:
		summary += fmt.Sprintf("; another delete at %s cut its grace to %d s", display.Span(cut.At.Sub(e.Start)), cut.GraceSeconds)
	}
	return summary
}

// Explain prints an ending: its cause, its timeline, what crishim did and what
// to change. If at is set and nearer to a restart than to the end, that restart leads.
func Explain(p *display.Printer, e api.Ending, at time.Time) {
	where := ""
	if e.Node != "" {
		where = "  on node " + e.Node
	}
	p.Line("%s  UID %s  (%s)%s\n", e.Name(), e.UID, e.Workload, where)
	if far := e.Distance(at); !at.IsZero() && far > 5*time.Minute {
		p.Line("The log has no death of it at %s. This is the nearest, %s away.\n", display.Time(at), display.Span(far))
	}
	if i := slices.IndexFunc(e.History, func(b api.Termination) bool { return b.Exit.Sub(at).Abs() == e.Distance(at) }); i >= 0 && !at.IsZero() && e.History[i].Exit.Before(e.Start) {
		printCause(p, e.History[i].Cause.Text+", at "+display.Time(e.History[i].Exit), e.History[i].Cause)
		p.Line("\nLater:")
	}
	printCause(p, Headline(e), e.Cause)
	p.Line("%s.", summary(e))
	if e.Stuck != nil {
		p.Line("%s %s.", p.Paint(display.Red, "It is stuck since "+display.Time(e.Stuck.Since)+"."), e.Stuck.Text)
		if e.Stuck.On != api.OnFinalizers && len(e.Stuck.Finalizers) > 0 {
			p.Line("After that it waits for the finalizers %s.", strings.Join(e.Stuck.Finalizers, ", "))
		}
	}
	printChart(p, e)
	printHistory(p, e)

	list := func(title string, colour display.Colour, sentences []string) {
		if len(sentences) > 0 {
			p.Line("\n%s", p.Paint(colour, title))
		}
		for _, sentence := range sentences {
			p.Line("  - %s", sentence)
		}
	}
	if list("What crishim did", display.Cyan, e.Changes); len(e.Changes) == 0 {
		p.Line("\nThe log has no change by crishim.")
	}
	switch list("What went wrong", display.Red, e.Problems); e.Outcome {
	case api.Clean:
		p.Line("\nNothing went wrong.")
	case api.UnderWay:
		p.Line("\nThe pod is still ending, so more may follow.")
	case api.Unproven:
		p.Line("\nWhether all went well is unknown, because the record is not whole.")
	}
	if v := e.Prediction; v != nil && (v.Verdict == api.WouldGain || v.Verdict == api.WouldBeWorse) {
		list("Under enforcement it "+v.Verdict.Words(), display.Yellow, []string{strings.TrimSuffix(v.Reason+". "+v.Remedy(), ". ")})
	} else if v != nil && v.Verdict == api.OptedOut {
		list("It has opted out of enforcement", display.Plain, []string{v.Reason + ". " + v.Remedy()})
	}
	list("What to change", display.Yellow, advice(e))
	list("What the log lacks", display.Plain, e.Gaps)
}

func advice(e api.Ending) (sentences []string) {
	for _, f := range e.Findings {
		switch {
		case f.Hint:
			sentences = append(sentences, strings.TrimSuffix(f.Text+". "+f.Advice.Text, ". "))
		case f.Advice.Text != "" && f.Container != "":
			sentences = append(sentences, f.Container+": "+f.Advice.Text)
		case f.Advice.Text != "":
			sentences = append(sentences, f.Advice.Text)
		}
	}
	return slices.Compact(sentences)
}

func printCause(p *display.Printer, headline string, cause api.Cause) {
	p.Line("%s.", p.Paint(display.Bold, headline))
	if cause.Evidence != "" {
		p.Line("  Evidence: %s.", cause.Evidence)
	}
	if cause.WouldTell != "" {
		p.Line("  %s.", cause.WouldTell)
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

func printHistory(p *display.Printer, e api.Ending) {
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
		rows = append(rows, []string{"", display.Time(b.Exit), cmp.Or(before, "-"), cmp.Or(ran, "-"), exitWords(b), b.Cause.Text})
	}
	p.Table(rows)
}
