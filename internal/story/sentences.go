package story

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/terminate"
)

// Changes says what crishim did to the pod, or in observe mode would have done.
func (e Ending) Changes() (sentences []string) {
	absorbed := map[bool]int{}
	for _, r := range e.records {
		switch {
		case !r.Intervened() || (r.Time.Before(e.Start) && r.ContainerID != ""):
		case r.Rule == "remove-once":
			absorbed[r.Observed]++
		default:
			sentences = append(sentences, change(r))
		}
	}
	for _, b := range e.Bars {
		if b.overCeiling() {
			sentences = append(sentences, did(true, fmt.Sprintf("killed %s %s before it had finished", b.Container, display.Span(b.Exit.Sub(b.wouldKill))), terminate.ClampGrace))
		}
	}
	for _, observed := range []bool{false, true} {
		if n := absorbed[observed]; n > 0 {
			sentences = append(sentences, did(observed, fmt.Sprintf("answered %s of the kubelet's repeated removals", count(n, "call")), "remove-once"))
		}
	}
	return slices.Compact(sentences)
}

func did(observed bool, what, rule string) string {
	if observed {
		return fmt.Sprintf("Would have %s [%s]", what, rule)
	}
	return fmt.Sprintf("%s%s [%s]", strings.ToUpper(what[:1]), what[1:], rule)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func change(r journal.Record) string {
	subject := r.Method
	if r.Container != "" {
		subject += " for " + r.Container
	}
	stop, because := r.Method == "StopContainer", ""
	if r.Reason != "" {
		because = ": " + r.Reason
	}
	var what string
	switch {
	case r.Event == journal.Held && stop && r.Observed && r.Sent == nil:
		what = fmt.Sprintf("held %s's SIGTERM%s", r.Container, strings.TrimSuffix(because, ", and the call ended first"))
	case r.Event == journal.Held && stop:
		what = fmt.Sprintf("held %s's SIGTERM for %s%s", r.Container, display.Span(heldFor(r)), because)
	case r.Event == journal.Held && r.Observed:
		what = "held " + subject + because
	case r.Event == journal.Held:
		what = fmt.Sprintf("held %s for %s%s", subject, display.Span(heldFor(r)), because)
	case r.Event == journal.Changed && r.Asked != nil && r.Sent != nil:
		what = fmt.Sprintf("changed %s's timeout from %d s to %d s", r.Container, *r.Asked, *r.Sent)
	case r.Event == journal.Originated && stop && r.Sent != nil && *r.Sent == 0:
		what = fmt.Sprintf("killed %s at its deadline", r.Container)
	case r.Event == journal.Originated && stop:
		what = fmt.Sprintf("sent %s a stop of its own%s", r.Container, because)
	case r.Event == journal.Originated && r.Method == "PreStop":
		what = fmt.Sprintf("run %s's preStop hook", r.Container)
		if !r.Observed {
			what = "ran" + what[len("run"):]
		}
	case r.Event == journal.Originated:
		what = "called " + subject + because
	default:
		what = "answered " + subject + because
	}
	return did(r.Observed, what, strings.Join(slices.Compact([]string{r.Rule, cmp.Or(r.LimitedBy, r.Rule)}), ", "))
}

// Problems says what went wrong in the pod's ending.
func (e Ending) Problems() (sentences []string) {
	say := func(format string, args ...any) { sentences = append(sentences, fmt.Sprintf(format, args...)) }
	for _, b := range e.Bars {
		if !b.HookBegan.IsZero() && !b.Term.IsZero() && (b.HookEnded.IsZero() || b.HookEnded.After(b.Term.Add(blur))) {
			say("%s's preStop hook was still running after %s, when SIGTERM could wait no longer", b.Container, display.Span(b.Term.Sub(b.HookBegan)))
		}
		switch {
		case b.OOM:
			say("%s ran out of memory", b.Container)
		case b.Killed && b.Term.IsZero():
			say("%s was killed with no SIGTERM", b.Container)
		case b.Killed && b.Term.Sub(b.Held) > b.Exit.Sub(b.Term) && !b.Held.IsZero():
			say("%s was killed %s after its SIGTERM, which had been held for most of the grace", b.Container, display.Span(b.Exit.Sub(b.Term)))
		case b.Killed:
			say("%s ignored SIGTERM and was killed after %s", b.Container, display.Span(b.Exit.Sub(b.Term)))
		case b.ExitCode != nil && *b.ExitCode != 0 && (b.Term.IsZero() || *b.ExitCode != 143):
			say("%s exited with code %d", b.Container, *b.ExitCode)
		}
		if e.sidecarFirst(b) {
			say("The sidecar %s exited %s before %s", b.Container, display.Span(e.lead(b)), e.lastApp().Container)
		}
	}
	for _, r := range e.records {
		switch {
		case r.Event == journal.Warning && r.Container != "":
			say("%s: %s", r.Container, r.Reason)
		case r.Event == journal.Warning:
			say("%s", r.Reason)
		case r.Event == journal.Failed && !r.Time.Before(e.Start):
			say("A stop of %s ended with %s", r.Container, r.Reason)
		}
	}
	return slices.Compact(sentences)
}

// Summary is one line on the whole ending.
func (e Ending) Summary() string {
	began := e.Start.Local().Format("2006-01-02 15:04:05 MST")
	took := display.Span(e.Took())
	switch cut := e.cutBy; {
	case cut.Asked != nil && *cut.Asked == 0:
		took += "; it was force-deleted at " + display.Span(cut.Time.Sub(e.Start))
	case cut.Asked != nil:
		took += fmt.Sprintf("; another delete at %s cut its grace to %d s", display.Span(cut.Time.Sub(e.Start)), *cut.Asked)
	case e.Grace() > 0:
		took += " of a grace of " + display.Span(e.Grace())
	}
	switch {
	case e.Deleted && e.Over:
		return fmt.Sprintf("Deleted at %s, and ended after %s", began, took)
	case e.Deleted:
		return fmt.Sprintf("Deleted at %s; the log does not have its end", began)
	case e.Over:
		return fmt.Sprintf("Began to end at %s, and took %s", began, took)
	}
	return fmt.Sprintf("The log does not have this pod's end; its last event was at %s", began)
}

// Outcome is a few words on how a container ended.
func (b Bar) Outcome() string {
	switch {
	case b.ExitCode == nil:
		return "no exit seen"
	case b.OOM:
		return fmt.Sprintf("out of memory, exit %d", *b.ExitCode)
	case b.Killed:
		return fmt.Sprintf("SIGKILL, exit %d", *b.ExitCode)
	}
	return fmt.Sprintf("exit %d", *b.ExitCode)
}
