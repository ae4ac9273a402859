package diagnose

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
)

// orderFindings say that a container left the app to end alone.
var orderFindings = firstOf{{
	test: func(d *diagnosis, r *run) bool {
		return d.lastApp() == nil || !r.exited() || (!r.stopped() && !d.endedByItsHTTPHook(r)) || d.e.TimesUnsure
	},
}, {
	kind: api.KindSidecarFirst,
	test: func(d *diagnosis, r *run) bool {
		// An early crishim did not record for whom a container waits.
		orderIsOff := d.hasEvidence && r.awaits == nil && !r.Term.IsZero() && r.Role != api.Native
		return r.Sidecar && d.lead(r) > blur && !orderIsOff
	},
	says:   func(d *diagnosis, r *run) string { return "The sidecar " + d.exitedFirst(r) },
	advice: (*diagnosis).orderAdvice,
}, {
	kind: "may-be-sidecar", hint: true,
	test: (*diagnosis).mayBeSidecar,
	says: (*diagnosis).exitedFirst,
	advice: func(d *diagnosis, r *run) api.Advice {
		return askForOrder.patching(annotate(object{"crishim.io/stop-order": d.advisedOrder()}), d.lastApp().Container, r.Container)
	},
}}

// endedByItsHTTPHook reports whether a container exited in a delete before any call for it, as after a hook that makes none.
func (d *diagnosis) endedByItsHTTPHook(r *run) bool {
	return r.hookKind == "httpGet" && r.Cause == d.e.Cause && d.deleted()
}

// exitedWhileHeld reports whether a container exited by itself while its stop waited.
func (r *run) exitedWhileHeld() bool {
	return slices.ContainsFunc(r.changes, func(c change) bool { return c.code == journal.ExitedMeanwhile && !c.observed })
}

// lastApp returns the app container that exited last, or nil.
func (d *diagnosis) lastApp() (last *run) {
	for _, r := range d.final {
		if r.app() && r.exited() && (last == nil || r.Exit.After(last.Exit)) {
			last = r
		}
	}
	return last
}

// lead is how long before the app a container exited.
func (d *diagnosis) lead(r *run) time.Duration { return d.lastApp().Exit.Sub(r.Exit) }

func (d *diagnosis) exitedFirst(r *run) string {
	return fmt.Sprintf("%s exited %s before %s", r.Container, display.Span(d.lead(r)), d.lastApp().Container)
}

// notSidecars must drain beside or before the app, or are what people call the app.
var notSidecars = []string{"queue-proxy", "daprd", "wait", "app", "main"}

func (d *diagnosis) mayBeSidecar(r *run) bool {
	app := d.lastApp()
	if app.Killed || !app.Held.IsZero() || app.wouldHold { // which says nothing of who needs whom
		return false
	}
	if slices.Contains(d.traffic.takers, r.Container) { // held, it would take requests for an app that has gone
		return false
	}
	_, workload, _ := strings.Cut(d.workload, "/")
	return r.app() && !slices.Contains(notSidecars, r.Container) && !strings.HasPrefix(workload, r.Container) &&
		d.lead(r) > time.Second && r.Term.Sub(app.asked()).Abs() <= sameEnding
}

// advisedOrder is a stop-order of all that may be sidecars, and after them the stages that the pod has already.
func (d *diagnosis) advisedOrder() string {
	stages := map[int][]string{}
	for _, r := range d.final {
		if r.Sidecar && r.orderAsked && r.Role != api.Native {
			stages[len(r.awaits)] = append(stages[len(r.awaits)], r.Container)
		} else if r.exited() && r.stopped() && d.mayBeSidecar(r) {
			stages[-1] = append(stages[-1], r.Container)
		}
	}
	return inOrder(stages).String()
}

func (d *diagnosis) orderAdvice(r *run) api.Advice {
	switch p := d.e.Prediction; {
	case d.cutShort, slices.ContainsFunc(r.changes, func(c change) bool { return c.code == journal.AppStoppedListening }):
		return api.Advice{}
	case r.Role == api.Native && !r.wouldHold: // no annotation moves it
		return nativeGoesEarly.with()
	case r.wouldHold && p != nil && p.Verdict == api.WouldBeWorse:
		return SafeWith(*p)
	case r.wouldHold && (p == nil || p.Verdict != api.WouldGain):
		return api.Advice{}
	case r.wouldHold:
		return enforce.with()
	case p != nil && p.CutShort: // the prediction has the remedy
		return api.Advice{}
	case !r.Held.IsZero() && cmp.Or(r.Term, r.HookBegan).Sub(r.Held) > time.Second: // as long as it could be
		return api.Advice{}
	case r.hookKind != "" && (r.Term.IsZero() || r.exitedWhileHeld()):
		return removePreStop.with()
	case d.e.GraceSeconds > 0 && r.reserve >= d.e.Grace():
		roomy := int64(math.Ceil(r.reserve.Seconds())) + d.e.GraceSeconds // for the app, and then the reserve
		if need := max(reserveFor(r.need()), int64(grace.Minimum.Seconds())); !r.Killed && need < d.e.GraceSeconds {
			return lowerReserve.patching(reservePatch(d.reservesWith(r.Container, need)), display.Span(r.reserve), need, roomy)
		}
		return graceForReserve.patching(gracePatch(roomy), display.Span(r.reserve), roomy)
	}
	return checkOrder.with()
}
