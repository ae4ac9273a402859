package diagnose

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/stop/machine"
)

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
func (d *diagnosis) shareTakeover() {
	var latest time.Time
	for _, r := range d.final {
		latest = grace.Latest(latest, r.wouldTakeOver)
	}
	for _, r := range d.final {
		r.wouldTakeOver = cmp.Or(r.wouldTakeOver, latest)
	}
}

// terms hashes what decides whether a hold does harm.
func (d *diagnosis) terms() string {
	terms := []string{d.e.Mode, fmt.Sprint(d.wouldDeliver(), d.hardGrace)}
	for _, r := range d.final {
		if r.awaits != nil {
			terms = append(terms, fmt.Sprint(r.Container, r.specGrace, r.awaits, r.reserve, r.holdsHook))
		}
	}
	slices.Sort(terms)
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE(fmt.Append(nil, terms)))
}

// lastAwaited returns the last to exit of the app and of those that a container waits for, or nil.
func (d *diagnosis) lastAwaited(r *run) *run {
	last := d.lastApp()
	for _, other := range d.final {
		if slices.Contains(r.awaits, other.Container) && (last == nil || other.Exit.After(last.Exit)) {
			last = other
		}
	}
	return last
}

// predict is nil for a pod that has not been stopped, unless an observed rule would have stopped it.
func (d *diagnosis) predict() *api.Prediction {
	e := &d.e
	switch {
	case !e.Shutdown() && !e.WouldChange:
		return nil
	case e.Mode == "enforce" && !e.WouldChange:
		return new(api.AlreadyEnforced())
	case e.TimesUnsure || (e.Ended && slices.ContainsFunc(d.final, func(r *run) bool { return !r.exited() })):
		return &api.Prediction{Verdict: api.NoVerdict, Reason: "The log lacks the time of an exit", Terms: d.terms()}
	}
	p := &api.Prediction{Verdict: api.NoChange, Reason: "No container would have ended better or worse", Terms: d.terms()}
	var gains, harms []string
	enforced := d.dryRun()
	for _, r := range d.final {
		course, ran := enforced[r.Container]
		switch app := d.lastAwaited(r); {
		case r.Role == api.Ephemeral:
		case r.wouldBeKilled():
			p.CutShort = true
			harms = append(harms, fmt.Sprintf("%s would have killed %s %s before it had finished", r.wouldKillBy, r.Container, display.Span(r.overrun())))
		case r.Killed && !r.wouldKill.IsZero() && r.Exit.Sub(r.wouldKill) > time.Second:
			gains = append(gains, fmt.Sprintf("%s would have ended %s %s sooner", r.wouldKillBy, r.Container, display.Span(r.Exit.Sub(r.wouldKill))))
		case r.Killed && r.Term.IsZero() && !r.wouldTerm.IsZero():
			gains = append(gains, r.Container+" would have had a SIGTERM before it was killed")
		case d.wouldDeliver() && r.wouldBeReached():
			gains = append(gains, "deliver-sigterm would have got the stop signal past "+r.Container+"'s PID 1")
		case r.Killed || !ran:
		case r.leftTooLittle(course):
			d.addReserves(r, p)
			harms = append(harms, fmt.Sprintf("%s needs %s to stop, and a hold would have left it %s", r.Container, display.Span(r.need()), display.Span(r.timeLeft(course))))
		case r.wouldHold && app != nil && r.servesLonger(app, enforced) > blur:
			gains = append(gains, fmt.Sprintf("%s would have served %s %s longer", r.Container, app.Container, display.Span(r.servesLonger(app, enforced))))
		}
	}
	for _, c := range d.allChanges() {
		if gain := ruleGains[c.rule]; c.observed && gain != "" {
			gains = note(gains, c.rule+" would have "+gain)
		}
	}
	if gain := d.drainGain(); gain != "" {
		gains = append(gains, gain)
	}
	if harms != nil {
		p.Verdict, p.Reason = api.WouldBeWorse, strings.Join(harms, "; ")
		if slices.ContainsFunc(d.final, func(r *run) bool { return !r.wouldKill.IsZero() || !r.wouldDrain.IsZero() }) {
			p.Terms = "" // the log has neither the ceiling nor drain.max
		}
	} else if gains != nil {
		p.Verdict, p.Reason = api.WouldGain, strings.Join(gains, "; ")
	}
	if past := d.pastGrace(enforced); harms == nil && past > time.Second {
		p.Reason += "; the pod would have run " + display.Span(past) + " past its grace"
	}
	return new(p.Given(d.optedOut))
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
}

func (d *diagnosis) wouldDeliver() bool { return slices.Contains(d.asks, machine.DeliverSigterm) }
