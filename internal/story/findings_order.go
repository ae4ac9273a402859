package story

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/order"
)

// lastApp returns the app container that exited last, or nil.
func (s *telling) lastApp() (last *run) {
	for _, r := range s.cast {
		if r.app() && r.exited() && (last == nil || r.Exit.After(last.Exit)) {
			last = r
		}
	}
	return last
}

// notSidecars must drain beside or before the app, or are what people call the app.
var notSidecars = []string{"queue-proxy", "daprd", "wait", "app", "main"}

// orderFindings say that a container left the app to end alone.
func (s *telling) orderFindings(r *run) []Finding {
	app := s.lastApp()
	if app == nil || !r.exited() || !r.stopped() || s.e.TimesUnsure {
		return nil
	}
	lead := app.Exit.Sub(r.Exit)
	// An early crishim did not record for whom a container waits.
	if orderIsOff := s.witnessed && r.awaits == nil && !r.Term.IsZero() && r.Role != journal.Native; r.Sidecar && lead > blur && !orderIsOff {
		text := fmt.Sprintf("The sidecar %s exited %s before %s", r.Container, display.Span(lead), app.Container)
		return []Finding{{Kind: sidecarFirst, Text: text, Advice: s.orderAdvice(r)}}
	}
	// A last container that was killed or held says nothing of who needs whom.
	_, workload, _ := strings.Cut(s.workload, "/")
	if !r.app() || slices.Contains(notSidecars, r.Container) || strings.HasPrefix(workload, r.Container) || lead <= time.Second ||
		app.Killed || !app.Held.IsZero() || app.wouldHold || r.Term.Sub(app.asked()).Abs() > sameEnding {
		return nil
	}
	return []Finding{{
		Kind: "may-be-sidecar", Hint: true, Text: fmt.Sprintf("%s exited %s before %s", r.Container, display.Span(lead), app.Container),
		Advice: fmt.Sprintf("If %s needs it, annotate the pod with crishim.io/stop-order: %q", app.Container, r.Container),
	}}
}

func (s *telling) orderAdvice(r *run) string {
	const enforce = "set mode: enforce, and remove any crishim.io/mode annotation"
	switch p := s.e.Prediction; {
	case s.cutShort:
		return ""
	case r.Role == journal.Native && !r.wouldHold: // no annotation moves it
		return "The kubelet stops a native sidecar early only when the grace runs out, or when its own preStop hook ends it"
	case r.wouldHold && p != nil && p.Verdict == WouldBeWorse:
		return "Enforcing would hold it, but do harm as the pod is now. " + p.Remedy()
	case r.wouldHold && (p == nil || p.Verdict == NoVerdict):
		return "crishim would have held it, but the log does not show whether that is safe"
	case r.wouldHold && p.Verdict != WouldGain:
		return ""
	case r.wouldHold:
		return "crishim would have held it: " + enforce
	case !r.Held.IsZero() && r.Term.Sub(r.Held) > time.Second: // as long as it could be
		return ""
	case r.Term.IsZero() && r.hookKind != "":
		return "Its own preStop hook ended it: remove that hook"
	case r.reserve >= order.Forever:
		return "It was not held, because an earlier hold on this node cut it short, or the app outlasted two in a row. To have it held, give it the time that it needs with " + reserveAnnotation
	case s.e.GraceSeconds > 0 && r.reserve >= s.e.Grace():
		advice := "set " + s.moreGrace()
		if need := reserveFor(s.need(r)); !r.Killed && need < s.e.GraceSeconds {
			advice = fmt.Sprintf("lower it with %s, to no less than %d s, or %s", reserveAnnotation, max(need, int64(grace.Minimum.Seconds())), advice)
		}
		return fmt.Sprintf("It was not held, because its reserve of %s takes the whole grace: %s", display.Span(r.reserve), advice)
	}
	return "It was not held: check crishim.io/stop-order, and that crishim has the watch if the app has a sleep or HTTP hook"
}
