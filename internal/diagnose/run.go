package diagnose

import (
	"cmp"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/stop/machine"
)

// run is what the records of one run of a container add up to.
type run struct {
	api.Termination
	profile
	ordering
	observed
	sightings
	unreached
	firstSeen time.Time

	cause       evidence
	exitKind    journal.Code
	childKilled time.Time

	killSent time.Time
	// heldBy, stoppedBy and limitedBy name the rules that held it, sent its first stop, and set its deadline.
	heldBy, stoppedBy, limitedBy string
	stopFailure                  string
	overdue, delivered           bool
	// timesUnsure says that its exit is so far from its stop that the clock must have been set.
	timesUnsure bool

	// longestHold leaves out the time of its own preStop hook.
	longestHold time.Duration
	// delay is how long crishim says that its holds, of this container or of those before it, put its SIGTERM off.
	delay time.Duration
	// hookCut says that its preStop hook ran out of time for that.
	hookCut bool
	// overran is zero unless it ran past the deadline that the kubelet gave it.
	overran api.Overrun

	changes  []change
	warnings []string
}

// profile is how a container was set up, and what it was doing when it was first asked to stop.
type profile struct {
	profiled, unasked, inPostStart bool
	restartPolicy, hookKind        string
	specGrace                      int64
}

// ordering is what enforcing does to a container, or would.
type ordering struct {
	awaits                []string
	holdsHook, orderAsked bool
	// Where its hook is held, reserve is the hook's, and stopReserve that of the stop after it.
	reserve, stopReserve time.Duration
}

// observed is what the rules that only observe would have done to a container.
type observed struct {
	wouldHold bool
	// wouldDrain is until when, at the least, a drain would have held it.
	wouldDrain time.Time
	// wouldKill is the deadline that the rule wouldKillBy would have set.
	wouldKill   time.Time
	wouldKillBy string
	// wouldTerm is the first SIGTERM that a rule would have sent.
	wouldTerm time.Time
	// wouldTakeOver is when late-kubelet would have turned to it.
	wouldTakeOver time.Time
}

func timesOf(b *api.Termination) []*time.Time {
	times := []*time.Time{&b.Started, &b.HookBegan, &b.HookEnded, &b.Held, &b.Term, &b.Exit, &b.Deadline}
	if b.Activity != nil {
		b.Activity = new(*b.Activity) // which other copies of b share
		times = append(times, &b.Activity.At)
	}
	return times
}

func (r *run) exitedWith(code int32) bool { return r.ExitCode != nil && *r.ExitCode == code }

// app reports whether a container is what the pod is for, as far as is known.
func (r *run) app() bool { return !r.Sidecar && (r.Role == "" || r.Role == api.Regular) }

// offered is its deadline without overtime.
func (r *run) offered() time.Time { return r.Deadline.Add(-api.Seconds(r.OvertimeSeconds)) }

func (r *run) times() []*time.Time {
	times := append(timesOf(&r.Termination), &r.firstSeen, &r.dumpAsked, &r.dumpSignalled, &r.hang.at, &r.cause.at, &r.childKilled, &r.killSent, &r.wouldKill, &r.wouldDrain, &r.wouldTerm, &r.wouldTakeOver)
	for i := range r.changes {
		times = append(times, &r.changes[i].at)
	}
	return times
}

// asked is when it was first asked to stop, and zero if it never was.
func (r *run) asked() time.Time {
	first := grace.Earliest(grace.Earliest(r.HookBegan, r.Held), grace.Earliest(r.Term, r.killSent))
	return grace.Earliest(first, r.dumpAsked)
}

func (r *run) stopped() bool { return !r.asked().IsZero() || r.Killed }

func (r *run) exited() bool { return !r.Exit.IsZero() }

// after reports whether r is a later run than one that has exited.
func (r *run) after(exited *run) bool {
	if r.exited() && r.Attempt != exited.Attempt {
		return r.Attempt > exited.Attempt
	}
	return r.firstSeen.After(exited.Exit)
}

func (r *run) add(record *journal.Record, hasEvidence bool) {
	r.Sidecar, r.Signal = r.Sidecar || record.Sidecar, cmp.Or(record.Signal, r.Signal)
	if record.After != nil || record.HoldsHook {
		r.stopReserve = api.Seconds(cmp.Or(record.StopReserveSeconds, record.ReserveSeconds))
		r.awaits, r.reserve, r.holdsHook, r.orderAsked = record.After, api.Seconds(record.ReserveSeconds), record.HoldsHook, record.OrderAsked
	}
	if record.Intervened() && len(r.changes) < maxNotes {
		r.changes = append(r.changes, changeOf(record))
	}
	if record.Observed {
		r.addObserved(record)
		return
	}
	switch record.Event {
	case journal.Profile:
		r.addProfile(record)
	case journal.Cause:
		// The kubelet may put a change of spec off for good, so what follows one says more.
		if r.cause.code == "" || ((r.cause.inferred || r.cause.changesSpec()) && !record.Inferred) {
			r.cause = evidenceOf(record)
		}
	case journal.ChildKilled:
		r.ChildKills, r.childKilled, r.MemoryLimit = max(r.ChildKills, record.Count), record.Time, cmp.Or(record.LimitBytes, r.MemoryLimit)
	case journal.Activity, journal.HookRefused, journal.MemoryVolume:
		r.addSighting(record)
	case journal.Unheard:
		r.Unheard, r.Program = true, record.Program
	case journal.Unreached:
		r.unreached, r.Program = unreached{record.Code, record.Worker, record.HookMaySignal}, record.Program
	case journal.HookBegan:
		r.beginHook(record.Time)
	case journal.HookEnded:
		if r.HookEnded.IsZero() {
			r.HookEnded, r.HookResult, r.HookExitCode = record.Time, record.Code, record.ExitCode
		}
	case journal.Exited:
		r.addExit(record, hasEvidence)
	case journal.Overran:
		r.overran = api.Overrun{Container: r.Container, Seconds: record.OverranSeconds, OvertimeSeconds: record.OvertimeSeconds, Reason: record.Code, WaitedFor: record.WaitedFor}
		r.OverranSeconds = record.OverranSeconds
	case journal.Failed:
		r.stopFailure = record.Reason
	case journal.Warning:
		r.addWarning(record)
	default:
		r.addCall(record)
	}
}

func (r *run) addObserved(record *journal.Record) {
	if record.Event == journal.Originated && record.Rule == machine.LateKubelet {
		r.wouldTakeOver = grace.Earliest(r.wouldTakeOver, record.Time.Add(-api.Seconds(record.HeldSeconds)))
	}
	switch {
	case record.Event == journal.Originated && (record.Code == journal.AwaitedExit || record.Code == journal.ReserveReached):
		r.wouldHold = true
	case record.Event == journal.Originated && (record.Code == journal.DrainFloor || record.Code == journal.TrafficCeased || record.Code == journal.DrainLimit):
		r.wouldDrain = record.Time // in the place of a kubelet that was late
	case record.Event != journal.Held, record.Code == journal.SiblingCheck, record.Code == journal.DeletionCheck:
	case record.Rule == machine.Drain:
		r.wouldDrain, r.wouldHold = record.Time, r.wouldHold || record.After != nil || r.awaits != nil
	default:
		r.wouldHold = true
	}
	if record.Sent != nil && *record.Sent > 0 {
		r.wouldTerm = grace.Earliest(r.wouldTerm, record.Time)
	}
	limits := record.LimitedBy != "" || record.Code == journal.SentSigkill
	if earlier := grace.Earliest(r.wouldKill, record.Deadline); limits && !earlier.Equal(r.wouldKill) {
		r.wouldKill, r.wouldKillBy = earlier, cmp.Or(record.LimitedBy, record.Rule)
	}
}

func (r *run) addProfile(record *journal.Record) {
	r.profiled, r.hookKind, r.specGrace = true, record.Handler, record.Grace
	r.Role, r.restartPolicy = cmp.Or(record.Role, r.Role), cmp.Or(record.RestartPolicy, r.restartPolicy)
	r.MemoryLimit, r.reserve = cmp.Or(r.MemoryLimit, record.LimitBytes), cmp.Or(r.reserve, api.Seconds(record.ReserveSeconds))
	r.unasked, r.inPostStart = r.unasked || record.Code == journal.ExitedUnasked, record.Code == journal.InPostStart
}

// beginHook takes a second run in place of the first only if that was cut off.
func (r *run) beginHook(at time.Time) {
	if r.HookBegan = grace.Earliest(r.HookBegan, at); r.HookResult == journal.HookCutOff && r.Term.IsZero() {
		r.HookEnded, r.HookResult = time.Time{}, ""
	}
}

func (r *run) addExit(record *journal.Record, hasEvidence bool) {
	r.Exit, r.ExitCode, r.exitKind = record.Time, record.ExitCode, record.Code
	r.Started, r.Attempt, r.MemoryLimit = record.Started, record.Attempt, cmp.Or(record.LimitBytes, r.MemoryLimit)
	if record.Reason == "OOMKilled" { // the runtime's own word, and all that an early crishim wrote
		r.exitKind = journal.ExitOOM
	}
	// An early crishim did not record that the clock was set.
	if !hasEvidence && !r.Term.IsZero() && !r.Deadline.IsZero() && !r.overdue && r.stopFailure == "" {
		r.timesUnsure = r.Exit.Before(r.Term.Add(-kubeletLag)) || r.Exit.After(r.Deadline.Add(time.Minute))
	}
}

func (r *run) addWarning(record *journal.Record) {
	switch {
	case record.Code == journal.StopOverdue, record.Code == "" && !record.Deadline.IsZero():
		r.overdue = true
	case record.Code == journal.KilledAfterHold, record.Code == journal.HookCutAfterHold:
		r.delay, r.hookCut = api.Seconds(record.HeldSeconds), record.Code == journal.HookCutAfterHold
	default:
		r.warnings = note(r.warnings, record.Reason)
	}
}

func (r *run) addCall(record *journal.Record) {
	own := record.Event == journal.Originated
	switch {
	case own && record.Method == "PreStop":
		r.beginHook(record.Time)
		r.stoppedBy = cmp.Or(r.stoppedBy, record.Rule)
	case record.Code == journal.SentBeforeKillSignal, record.Code == journal.RanBeforeKillCommand:
		r.addDump(record)
	case record.Code == journal.DirectSignal: // the same signal that the runtime would have sent
	case own && record.Method == "Signal":
		r.delivered = true
	case record.Code == journal.AwaitedWorkers: // they had their signal, so nothing was held back
	case record.Event == journal.Held && record.Method == "ExecSync":
		r.addHold(record)
	case record.Method == "StopContainer" && !r.exited():
		if own && r.asked().IsZero() {
			r.stoppedBy = record.Rule
		}
		if record.HeldSeconds > 0 {
			r.addHold(record)
		}
		if record.Sent != nil && *record.Sent > 0 && *record.Sent <= grace.MaxSeconds {
			r.Term = grace.Earliest(r.Term, record.Time)
		} else if record.Sent != nil {
			r.killSent = grace.Earliest(r.killSent, record.Time)
		}
		if r.limitedBy = cmp.Or(record.LimitedBy, r.limitedBy); !record.Deadline.IsZero() {
			r.Deadline, r.OvertimeSeconds = record.Deadline, record.OvertimeSeconds
		}
		if r.limitedBy == machine.ClampGrace && record.Asked != nil && *record.Asked < 0 { // which it raised, with no ceiling
			r.limitedBy = ""
		}
	}
}

func (r *run) addHold(record *journal.Record) {
	held := api.Seconds(record.HeldSeconds)
	r.Held, r.heldBy = grace.Earliest(r.Held, record.Time.Add(-held)), record.Rule
	if record.Code != journal.AwaitedHook && r.Term.IsZero() {
		r.longestHold = max(r.longestHold, held)
	}
}

// settle works out how the container died, given when its sandbox was told to stop.
func (r *run) settle(sandboxStop time.Time) {
	if !r.exited() {
		return
	}
	if r.timesUnsure {
		r.Exit = r.Deadline
	}
	// What was sent to a container that had exited did nothing.
	r.unasked = r.unasked || (r.profiled && r.asked().After(r.Exit))
	for _, at := range []*time.Time{&r.HookBegan, &r.Held, &r.Term, &r.killSent} {
		if at.After(r.Exit) {
			*at = time.Time{}
		}
	}
	atDeadline := !r.Deadline.IsZero() && !r.Exit.Before(r.Deadline.Add(-blur)) && !r.asked().IsZero()
	// No deadline's kill comes early, so what the runtime says of one just before it is the cause.
	atDeadline = atDeadline && (r.exitKind != journal.ExitOOM || !r.Exit.Before(r.Deadline))
	withSandbox := !sandboxStop.IsZero() && (r.Exit.After(sandboxStop) || (r.Exit.Equal(sandboxStop) && r.asked().IsZero()))
	r.Killed = r.exitedWith(killedCode) && (!r.killSent.IsZero() || atDeadline || withSandbox)
	r.Killed = r.Killed || (r.endedByDump() && r.dumpAtDeadline)
	// The runtime says OOMKilled of a container that has ever lost a process so.
	if r.OOM = r.exitKind == journal.ExitOOM && r.exitedWith(killedCode) && !r.Killed; r.exitKind == journal.ExitOOM && !r.OOM {
		r.ChildKills = max(r.ChildKills, 1)
	}
}

// finishedForGood reports whether a container has exited by itself, and is known not to start again.
func (r *run) finishedForGood(job bool) bool {
	if !r.exited() || r.stopped() {
		return false
	}
	return r.restartPolicy == "Never" || (r.exitedWith(0) && (r.restartPolicy == "OnFailure" || (r.restartPolicy == "" && job)))
}
