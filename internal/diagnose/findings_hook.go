package diagnose

import (
	"fmt"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/stop/machine"
)

// hookFindings say what became of a container's preStop hook.
var hookFindings = firstOf{{
	// crishim has owned up to it.
	kind: api.KindHookCutAfterHold,
	test: func(_ *diagnosis, r *run) bool { return r.hookCut },
	says: func(_ *diagnosis, r *run) string {
		return r.itsHook("was cut short after %s; crishim had held it for %s", display.Span(r.Term.Sub(r.HookBegan)), display.Span(r.delay))
	},
	advice: func(d *diagnosis, r *run) api.Advice { return d.holdAdvice(r, r.Exit.Sub(r.HookBegan)) },
}, refusedHook, {
	test: func(_ *diagnosis, r *run) bool { return r.HookBegan.IsZero() },
}, {
	// crishim had waited the sleep out. This is the late kubelet's own.
	test: func(_ *diagnosis, r *run) bool {
		return r.HookResult == journal.SleepHook && r.stoppedBy == machine.LateKubelet
	},
}, {
	kind: "hook-overran",
	test: func(_ *diagnosis, r *run) bool { return r.hookOverran() && r.HookBegan.After(r.Term) },
	says: func(_ *diagnosis, r *run) string { return r.itsHook("began only after its SIGTERM") },
}, {
	kind: "hook-overran",
	test: func(_ *diagnosis, r *run) bool { return r.hookOverran() },
	says: func(_ *diagnosis, r *run) string {
		return r.itsHook("was still running after %s, when SIGTERM could wait no longer", display.Span(r.Term.Sub(r.HookBegan)))
	},
	advice: func(d *diagnosis, _ *run) api.Advice {
		if d.cutShort {
			return api.Advice{}
		}
		return boundPreStop.with()
	},
}, {
	// It died with the container that it had told to exit.
	test: func(_ *diagnosis, r *run) bool {
		return r.hookFailed() && r.exited() && r.Term.IsZero() && r.HookExitCode != nil && *r.HookExitCode == killedCode
	},
}, {
	kind: "hook-failed",
	test: func(_ *diagnosis, r *run) bool { return r.hookFailed() && r.HookExitCode != nil },
	says: func(_ *diagnosis, r *run) string {
		return r.itsHook("failed with %s after %s", exitWords(*r.HookExitCode), display.Span(r.HookEnded.Sub(r.HookBegan)))
	},
	advice: fixPreStop.always,
}, {
	kind:   "hook-failed",
	test:   func(_ *diagnosis, r *run) bool { return r.hookFailed() && r.hookKind == "httpGet" },
	says:   func(_ *diagnosis, r *run) string { return r.itsHook("got no answer") },
	advice: fixPreStop.always,
}, {
	kind: "hook-failed",
	test: func(_ *diagnosis, r *run) bool { return r.hookFailed() },
	says: func(_ *diagnosis, r *run) string {
		return r.itsHook("could not be run, as when its program does not exist, so what it should do never happened")
	},
	advice: addHookProgram.always,
}, {
	kind: "hook-cut-off",
	test: func(_ *diagnosis, r *run) bool { return r.HookResult == journal.HookCutOff },
	says: func(_ *diagnosis, r *run) string {
		return r.itsHook("was cut off, because its caller or the runtime went away")
	},
}}

func (r *run) itsHook(format string, args ...any) string {
	return r.Container + "'s preStop hook " + fmt.Sprintf(format, args...)
}

func (r *run) hookFailed() bool { return r.HookResult == journal.HookFailed }

// hookOverran reports whether SIGTERM came before the hook was over. One that died with its container was not.
func (r *run) hookOverran() bool {
	died := r.HookResult == journal.HookOutlived || (r.HookExitCode != nil && *r.HookExitCode == killedCode)
	return !r.Term.IsZero() && (r.HookEnded.IsZero() || r.HookEnded.After(r.Term.Add(blur)) || (died && r.HookEnded.After(r.Term)))
}
