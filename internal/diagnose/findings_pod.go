package diagnose

import (
	"fmt"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/stop/machine"
)

// podFindings are asked once, of the pod as a whole.
var podFindings = []firstOf{badEnds, stuckFindings, outlivedApp, lateRequests, cutRequests, pastTheGrace}

// badEnds has the causes of a pod's end that are something gone wrong.
var badEnds = firstOf{
	endedBy(api.EvictedByNode, func(d *diagnosis, _ *run) api.Advice {
		return evictions[journal.Resource(d.e.Cause.Detail)].advice.with()
	}),
	endedBy(api.EvictedByTaint, nil),
	endedBy(api.NodeShutdown, nil),
	endedBy(api.Rejected, nil),
	endedBy(api.Preempted, raisePriority.always),
	endedBy(api.DeadlineExceeded, raiseActiveDeadline.always),
	endedBy(api.SandboxLost, findSandboxKiller.always),
}

// endedBy is the row for a pod's cause.
func endedBy(cause api.CauseCode, advice func(*diagnosis, *run) api.Advice) finding {
	return finding{
		kind: string(cause), advice: advice,
		test: func(d *diagnosis, _ *run) bool { return d.e.Cause.Code == cause },
		says: func(d *diagnosis, _ *run) string { return d.e.Cause.Text },
	}
}

var stuckFindings = firstOf{
	stuckOn(api.OnProcess, findHungProcess.always),
	stuckOn(api.OnFinalizers, checkFinalizers.always),
	stuckOn(api.OnSidecar, completionAdvice),
	stuckOn(api.OnHook, func(d *diagnosis, _ *run) api.Advice {
		if r := d.named(d.e.Stuck.Container); r.inPostStart && !r.stopped() {
			return boundPostStart.with()
		}
		return api.Advice{}
	}),
	stuckOn(api.OnTeardown, func(d *diagnosis, _ *run) api.Advice {
		if d.teardown.ofNetwork {
			return checkNetworkPlugin.with()
		}
		return checkRuntimeLog.with()
	}),
	{
		kind: "teardown-failed",
		test: func(d *diagnosis, _ *run) bool { return d.teardown.failures > 0 },
		says: func(d *diagnosis, _ *run) string {
			return "The teardown of the sandbox failed " + display.Count(d.teardown.failures, "time") + " before it succeeded"
		},
	},
}

// stuckOn is the row for what stuck.go has found.
func stuckOn(on api.StuckOn, advice func(*diagnosis, *run) api.Advice) finding {
	return finding{
		kind: on.Kind(), advice: advice,
		test:  func(d *diagnosis, _ *run) bool { return d.e.Stuck != nil && d.e.Stuck.On == on },
		says:  func(d *diagnosis, _ *run) string { return d.e.Stuck.Text },
		about: func(d *diagnosis) string { return d.e.Stuck.Container },
	}
}

func completionAdvice(d *diagnosis, _ *run) api.Advice {
	if d.asksFor(machine.StopOnCompletion) {
		return checkCompletion.with()
	}
	return stopOnCompletion.patching(annotate(object{"crishim.io/stop-on-completion": "true"}))
}

var outlivedApp = firstOf{{
	test: func(d *diagnosis, _ *run) bool {
		app, rest := d.outlivers()
		return app == nil || len(rest) == 0 || d.e.Stuck != nil || d.byItself
	},
}, {
	kind: api.OnSidecar.Kind(),
	test: func(d *diagnosis, _ *run) bool {
		app, rest := d.outlivers()
		return d.e.Ended && allSidecars(rest) && d.e.Start.Sub(app.Exit) > kubeletLag
	},
	says: func(d *diagnosis, _ *run) string {
		app, rest := d.outlivers()
		return fmt.Sprintf("The sidecar %s kept the pod alive for %s after %s had exited", names(rest), display.Span(d.e.Start.Sub(app.Exit)), app.Container)
	},
	advice: completionAdvice,
	about:  firstOutliver,
}, {
	kind: "outlives-app", hint: true,
	test: func(d *diagnosis, _ *run) bool {
		app, _ := d.outlivers()
		return !d.e.Ended && d.options.Now.Sub(app.Exit) > time.Minute
	},
	says: func(d *diagnosis, _ *run) string {
		app, rest := d.outlivers()
		return fmt.Sprintf("%s has exited for good, and the log has no exit of %s", app.Container, names(rest))
	},
	advice: func(d *diagnosis, _ *run) api.Advice {
		return nameAndComplete.patching(annotate(object{"crishim.io/stop-order": firstOutliver(d), "crishim.io/stop-on-completion": "true"}), firstOutliver(d))
	},
}}

func firstOutliver(d *diagnosis) string {
	_, rest := d.outlivers()
	return rest[0].Container
}

// pastTheGrace is a hint: overtime is there so that nothing goes wrong.
var pastTheGrace = firstOf{{
	kind: api.KindOverran, hint: true,
	test:  func(d *diagnosis, _ *run) bool { return d.e.Overran != nil },
	says:  func(d *diagnosis, _ *run) string { return d.e.Overran.Text },
	about: func(d *diagnosis) string { return d.e.Overran.Container },
	advice: func(d *diagnosis, _ *run) api.Advice {
		if d.cutShort || d.e.Kills() > 0 { // a kill has advice of its own
			return api.Advice{}
		}
		return raiseGrace.orMoreGrace(d, nil)
	},
}}
