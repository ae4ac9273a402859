package render

import (
	"fmt"
	"slices"
	"strings"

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

// answer is the first line: why the pod ended, and the gravest thing that went wrong. It also returns the texts that it has used.
func answer(e api.Ending) (line string, used []string) {
	line, used = Headline(e)+". ", []string{e.Cause.Text}
	others := slices.DeleteFunc(e.Gravest(), func(f api.Finding) bool { return f.Text == e.Cause.Text })
	ofTheEnd := slices.IndexFunc(others, func(f api.Finding) bool { return !f.At.Before(e.Start) })
	switch {
	case e.Stuck != nil:
		line, used = line+e.Stuck.Text+". ", append(used, e.Stuck.Text)
	case ofTheEnd >= 0:
		line, used = line+others[ofTheEnd].Sentence()+". ", append(used, others[ofTheEnd].Text)
	case len(others) > 0 && e.Ended:
		line, used = line+"Earlier: "+others[0].Sentence()+". ", append(used, others[0].Text)
	}
	return strings.TrimSpace(line + outcomeWords[e.Outcome]), used
}

// outcomeWords has the outcomes that no finding speaks of.
var outcomeWords = map[api.Outcome]string{
	api.Clean:    "Nothing went wrong.",
	api.UnderWay: "It is still ending, so more may follow.",
	api.Unproven: "Whether all went well is unknown, because the record is not whole.",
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
