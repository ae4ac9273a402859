package story

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
)

const (
	reserveAnnotation = "crishim.io/reserve"
	// closeCall is how near its deadline a replayed exit may come before it
	// counts as a kill. No two drains take quite the same time.
	closeCall = 500 * time.Millisecond
)

// Verdict is what enforcing would do.
type Verdict string

// The verdicts.
const (
	WouldGain    Verdict = "would-gain"
	NoChange     Verdict = "no-change"
	WouldBeWorse Verdict = "would-be-worse"
	Enforced     Verdict = "enforced" // it was, so there is nothing to predict
	NoVerdict    Verdict = "unknown"
)

// Prediction is what enforcing would have done to one observed ending.
type Prediction struct {
	Verdict Verdict `json:"verdict"`
	Reason  string  `json:"reason"`
	// Reserves has the seconds that would save each container that a hold would get killed.
	Reserves map[string]int64 `json:"reserves,omitempty"`
	// CutShort says that an earlier deadline would kill a container, which no reserve prevents.
	CutShort bool `json:"cutShort,omitempty"`
}

// SafeWith returns the annotations under which enforcing does no harm.
func (p Prediction) SafeWith() map[string]string {
	if p.CutShort {
		return map[string]string{"crishim.io/mode": "observe"}
	}
	var reserves []string
	for _, name := range slices.Sorted(maps.Keys(p.Reserves)) {
		reserves = append(reserves, fmt.Sprintf("%s=%ds", name, p.Reserves[name]))
	}
	if reserves == nil {
		return nil
	}
	return map[string]string{reserveAnnotation: strings.Join(reserves, ", ")}
}

// Remedy is SafeWith in words.
func (p Prediction) Remedy() string {
	for key, value := range p.SafeWith() {
		return fmt.Sprintf("It is safe with the annotation %s: %q", key, value)
	}
	return ""
}

// reserveFor leaves room above what a container was seen to need.
func reserveFor(need time.Duration) int64 { return int64(math.Ceil(need.Seconds()*1.2 + 1)) }

// wouldBeKilled reports whether a container outlived a deadline that was only observed, and then exited by itself.
func (r *run) wouldBeKilled() bool {
	return !r.wouldKill.IsZero() && r.Exit.After(r.wouldKill) && !r.Killed
}

// predict is nil for a pod that has not been stopped, unless an observed rule would have stopped it.
func (s *telling) predict() *Prediction {
	e := &s.e
	switch {
	case !e.shutdown() && !e.WouldChange:
		return nil
	case e.Mode == "enforce" && !e.WouldChange:
		return &Prediction{Verdict: Enforced, Reason: "crishim enforces its rules for this pod"}
	case e.TimesUnsure || (e.Ended && slices.ContainsFunc(s.cast, func(r *run) bool { return !r.exited() })):
		return &Prediction{Verdict: NoVerdict, Reason: "The log lacks the time of an exit"}
	}
	p := &Prediction{Verdict: NoChange, Reason: "No container would have ended otherwise"}
	var gains, harms []string
	exits := map[string]time.Time{}
	for _, r := range s.cast {
		exit := s.replay(r, exits)
		deadline := grace.Earliest(r.Deadline, r.wouldKill)
		switch app := s.lastApp(); {
		case r.Role == journal.Ephemeral:
		case r.wouldBeKilled():
			p.CutShort = true
			harms = append(harms, fmt.Sprintf("%s would have killed %s %s before it had finished", r.wouldKillBy, r.Container, display.Span(r.Exit.Sub(r.wouldKill))))
		case r.Killed && !r.wouldKill.IsZero() && r.Exit.Sub(r.wouldKill) > time.Second:
			gains = append(gains, fmt.Sprintf("%s would have ended %s %s sooner", r.wouldKillBy, r.Container, display.Span(r.Exit.Sub(r.wouldKill))))
		case r.Killed || exit.Sub(r.Exit) <= blur:
		case exit.After(deadline.Add(-closeCall)) && !deadline.IsZero():
			if p.Reserves == nil {
				p.Reserves = map[string]int64{}
			}
			p.Reserves[r.Container] = reserveFor(r.need())
			harms = append(harms, fmt.Sprintf("%s needs %s to stop, and a hold would have left it %s", r.Container, display.Span(r.need()), display.Span(deadline.Sub(exit)+r.need())))
		case r.wouldHold && app != nil && app.Exit.Sub(r.Exit) > blur:
			gains = append(gains, fmt.Sprintf("%s would have served %s %s longer", r.Container, app.Container, display.Span(grace.Earliest(exit, app.Exit).Sub(r.Exit))))
		}
	}
	for _, c := range s.allChanges() {
		if gain := ruleGains[c.rule]; c.observed && gain != "" {
			gains = note(gains, c.rule+" would have "+gain)
		}
	}
	if harms != nil {
		p.Verdict, p.Reason = WouldBeWorse, strings.Join(harms, "; ")
	} else if gains != nil {
		p.Verdict, p.Reason = WouldGain, strings.Join(gains, "; ")
	}
	return p
}

// ruleGains has the rules whose gain is not in the times of the exits.
var ruleGains = map[string]string{
	"stop-on-completion": "stopped the sidecars once the app had finished",
	"stranded-sidecars":  "stopped the native sidecars that the kubelet left running",
	"hung-poststart":     "stopped the pod despite its postStart hook",
	"hung-prestop":       "sent SIGTERM despite the preStop hook",
	"huge-grace":         "let the containers drain",
	"sandbox-guard":      "let the containers drain",
	"exit-status":        "kept an exit code that the kubelet loses",
	"cancel-pull":        "kept a deleted pod from starting",
	"deliver-sigterm":    "got the stop signal past PID 1",
}

// release is when a container's own ending began: with its hook where that is held too, or else with SIGTERM.
func (r *run) release() time.Time {
	if r.holdsHook {
		return grace.Earliest(r.HookBegan, r.Term)
	}
	return r.Term
}

// need is the time that a container took from its release.
func (r *run) need() time.Duration { return r.Exit.Sub(r.release()) }

// replay returns when a container would have exited under enforcement. It is
// released at the last exit of those that it waits for, and no later than its
// reserve before its deadline. Then it takes as long as it was seen to.
func (s *telling) replay(r *run, exits map[string]time.Time) time.Time {
	if exit, known := exits[r.Container]; known {
		return exit
	}
	exits[r.Container] = r.Exit
	deadline := grace.Earliest(r.Deadline, r.wouldKill)
	if r.release().IsZero() || deadline.IsZero() || (s.e.Mode == "enforce" && !r.wouldHold) {
		return r.Exit
	}
	var awaited time.Time
	for _, other := range s.cast {
		// An early crishim did not record for whom a container waits.
		if slices.Contains(r.awaits, other.Container) || (r.awaits == nil && r.wouldHold && other != r && other.app()) {
			awaited = grace.Latest(awaited, s.replay(other, exits))
		}
	}
	if !awaited.IsZero() {
		release := grace.Latest(r.release(), grace.Earliest(awaited, deadline.Add(-cmp.Or(r.reserve, grace.Minimum))))
		exits[r.Container] = release.Add(r.need())
	}
	return exits[r.Container]
}
