package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/stop/machine"
)

// exitFindings say how a container took its stop.
var exitFindings = slices.Concat(firstOf{{
	kind: "debug-container", hint: true,
	test: func(_ *diagnosis, r *run) bool { return r.Killed && r.Role == api.Ephemeral },
	says: func(_ *diagnosis, r *run) string {
		return "The debug container " + r.Container + " ran until it was killed"
	},
}, {
	test: func(_ *diagnosis, r *run) bool { return r.Role == api.Ephemeral },
}}, signalFindings, killFindings, firstOf{{
	kind: "completion-failed",
	test: func(_ *diagnosis, r *run) bool {
		return r.failed() && r.stopped() && r.stoppedBy == machine.StopOnCompletion
	},
	says: func(_ *diagnosis, r *run) string {
		result := "which fails the pod although its app had finished"
		if r.restartPolicy == "OnFailure" {
			result = "so the kubelet starts it again"
		}
		return fmt.Sprintf("%s ended with %s when stop-on-completion stopped it, %s", r.Container, exitWords(*r.ExitCode), result)
	},
	advice: exitWithZero.always,
}, killedWhileStopping, {
	// That is how a program in Go gives the dump that its pod asked for.
	test: func(_ *diagnosis, r *run) bool { return r.endedByDump() },
}, {
	kind: "exit-code",
	test: func(d *diagnosis, r *run) bool {
		if !r.stopped() { // its hook may have ended it
			return r.failed() && r.Cause == d.e.Cause && d.deleted()
		}
		return r.failed() && (r.Term.IsZero() || !r.exitedWith(terminatedCode) && !r.diedOfItsSignal())
	},
	says: func(_ *diagnosis, r *run) string {
		return fmt.Sprintf("%s exited with code %d", r.Container, *r.ExitCode)
	},
}})

// killFindings say why a container was still there for its SIGKILL.
var killFindings = firstOf{{
	// Its stop hung, so its own slowness is not known.
	kind: api.KindKilled,
	test: func(_ *diagnosis, r *run) bool { return r.Killed && r.overdue },
	says: func(_ *diagnosis, r *run) string { return r.Container + " was killed" },
}, {
	kind: api.KindKilledUnwarned,
	test: func(_ *diagnosis, r *run) bool { return r.Killed && r.Term.IsZero() },
	says: func(_ *diagnosis, r *run) string { return r.Container + " was killed, and no SIGTERM is on record" },
}, {
	// The kubelet does that when a stop fails.
	kind: api.KindKilled,
	test: func(_ *diagnosis, r *run) bool {
		return r.Killed && r.killSent.IsZero() && r.Deadline.Sub(r.Exit) > time.Second
	},
	says: func(_ *diagnosis, r *run) string {
		return fmt.Sprintf("%s was killed with its sandbox %s after its SIGTERM, %s before its deadline", r.Container, display.Span(r.had()), display.Span(r.Deadline.Sub(r.Exit)))
	},
}, {
	kind: api.KindKilledAfterHold,
	test: func(d *diagnosis, r *run) bool { return r.Killed && r.lostToHolds() > time.Second && !d.e.TimesUnsure },
	says: func(_ *diagnosis, r *run) string {
		return fmt.Sprintf("%s was killed %s after its SIGTERM, which crishim had held for %s", r.Container, display.Span(r.had()), display.Span(max(r.longestHold, r.delay)))
	},
	advice: func(d *diagnosis, r *run) api.Advice { return d.holdAdvice(r, r.had()) },
}, {
	kind:   api.KindKilled,
	test:   func(_ *diagnosis, r *run) bool { return r.Killed && r.limitedBy == machine.ClampGrace },
	says:   func(_ *diagnosis, r *run) string { return r.tooSlow() + "; grace.max had cut its grace" },
	advice: raiseCeiling.always,
}, killedInProbesGrace, killedWithAll, {
	kind: api.KindKilled,
	test: func(d *diagnosis, r *run) bool { return r.Killed && d.cutShort },
	says: func(_ *diagnosis, r *run) string { return r.tooSlow() + "; its grace had been cut" },
}, {
	kind: api.KindKilled,
	test: func(d *diagnosis, r *run) bool {
		return r.Killed && d.spentBefore(r) > r.had() && (r.Role == api.Native || r.hookKind != "" || !r.HookBegan.IsZero())
	},
	says: func(d *diagnosis, r *run) string {
		return fmt.Sprintf("%s; %s of the grace had gone before that SIGTERM", r.tooSlow(), display.Span(d.spentBefore(r)))
	},
	advice: shareGrace.orMoreGrace,
}, {
	kind:   api.KindKilled,
	test:   func(_ *diagnosis, r *run) bool { return r.Killed },
	says:   func(_ *diagnosis, r *run) string { return r.tooSlow() },
	advice: exitOnSigterm.orMoreGrace,
}}

// killedAtRestart leaves out a container that was sick, which is not expected to answer its signal, unless its probe set the grace.
var killedAtRestart = firstOf{killedInProbesGrace, killedWithAll, {
	kind: api.KindKilled,
	test: func(d *diagnosis, r *run) bool { return r.Killed && r.deathFindings(d, true) == nil },
	says: func(_ *diagnosis, r *run) string { return r.Container + " was killed when it was restarted" },
	advice: func(d *diagnosis, r *run) api.Advice {
		return exitOnSigterm.orMoreGrace(&diagnosis{sandbox: d.sandbox, e: api.Ending{GraceSeconds: grace.Clamp(r.specGrace)}}, r)
	},
}}

var nearDeadline = firstOf{{
	kind: "near-deadline", hint: true,
	test: func(d *diagnosis, r *run) bool {
		given := d.e.Grace()
		return r.app() && r.stopped() && !r.Killed && !d.cutShort && !d.e.TimesUnsure && d.e.Overran == nil && given > 0 && r.Exit.Sub(r.asked()) > given/5*4
	},
	says:   func(_ *diagnosis, r *run) string { return r.Container + " used over 80% of the grace" },
	advice: raiseGrace.orMoreGrace,
}}

var stopFailures = firstOf{{
	kind: "stop-overdue",
	test: func(_ *diagnosis, r *run) bool { return r.overdue && r.exited() },
	says: func(_ *diagnosis, r *run) string {
		return fmt.Sprintf("%s stopped only %s after its deadline: the runtime was stuck, or a process could not be killed", r.Container, display.Span(r.Exit.Sub(r.Deadline)))
	},
}, {
	kind: "stop-failed",
	test: func(_ *diagnosis, r *run) bool { return r.stopFailure != "" && !r.overdue },
	says: func(_ *diagnosis, r *run) string { return "A stop of " + r.Container + " ended with " + r.stopFailure },
}}

func (r *run) failed() bool { return r.ExitCode != nil && *r.ExitCode != 0 && !r.OOM }

// had is the time from a container's SIGTERM to its exit.
func (r *run) had() time.Duration { return r.Exit.Sub(r.Term) }

// lostToHolds is the time for which a container was held, and that overtime did not give back.
func (r *run) lostToHolds() time.Duration {
	return max(r.longestHold-api.Seconds(r.OvertimeSeconds), r.delay)
}

// spentBefore is how much of the grace had gone by a container's SIGTERM, and was not given back.
func (d *diagnosis) spentBefore(r *run) time.Duration {
	return r.Term.Sub(d.e.Start) - api.Seconds(r.OvertimeSeconds)
}

func (r *run) tooSlow() string {
	if r.endedByDump() {
		return fmt.Sprintf("%s had not exited %s after its SIGTERM, and its before-kill signal ended it just ahead of the kill", r.Container, display.Span(r.had()))
	}
	return fmt.Sprintf("%s had not exited %s after its SIGTERM, and was killed", r.Container, display.Span(r.had()))
}

// holdAdvice is for a container that a hold left with too little time. Only where the grace is hard does its pod have a remedy.
func (d *diagnosis) holdAdvice(r *run, had time.Duration) api.Advice {
	switch reserve := reserveFor(2 * had); {
	case d.e.Cut != nil || !d.hardGrace:
		return api.Advice{}
	case r.heldBy == machine.Drain:
		return shortenDrain.orMoreGrace(d, r)
	case r.Role == api.Native:
		return raiseGrace.orMoreGrace(d, r)
	case reserve >= d.e.GraceSeconds:
		return reserveAllOfIt.patching(gracePatch(d.moreGrace()), d.moreGrace(), d.reservesWith(r.Container, reserve))
	default:
		list := d.reservesWith(r.Container, reserve)
		return raiseReserve.patching(reservePatch(list), list, d.moreGrace())
	}
}
