package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/stop/machine"
)

// change is what matters of a record of something that crishim did, or would have.
type change struct {
	at                           time.Time
	event                        journal.Event
	code                         journal.Code
	method, container, waitedFor string
	rule, limitedBy, reason      string
	observed                     bool
	asked, sent                  *int64
	held                         time.Duration
	count                        int64
}

func changeOf(r *journal.Record) change {
	return change{
		r.Time, r.Event, r.Code, r.Method, r.Container, r.WaitedFor, r.Rule, r.LimitedBy, r.Reason,
		r.Observed, r.Asked, r.Sent, api.Seconds(r.HeldSeconds), r.Count,
	}
}

// allChanges returns those to the pod, the final runs and the containers that run on, in order.
func (d *diagnosis) allChanges() []change {
	changes := slices.Clone(d.changes)
	for _, r := range d.runs {
		if !r.exited() || slices.Contains(d.final, r) {
			changes = append(changes, r.changes...)
		}
	}
	slices.SortStableFunc(changes, func(a, b change) int { return a.at.Compare(b.at) })
	return changes
}

// describeChanges says what crishim did, and in which mode if the log does not.
func (d *diagnosis) describeChanges() {
	e, mode := &d.e, ""
	e.Changes = []string{}
	for _, c := range d.allChanges() {
		rules := strings.Join(slices.Compact([]string{c.rule, cmp.Or(c.limitedBy, c.rule)}), ", ")
		e.Changes, e.WouldChange = append(e.Changes, did(c.observed, d.named(c.container).withItsSignal(d.words(c)), rules)), e.WouldChange || c.observed
		if e.Changed = e.Changed || !c.observed; c.rule == machine.StopOrder {
			mode = map[bool]string{true: "observe", false: "enforce"}[c.observed]
		}
	}
	for _, r := range d.final {
		if r.wouldBeKilled() {
			e.Changes = append(e.Changes, did(true, fmt.Sprintf("killed %s %s before it had finished", r.Container, display.Span(r.overrun())), r.wouldKillBy))
		}
	}
	for i, n := range []int{d.absorbed, d.wouldAbsorb} {
		if observed := i == 1; n > 0 {
			e.Changes = append(e.Changes, did(observed, "answered "+display.Count(n, "call")+" of the kubelet's repeated removals", "remove-once"))
		}
	}
	said := map[string]bool{}
	e.Changes = slices.DeleteFunc(e.Changes, func(change string) bool {
		again := said[change]
		said[change] = true
		return again
	})
	e.Mode = cmp.Or(d.mode, mode)
}

func did(observed bool, what, rule string) string {
	if observed {
		return fmt.Sprintf("Would have %s [%s]", what, rule)
	}
	return fmt.Sprintf("%s%s [%s]", strings.ToUpper(what[:1]), what[1:], rule)
}

func (d *diagnosis) words(c change) string {
	subject, because := c.method, ""
	if c.container != "" {
		subject += " for " + c.container
	}
	if c.reason != "" {
		because = ": " + c.reason
	}
	stop, own := c.method == "StopContainer", c.event == journal.Originated
	switch {
	case c.code == journal.AwaitedWorkers:
		return fmt.Sprintf("kept SIGTERM from %s's PID 1 for %s, while its workers stopped", c.container, display.Span(c.held))
	case c.event == journal.Held && stop:
		return "held " + c.container + "'s SIGTERM" + d.holdWords(c)
	case c.event == journal.Held && c.method == "ExecSync":
		return "held " + c.container + "'s preStop hook" + d.holdWords(c)
	case c.event == journal.Held && c.observed:
		return "held " + subject + because
	case c.event == journal.Held:
		return fmt.Sprintf("held %s for %s%s", subject, display.Span(c.held), because)
	case c.event == journal.Changed && c.asked != nil && c.sent != nil:
		return fmt.Sprintf("changed %s's timeout from %d s to %d s", c.container, *c.asked, *c.sent)
	case own && stop && c.sent != nil && *c.sent == 0:
		return "sent " + c.container + " SIGKILL at its deadline"
	case own && stop && c.held > 0:
		return "sent " + c.container + " a stop of its own, after holding it" + d.holdWords(c)
	case own && stop:
		return "sent " + c.container + " a stop of its own"
	case own && c.method == "PreStop" && c.observed:
		return "run " + c.container + "'s preStop hook"
	case own && c.method == "PreStop":
		return "ran " + c.container + "'s preStop hook"
	case c.code == journal.DeliveredSignal:
		return fmt.Sprintf("delivered SIGTERM to %s below %s's PID 1", display.Count(c.count, "process"), c.container)
	case c.code == journal.SentBeforeKillSignal:
		return "sent " + c.container + " " + c.reason + " for a dump, which explain --logs shows"
	case c.code == journal.RanBeforeKillCommand:
		return "started " + c.container + "'s command for a dump, which explain --logs shows"
	case c.code == journal.RepeatedSignal:
		return "sent " + c.container + " its stop signal again, once it could hear it"
	case c.code == journal.DirectSignal:
		return "signalled " + c.container + " directly, since it had clients and the runtime is slower"
	case c.code == journal.ProxyDrainBegun:
		return "told " + c.container + " to send its clients away"
	case c.code == journal.ProxyDrainFailed:
		return "tried the command that has " + c.container + " send its clients away, which failed"
	case own:
		return "called " + subject + because
	}
	return "answered " + subject + because
}

// holdWords says how long a hold lasted and why it ended. It goes by the exits
// on record, which crishim may not have known of at the time.
func (d *diagnosis) holdWords(c change) string {
	length := " for " + display.Span(c.held)
	if c.observed && (c.sent == nil || c.code == journal.ExitedMeanwhile || c.code == journal.AwaitedProxyDrain) { // the real call went ahead, and ended first
		switch {
		case c.code == journal.SiblingCheck, c.code == journal.DeletionCheck, c.code == journal.AwaitedProxyDrain:
			return " for a moment" + strings.Replace(holdEnds[c.code], "NAME", c.waitedFor, 1)
		case c.rule == machine.Drain:
			return ", for a drain"
		case c.waitedFor == "":
			return ""
		}
		return ", to wait for " + c.waitedFor
	}
	i := slices.IndexFunc(d.runs, func(r *run) bool { return r.Container == c.waitedFor })
	if i >= 0 && d.runs[i].exited() && !d.runs[i].Exit.After(c.at) && c.code != journal.SiblingCheck {
		if late := c.at.Sub(d.runs[i].Exit); late > time.Second {
			return fmt.Sprintf("%s, until it learned of %s's exit %s earlier", length, c.waitedFor, display.Span(late))
		}
		return length + ", until " + c.waitedFor + " had exited"
	}
	return length + strings.Replace(holdEnds[c.code], "NAME", c.waitedFor, 1)
}

var holdEnds = map[journal.Code]string{
	journal.AwaitedExit:         ", until NAME had exited",
	journal.ReserveReached:      ", until its reserve began with NAME still running",
	journal.HardLimit:           ", until a hard limit left it no more time to wait",
	journal.AwaitedInVain:       ", until NAME turned out not to be stopping, or not to hear its signal",
	journal.ExitedMeanwhile:     ", until it exited by itself",
	journal.SiblingCheck:        ", to see whether NAME was stopping too",
	journal.DeletionCheck:       ", to see whether the pod was deleted",
	journal.AwaitedHook:         ", for its preStop hook",
	journal.Overruled:           ", until the hold was overruled",
	journal.CallerLeft:          ", until the call ended",
	journal.TrafficCeased:       ", until requests had ceased",
	journal.SleepKept:           ", so that NAME kept the head start that it had without the drain",
	journal.AwaitedAnswers:      ", while it sent its last answers",
	journal.DrainChatter:        ", until only connections from before the delete were in use, and their time was up",
	journal.AwaitedProxyDrain:   ", while its proxy was told to send its clients away",
	journal.AppStoppedListening: ", until the app had closed its port while clients still came",
	journal.DrainFloor:          ", until the drain's floor was reached",
	journal.DrainFloorCut:       ", until its time to drain was up, before the floor",
	journal.DrainLimit:          ", until its time to drain was up, with requests still arriving",
}
