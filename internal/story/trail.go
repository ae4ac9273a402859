package story

import (
	"cmp"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
)

// These bound what is kept of one pod.
const (
	maxRuns    = 64
	maxHistory = 20
	maxNotes   = 12
)

// trail is what the records of one sandbox of a pod add up to so far.
type trail struct {
	options  *Options
	closeRun func(id string)

	podKey
	node, workload, mode, settings string
	asks                           []string
	static, optedOut               bool
	// witnessed says that the log has evidence of causes, which that of an early crishim lacks.
	witnessed bool
	// last is the time of the latest record.
	last      time.Time
	records   int
	lingering bool
	// heard is when a Builder last took a record of it, and nextLook when Look tells of it next.
	heard, nextLook time.Time
	// unseenSince is when it took the first record that Look has not told of. It is zero if there is none.
	unseenSince time.Time
	// told says that Look has told of its finalizers. That account must be corrected, even if nothing is left to tell.
	told bool
	// succeeded says that a later sandbox takes the pod's records, so that no more come to this trail.
	succeeded bool

	// runs has the latest run of each container, and past what is kept of the earlier ones.
	runs []*run
	past past
	// retired counts those earlier ones. resumed says that more belong to an earlier sandbox.
	retired int64
	resumed bool

	// signed is when the pod as a whole was known to be ending, and sign how.
	signed   time.Time
	sign     journal.Code
	cause    evidence
	deletion deletion
	// lateDelete was seen only once the sandbox was stopping, and so may not be why.
	lateDelete evidence
	teardown   teardown
	// finalizers were on the deleted pod at finalizersSeen.
	finalizers     []string
	finalizersSeen time.Time

	lateRequests int64
	lastRequest  time.Time
	changes      []change
	warnings     []string
	// absorbed counts the repeated removals that were answered, and wouldAbsorb those only observed.
	absorbed, wouldAbsorb int
}

// evidence is what matters of a Cause record. It is zero if there was none.
type evidence struct {
	at       time.Time
	code     journal.Code
	inferred bool
	handler  string
	exitCode *int32
	count    int64
	seconds  *int64
	resource journal.Resource
	limit    int64
}

func evidenceOf(r *journal.Record) evidence {
	return evidence{r.Time, r.Code, r.Inferred, r.Handler, r.ExitCode, r.Count, r.Asked, r.Resource, r.LimitBytes}
}

func (why evidence) changesSpec() bool {
	return why.code == journal.CauseImageChange || why.code == journal.CauseResize
}

type deletion struct {
	at time.Time
	// grace is that of the first delete.
	grace int64
	cut   *Cut
}

type teardown struct {
	began, done, lastFailure time.Time
	failures                 int64
	ofNetwork                bool
	// firstCall and calls are of StopPodSandbox, which is all that an early crishim recorded.
	firstCall time.Time
	calls     int
}

func newTrail(r *journal.Record, options *Options, closeRun func(string)) *trail {
	return &trail{options: options, closeRun: closeRun, podKey: podKey{r.Namespace, r.Pod, r.UID}, workload: r.Workload}
}

// sandboxStop is when the sandbox was first told to stop.
func (t *trail) sandboxStop() time.Time {
	if t.witnessed {
		return cmp.Or(t.teardown.began, t.teardown.lastFailure, t.teardown.done)
	}
	return t.teardown.firstCall
}

func (t *trail) over() bool {
	// A kubelet stops a sandbox two or three times when all is well.
	const failingCalls = 6
	if t.witnessed {
		return !t.teardown.done.IsZero()
	}
	return t.teardown.calls > 0 && t.teardown.calls < failingCalls
}

// awaitsExit reports whether the sandbox has stopped, and a container's exit is yet to be on record.
// The kubelet reads the exits only after that stop, and seconds later when it is busy.
func (t *trail) awaitsExit() bool {
	return t.over() && !t.succeeded && t.options.Now.Sub(t.last).Abs() < kubeletLag && slices.ContainsFunc(t.runs, func(r *run) bool { return !r.exited() })
}

// settled reports whether no more is to come but what follows any ending.
func (t *trail) settled() bool { return t.over() && len(t.finalizers) == 0 }

func (t *trail) deleted() bool { return !t.deletion.at.IsZero() }

func (t *trail) empty() bool {
	return len(t.runs)+len(t.changes)+len(t.warnings)+len(t.finalizers) == 0 && t.cause.code == "" && !t.deleted() && t.lateDelete.at.IsZero() &&
		(t.over() || t.sandboxStop().IsZero())
}

// endsBefore reports whether a record is of a later sandbox with the same UID:
// of a static pod that came back, or of a pod that lost its sandbox.
func (t *trail) endsBefore(r *journal.Record) bool {
	switch {
	case !t.over() || isRemoval(r):
		return false
	case isDeletion(r): // which a watch that was down shows late
		return !t.deleted() && (t.cause.code == journal.CauseSandboxLost || r.Time.Sub(t.sandboxStop()) > time.Minute)
	case r.ContainerID == "":
		return r.Method == "RunPodSandbox" || r.Code == journal.CauseSandboxLost
	case t.deleted() || t.run(r.ContainerID) != nil:
		return false
	case r.Event == journal.Exited:
		return cmp.Or(r.Started, r.Time.Add(-sameEnding)).After(t.sandboxStop())
	}
	return true
}

func (t *trail) run(id string) *run {
	for _, r := range t.runs {
		if r.ContainerID == id {
			return r
		}
	}
	return nil
}

func (t *trail) add(r *journal.Record) {
	t.last, t.records = grace.Latest(t.last, r.Time), t.records+oneIf(r.Rule != "remove-once")
	switch r.Event {
	case journal.Profile:
		t.witnessed, t.node, t.static = true, r.Node, t.static || r.Static
		t.mode, t.settings, t.asks, t.optedOut = r.Mode, r.Settings, r.Asks, r.OptedOut
	case journal.Cause, journal.Teardown, journal.Finalizers:
		t.witnessed = true
	case journal.Ending:
		if t.sign = cmp.Or(t.sign, r.Code); r.Code != journal.SignCompleted { // which ends nothing where it is only observed
			t.signed = grace.Earliest(t.signed, r.Time)
		}
		return
	case journal.Traffic:
		t.lateRequests, t.lastRequest = r.Count, r.LastRequest
		return
	}
	switch {
	case r.Rule == "remove-once" && r.Observed:
		t.wouldAbsorb++
	case r.Rule == "remove-once" && r.Intervened():
		t.absorbed++
	case r.ContainerID == "":
		t.addOfPod(r)
	default:
		t.addOfContainer(r)
	}
}

func (t *trail) addOfPod(r *journal.Record) {
	if isDeletion(r) && !t.deleted() && !t.sandboxStop().IsZero() {
		if t.lateDelete.code == "" {
			t.lateDelete = evidenceOf(r)
		}
		return
	}
	if isDeletion(r) {
		t.deletion.add(r.Time, r.Asked)
	}
	switch {
	case r.Event == journal.Cause && t.cause.code == "":
		t.cause = evidenceOf(r)
	case r.Event == journal.Teardown:
		t.teardown.add(r)
	case r.Event == journal.Finalizers:
		t.finalizers, t.finalizersSeen = r.Finalizers, r.Time
	case r.Event == journal.Warning:
		t.warnings = note(t.warnings, r.Reason)
	case r.Method == "StopPodSandbox" && !r.Observed && r.Event != journal.Failed:
		t.teardown.firstCall = cmp.Or(t.teardown.firstCall, r.Time)
		t.teardown.calls++
	}
	if r.Intervened() && len(t.changes) < maxNotes {
		t.changes = append(t.changes, changeOf(r))
	}
}

// note adds a text that is new, while there is room.
func note(notes []string, text string) []string {
	if len(notes) >= maxNotes || slices.Contains(notes, text) {
		return notes
	}
	return append(notes, text)
}

// add allows for one delete being on record several times.
func (d *deletion) add(at time.Time, seconds *int64) {
	var asked int64
	if seconds != nil {
		asked = grace.Clamp(*seconds)
	}
	first := d.at.IsZero()
	if first {
		d.at, d.grace = at, asked
	}
	if (first && asked == 0) || (asked < d.grace && (d.cut == nil || asked < d.cut.GraceSeconds)) {
		d.cut = &Cut{at, asked}
	}
}

func (t *teardown) add(r *journal.Record) {
	switch t.failures = max(t.failures, r.Count); r.Code {
	case journal.TeardownBegan:
		t.began = cmp.Or(t.began, r.Time)
	case journal.TeardownDone:
		t.done = cmp.Or(t.done, r.Time)
	default:
		t.lastFailure, t.ofNetwork = r.Time, r.Code == journal.NetworkFailed
	}
}

func (t *trail) addOfContainer(r *journal.Record) {
	if known := t.run(r.ContainerID); known != nil {
		known.add(r, t.witnessed)
		return
	}
	if isRemoval(r) {
		return
	}
	fresh := &run{Bar: Bar{Container: r.Container, ContainerID: r.ContainerID}, firstSeen: r.Time}
	fresh.add(r, t.witnessed)
	i := slices.IndexFunc(t.runs, func(other *run) bool { return other.Container == r.Container })
	switch {
	case i < 0 && len(t.runs) < maxRuns:
		t.runs = append(t.runs, fresh)
	case i < 0:
	case r.Event == journal.Exited && t.runs[i].after(fresh):
		t.retire(fresh)
	default:
		t.retire(t.runs[i])
		if t.runs[i] = fresh; !t.deleted() { // it was a restart, whatever it looked like
			t.signed, t.sign = time.Time{}, ""
		}
	}
}

// retire moves a run that has a successor into the past.
func (t *trail) retire(r *run) {
	t.closeRun(r.ContainerID)
	r.settle(time.Time{})
	r.Cause = r.ownCause()
	t.retired++
	t.past.add(r, true, t.options)
	t.past.addStop(r, t.options)
}

// shift moves all times so far to a clock that was set.
func (t *trail) shift(by time.Duration) {
	times := []*time.Time{
		&t.last, &t.signed, &t.cause.at, &t.deletion.at, &t.lateDelete.at, &t.finalizersSeen, &t.lastRequest,
		&t.teardown.began, &t.teardown.done, &t.teardown.lastFailure, &t.teardown.firstCall,
	}
	if t.deletion.cut != nil {
		times = append(times, &t.deletion.cut.At)
	}
	for i := range t.changes {
		times = append(times, &t.changes[i].at)
	}
	for _, r := range t.runs {
		times = append(times, r.times()...)
	}
	for _, at := range append(times, t.past.times()...) {
		if !at.IsZero() {
			*at = at.Add(by)
		}
	}
}
