package story

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/stop/machine"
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
	OptedOut     Verdict = "opted-out" // it would be worse, but has the annotation that prevents that
	Enforced     Verdict = "enforced"  // it was, so there is nothing to predict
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
	// Terms is a hash of the mode, the grace, the order and the reserves. It is empty if more than those decided a harm.
	Terms string `json:"terms,omitempty"`
}

var alreadyEnforced = Prediction{Verdict: Enforced, Reason: "crishim enforces its rules for this pod"}

// SafeWith returns the annotations under which enforcing does no harm.
func (p Prediction) SafeWith() map[string]string {
	if p.Verdict == OptedOut {
		return nil
	}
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
	if p.Verdict == OptedOut {
		return "Keep the annotation crishim.io/mode, which prevents that"
	}
	for key, value := range p.SafeWith() {
		remedy := fmt.Sprintf("It is safe with the annotation %s: %q", key, value)
		if key == reserveAnnotation {
			remedy += ", beside any other containers that this annotation names already"
		}
		return remedy
	}
	return ""
}

// reserveFor leaves room above what a container was seen to need.
func reserveFor(need time.Duration) int64 { return int64(math.Ceil(need.Seconds()*1.2 + 1)) }

// wouldBeKilled reports whether a container outlived a deadline that was only observed, and then exited by itself.
func (r *run) wouldBeKilled() bool {
	sameTime := r.headStart() > 0 && grace.Near(r.wouldKill.Add(r.headStart()), r.Deadline, blur)
	return !r.wouldKill.IsZero() && r.overrun() > 0 && !r.Killed && !sameTime
}

// overrun is by how much. A SIGTERM that would have come sooner brings the exit forward as well.
func (r *run) overrun() time.Duration {
	sooner := r.headStart()
	if !r.wouldTerm.IsZero() && r.wouldTerm.Before(r.Term) {
		sooner = max(sooner, r.Term.Sub(r.wouldTerm))
	}
	return r.Exit.Add(-sooner).Sub(r.wouldKill)
}

// headStart is how much sooner than the kubelet an observed late-kubelet would have begun. That moves
// the hooks and the exits as it moves the deadline, which the observed records cannot show.
func (r *run) headStart() time.Duration {
	if r.wouldKillBy != machine.LateKubelet || r.wouldTakeOver.IsZero() {
		return 0
	}
	return max(r.asked().Sub(r.wouldTakeOver), 0)
}

// shareTakeover gives the pod's takeover to the containers that were still held when the kubelet came.
func (s *telling) shareTakeover() {
	var latest time.Time
	for _, r := range s.cast {
		latest = grace.Latest(latest, r.wouldTakeOver)
	}
	for _, r := range s.cast {
		r.wouldTakeOver = cmp.Or(r.wouldTakeOver, latest)
	}
}

// terms hashes what decides whether a hold does harm.
func (s *telling) terms() string {
	terms := []string{s.e.Mode, fmt.Sprint(s.wouldDeliver())}
	for _, r := range s.cast {
		if r.awaits != nil {
			terms = append(terms, fmt.Sprint(r.Container, r.specGrace, r.awaits, r.reserve, r.holdsHook))
		}
	}
	slices.Sort(terms)
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE(fmt.Append(nil, terms)))
}

// lastAwaited returns the last to exit of the app and of those that a container waits for, or nil.
func (s *telling) lastAwaited(r *run) *run {
	last := s.lastApp()
	for _, other := range s.cast {
		if slices.Contains(r.awaits, other.Container) && (last == nil || other.Exit.After(last.Exit)) {
			last = other
		}
	}
	return last
}

// predict is nil for a pod that has not been stopped, unless an observed rule would have stopped it.
func (s *telling) predict() *Prediction {
	e := &s.e
	switch {
	case !e.Shutdown() && !e.WouldChange:
		return nil
	case e.Mode == "enforce" && !e.WouldChange:
		return new(alreadyEnforced)
	case e.TimesUnsure || (e.Ended && slices.ContainsFunc(s.cast, func(r *run) bool { return !r.exited() })):
		return &Prediction{Verdict: NoVerdict, Reason: "The log lacks the time of an exit", Terms: s.terms()}
	}
	p := &Prediction{Verdict: NoChange, Reason: "No container would have ended otherwise", Terms: s.terms()}
	var gains, harms []string
	fates := map[*run]fate{}
	for _, r := range s.cast {
		f := s.replay(r, fates)
		switch app := s.lastAwaited(r); {
		case r.Role == journal.Ephemeral:
		case r.wouldBeKilled():
			p.CutShort = true
			harms = append(harms, fmt.Sprintf("%s would have killed %s %s before it had finished", r.wouldKillBy, r.Container, display.Span(r.overrun())))
		case r.Killed && !r.wouldKill.IsZero() && r.Exit.Sub(r.wouldKill) > time.Second:
			gains = append(gains, fmt.Sprintf("%s would have ended %s %s sooner", r.wouldKillBy, r.Container, display.Span(r.Exit.Sub(r.wouldKill))))
		case r.Killed && r.Term.IsZero() && !r.wouldTerm.IsZero():
			gains = append(gains, r.Container+" would have had a SIGTERM before it was killed")
		case r.Killed && r.Unheard && s.wouldDeliver():
			gains = append(gains, "deliver-sigterm would have got the stop signal past "+r.Container+"'s PID 1")
		case r.Killed || f.exit.Sub(r.Exit) <= blur:
		case f.exit.After(f.deadline.Add(-closeCall)):
			s.save(r, p)
			harms = append(harms, fmt.Sprintf("%s needs %s to stop, and a hold would have left it %s", r.Container, display.Span(s.need(r)), display.Span(f.deadline.Sub(f.exit)+s.need(r))))
		case r.wouldHold && app != nil && app.Exit.Sub(r.Exit) > blur:
			gains = append(gains, fmt.Sprintf("%s would have served %s %s longer", r.Container, app.Container, display.Span(grace.Earliest(f.exit, app.Exit).Sub(r.Exit))))
		}
	}
	for _, c := range s.allChanges() {
		if gain := ruleGains[c.rule]; c.observed && gain != "" && (c.rule != machine.Drain || e.LateRequests > 0) {
			gains = note(gains, c.rule+" would have "+gain)
		}
	}
	if harms != nil {
		p.Verdict, p.Reason = WouldBeWorse, strings.Join(harms, "; ")
		if slices.ContainsFunc(s.cast, func(r *run) bool { return !r.wouldKill.IsZero() || !r.wouldDrain.IsZero() }) {
			p.Terms = "" // the log has neither the ceiling nor drain.max
		}
	} else if gains != nil {
		p.Verdict, p.Reason = WouldGain, strings.Join(gains, "; ")
	}
	return new(p.given(s.optedOut))
}

// given returns the prediction for a pod that has opted out, or has not. That is the one remedy for being cut short.
func (p Prediction) given(optedOut bool) Prediction {
	if p.CutShort && optedOut {
		p.Verdict = OptedOut
	} else if p.CutShort {
		p.Verdict = WouldBeWorse
	}
	return p
}

// ruleGains has the rules whose gain is not in the times of the exits.
var ruleGains = map[string]string{
	machine.StopOnCompletion: "stopped the sidecars once the app had finished",
	machine.StrandedSidecars: "stopped the native sidecars that the kubelet left running",
	machine.HungPostStart:    "stopped the pod while the kubelet did not",
	machine.HungPreStop:      "sent SIGTERM despite the preStop hook",
	machine.HugeGrace:        "let the containers drain",
	machine.SandboxGuard:     "let the containers drain",
	"exit-status":            "kept an exit code that the kubelet loses",
	"cancel-pull":            "kept a deleted pod from starting",
	machine.Drain:            "held SIGTERM while requests arrived",
}

func (s *telling) wouldDeliver() bool { return slices.Contains(s.asks, machine.DeliverSigterm) }

// save finds the reserves that leave a container the time that it needs.
func (s *telling) save(r *run, p *Prediction) {
	if p.Reserves == nil {
		p.Reserves = map[string]int64{}
	}
	if r.Role != journal.Native {
		p.Reserves[r.Container] = max(p.Reserves[r.Container], reserveFor(s.need(r)))
		return
	}
	// The kubelet stops a native sidecar after the others, so their reserves must have room for it.
	var natives time.Duration
	for _, other := range s.cast {
		if other.Role == journal.Native && !other.release().IsZero() {
			natives += s.need(other)
		}
	}
	for _, other := range s.cast {
		if other.Role != journal.Native && (other.awaits != nil || !other.wouldDrain.IsZero()) && !other.release().IsZero() {
			p.Reserves[other.Container] = max(p.Reserves[other.Container], reserveFor(s.need(other)+natives))
		}
	}
}
