package diagnose

import (
	"fmt"
	"strings"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/stop/machine"
)

// unreached is what kept a container's stop signal from the process named worker.
type unreached struct {
	obstacle      journal.Code
	worker        string
	hookMaySignal bool
}

// atOnce is how soon after its signal a launcher exits, if it waits for nothing.
const atOnce = time.Second

// signalFindings say that a stop signal did not get to where it was meant to go.
var signalFindings = firstOf{{
	kind: api.KindWrongSignal, namesSignals: true,
	test: func(_ *diagnosis, r *run) bool { return r.lostSignal(journal.OnlySigterm) && r.failed() },
	says: func(_ *diagnosis, r *run) string {
		return fmt.Sprintf("%s's stop signal is %s, but its process %s handles only SIGTERM%s", r.Container, r.StopSignal(), r.worker, r.andWasKilled())
	},
	advice: func(_ *diagnosis, r *run) api.Advice { return setStopSignal.with(r.worker, r.StopSignal()) },
}, {
	kind: api.KindUnheard,
	test: func(_ *diagnosis, r *run) bool { return r.Killed && r.Unheard && r.lostSignal(r.obstacle) },
	says: func(_ *diagnosis, r *run) string {
		return fmt.Sprintf("%s's PID 1, %s, could not hear SIGTERM, and was killed after %s", r.Container, r.Program, display.Span(r.had()))
	},
	advice: (*diagnosis).signalAdvice,
}, {
	// A loop that sleeps loses only time.
	kind: api.KindTrapWaited, hint: true,
	test: func(_ *diagnosis, r *run) bool {
		return r.lostSignal(journal.BehindTrap) && r.worker == "sleep" && !r.Killed
	},
	says: trapWaited, advice: (*diagnosis).signalAdvice,
}, {
	kind: api.KindTrapWaited,
	test: func(_ *diagnosis, r *run) bool { return r.lostSignal(journal.BehindTrap) },
	says: trapWaited, advice: (*diagnosis).signalAdvice,
}, {
	kind: api.KindWorkerUnreached,
	test: func(_ *diagnosis, r *run) bool { return r.workerDiedWithPID1() },
	says: func(_ *diagnosis, r *run) string {
		died := fmt.Sprintf("%s's process %s died with PID 1, %s,", r.Container, r.worker, r.Program)
		switch {
		case r.obstacle == journal.NotAwaited:
			return died + " which sent it SIGTERM and did not wait for it"
		case r.hookMaySignal:
			return died + " and had no SIGTERM unless from the preStop hook" + r.andWasKilled()
		case r.obstacle == journal.BehindSupervisor, r.obstacle == journal.BehindExitTrap: // either may have sent one
			return died + " and probably never had SIGTERM" + r.andWasKilled()
		}
		return died + " and never had SIGTERM" + r.andWasKilled()
	},
	advice: (*diagnosis).signalAdvice,
}}

// lostSignal reports whether a container that has exited had this obstacle, and crishim did not get past it.
func (r *run) lostSignal(obstacle journal.Code) bool {
	return r.obstacle == obstacle && r.exited() && !r.Term.IsZero() && !r.delivered && !r.overdue
}

// workerDiedWithPID1 leaves out a container that ran on and then exited with 0, as when its worker has finished.
// A supervisor does that whatever has become of its workers.
func (r *run) workerDiedWithPID1() bool {
	behind := r.lostSignal(journal.BehindLauncher) || r.lostSignal(journal.BehindExitTrap) || r.lostSignal(journal.NotAwaited)
	return r.lostSignal(journal.BehindSupervisor) || behind && !r.Unheard && (r.failed() || r.had() <= atOnce)
}

// wouldBeReached reports whether deliver-sigterm would have saved a worker.
func (r *run) wouldBeReached() bool {
	unheard := r.Killed && r.Unheard && (r.obstacle == "" || r.obstacle == journal.BehindLauncher)
	return !r.hookMaySignal && (unheard || r.workerDiedWithPID1() && r.obstacle != journal.BehindSupervisor)
}

func trapWaited(_ *diagnosis, r *run) string {
	return fmt.Sprintf("%s's shell could not run its trap for SIGTERM while it waited for %s in the foreground%s", r.Container, r.worker, r.andWasKilled())
}

func (r *run) andWasKilled() string {
	if !r.Killed {
		return ""
	}
	return "; it was killed after " + display.Span(r.had())
}

func (d *diagnosis) signalAdvice(r *run) api.Advice {
	worker := r.worker
	if worker == "" { // its log is older, or it has too many processes
		worker = "the program"
	}
	switch {
	case r.obstacle == journal.NoHandler:
		return handleSigterm.with()
	case r.obstacle == journal.BehindTrap:
		return waitInBackground.with(worker)
	case r.hookMaySignal:
		return waitInHook.with(worker)
	case r.obstacle == journal.BehindSupervisor, d.asksFor(machine.DeliverSigterm):
		return execWorker.with(worker)
	}
	return deliverSigterm.patching(annotate(object{"crishim.io/deliver-sigterm": "true"}), worker)
}

// withItsSignal puts a container's own stop signal into words that were written for SIGTERM. r may be nil.
func (r *run) withItsSignal(text string) string {
	if r == nil {
		return text
	}
	return strings.ReplaceAll(text, "SIGTERM", r.StopSignal())
}

// diedOfItsSignal reports whether a container exited as a program with no handler does.
func (r *run) diedOfItsSignal() bool {
	return r.ExitCode != nil && signals[*r.ExitCode] == r.StopSignal()
}
