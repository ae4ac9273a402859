package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
)

// sightings is what crishim found when it looked into a container, or asked it for a dump.
type sightings struct {
	hang   hang
	volume struct {
		name string
		used int64
	}
	// refusedPort is that of its HTTP preStop hook, if nothing listened there.
	refusedPort int
	// dumpAsked is when before-kill first acted, and dumpSignalled when it last sent a signal.
	dumpAsked, dumpSignalled time.Time
	dumpAtDeadline           bool
}

// hang is an exec probe that did not return. It is zero if there was none.
type hang struct {
	at      time.Time
	probe   string
	timeout time.Duration
	holders []string
}

func (r *run) addSighting(record *journal.Record) {
	switch {
	case record.Event == journal.HookRefused:
		r.refusedPort = record.Port
	case record.Event == journal.MemoryVolume:
		r.volume.name, r.volume.used = record.Volume, record.UsedBytes
	case record.Code == journal.ProbeHangs && record.Asked != nil:
		r.hang = hang{at: record.Time, probe: record.Probe, timeout: grace.Duration(*record.Asked)}
		for _, p := range record.Processes {
			if !slices.Contains(r.hang.holders, p.Name) {
				r.hang.holders = append(r.hang.holders, p.Name)
			}
		}
	case r.Activity == nil || r.Activity.When != journal.BeforeProbeStop: // which shows why the probe failed
		r.Activity = &api.Activity{At: record.Time, When: record.Code, Processes: record.Processes, Count: record.Count, Unseen: record.Reason}
	}
}

func (r *run) addDump(record *journal.Record) {
	r.dumpAsked = grace.Earliest(r.dumpAsked, record.Time)
	r.Deadline = grace.Earliest(r.Deadline, record.Deadline) // a grace that was cut shows in no other record until the kill
	if record.Code == journal.SentBeforeKillSignal {
		r.dumpSignalled, r.dumpAtDeadline = record.Time, !record.Deadline.IsZero()
	}
}

// endedByDump reports whether before-kill's signal ended the program: it failed before any other signal came.
func (r *run) endedByDump() bool {
	return !r.dumpSignalled.IsZero() && r.ExitCode != nil && *r.ExitCode != 0 && *r.ExitCode != killedCode &&
		r.Exit.After(r.dumpSignalled) && r.Term.Before(r.dumpSignalled)
}

// hookRefused leaves out the kubelet's request where crishim had run the hook before it.
func (r *run) hookRefused() bool {
	return r.refusedPort != 0 && r.HookBegan.IsZero() && !r.restartedWithAll()
}

// restartedWithAll reports whether RestartAllContainers stopped it, which runs no hook.
func (r *run) restartedWithAll() bool { return r.cause.code == journal.CauseRestartAll }

// memoryVolume is the detail of a death for memory that a volume's files took.
const memoryVolume = "memory-volume"

// blameVolume names the memory-backed volume behind a death for memory, if there is one.
func (r *run) blameVolume(cause api.Cause) api.Cause {
	switch nearlyFull := r.volume.used >= r.MemoryLimit/4*3; {
	case r.volume.name == "":
		return cause
	case cause.Code == api.StartFailed && nearlyFull: // the runtime's own process in the container had no room
		cause.Code, cause.Certainty, cause.LimitBytes = api.OutOfMemory, api.Probably, r.MemoryLimit
		cause.Text = r.Container + " could not be started, probably for lack of memory" + r.againstLimit()
	case cause.Code != api.OutOfMemory && cause.Code != api.ChildOutOfMem:
		return cause
	}
	const mebibyte = 1 << 20
	cause.Detail = memoryVolume
	cause.Text += fmt.Sprintf(", of which the files in its memory-backed volume %s take %s", r.volume.name, display.Bytes(r.volume.used/mebibyte*mebibyte))
	return cause
}

func (r *run) hangCause() api.Cause {
	probe := "exec"
	if r.hang.probe != "" {
		probe = r.hang.probe
	}
	return api.Cause{
		Code: api.ProbeHangs, Certainty: api.Known, Detail: "exec",
		Text: fmt.Sprintf("%s's %s probe hung past its timeout of %s, on %s, which kept the probe's output open",
			r.Container, probe, display.Span(r.hang.timeout), strings.Join(r.hang.holders, " and ")),
		Evidence: "The runtime answers only once that output is closed. Until then the kubelet counts no failure, for up to 2 minutes each time",
	}
}

// setUp reports whether it is an init container that has done its work. The kubelet takes
// one for failed of which the runtime says OOMKilled, whatever its exit code.
func (r *run) setUp() bool {
	return r.Role == api.Init && r.exitedWith(0) && r.exitKind != journal.ExitOOM
}

// pickTrouble is for a pod in which no container has died but to finish its setup. What went wrong all the same is its cause.
func (d *diagnosis) pickTrouble() {
	for _, r := range d.runs {
		switch {
		case r.ChildKills > 0:
			d.e.Cause, d.e.Start = r.blameVolume(r.childCause()), grace.Latest(r.childKilled, r.Exit)
		case !r.hang.at.IsZero():
			d.e.Cause, d.e.Start = r.hangCause(), r.hang.at
		}
	}
}

var hungProbes = firstOf{{
	kind:   string(api.ProbeHangs),
	test:   func(_ *diagnosis, r *run) bool { return !r.hang.at.IsZero() },
	says:   func(_ *diagnosis, r *run) string { return r.hangCause().Text },
	advice: detachFromProbe.always,
}}

var refusedHook = finding{
	kind: "hook-failed",
	test: func(_ *diagnosis, r *run) bool { return r.hookRefused() && !r.exitedWhileHeld() }, // or else its hook has probably ended it
	says: func(_ *diagnosis, r *run) string {
		return r.itsHook("probably failed: nothing listened on port %d of the pod's address, so nothing was done before its SIGTERM", r.refusedPort)
	},
	advice: openHookPort.always,
}

// probeFields has the field of each probe that can set a grace.
var probeFields = map[api.CauseCode]string{api.LivenessFailed: "livenessProbe", api.StartupFailed: "startupProbe"}

var killedInProbesGrace = finding{
	kind: api.KindKilled,
	test: func(_ *diagnosis, r *run) bool {
		return r.Killed && r.cause.seconds != nil && probeFields[r.Cause.Code] != "" && !r.Term.IsZero()
	},
	says: func(_ *diagnosis, r *run) string {
		return fmt.Sprintf("%s; its %s has a terminationGracePeriodSeconds of %d, which replaces the pod's %d", r.tooSlow(), probeFields[r.Cause.Code], *r.cause.seconds, r.specGrace)
	},
	advice: func(_ *diagnosis, r *run) api.Advice {
		probe, seconds := probeFields[r.Cause.Code], max(defaultGrace, 2*grace.Clamp(*r.cause.seconds))
		return raiseProbeGrace.patching(r.containerPatch(probe, object{"terminationGracePeriodSeconds": seconds}), seconds, probe)
	},
}

var killedWithAll = finding{
	kind: api.KindKilled,
	test: func(_ *diagnosis, r *run) bool { return r.Killed && r.restartedWithAll() },
	says: func(_ *diagnosis, r *run) string {
		return r.tooSlow() + "; RestartAllContainers leaves no longer, whatever the pod's grace"
	},
}

// killedWhileStopping is for a kill that makes the stop return. The kubelet then reads the status at once,
// which may be before the runtime has heard from the kernel that it was for memory.
var killedWhileStopping = finding{
	kind: string(api.OutOfMemory),
	test: func(_ *diagnosis, r *run) bool {
		return r.exitedWith(killedCode) && !r.OOM && !r.Term.IsZero() && r.MemoryLimit > 0 && r.ChildKills == 0
	},
	says: func(_ *diagnosis, r *run) string {
		return fmt.Sprintf("%s probably ran out of memory as it stopped%s: it exited with %s, %s before its deadline",
			r.Container, r.againstLimit(), exitWords(killedCode), display.Span(r.Deadline.Sub(r.Exit)))
	},
	advice: moreMemory,
}
