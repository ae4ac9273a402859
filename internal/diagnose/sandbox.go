package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
)

// These bound what is kept of one pod.
const (
	maxRuns    = 64
	maxHistory = 20
	maxNotes   = 12
)

// sandbox is what the records of one sandbox of a pod add up to so far.
type sandbox struct {
	options  *Options
	closeRun func(id string)

	podKey
	node, workload, mode, settings string
	owner                          *api.Owner
	asks                           []string
	static, optedOut               bool
	// hardGrace says that the rule overtime is off, so that a hold comes out of the grace.
	hardGrace bool
	// podReserves is the pod's crishim.io/reserve, in seconds.
	podReserves map[string]float64
	// hasEvidence says that the log has evidence of causes, which that of an early crishim lacks.
	hasEvidence bool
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
	// succeeded says that a later sandbox takes the pod's records, so that no more come to this sandbox.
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

	traffic     traffic
	lastRequest time.Time
	changes     []change
	warnings    []string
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
	// other is the container whose exit it follows from.
	other string
}

func evidenceOf(r *journal.Record) evidence {
	return evidence{r.Time, r.Code, r.Inferred, r.Handler, r.ExitCode, r.Count, r.Asked, r.Resource, r.LimitBytes, r.WaitedFor}
}

func (why evidence) changesSpec() bool {
	return why.code == journal.CauseImageChange || why.code == journal.CauseResize
}

type deletion struct {
	at time.Time
	// grace is that of the first delete.
	grace int64
	cut   *api.Cut
}

type teardown struct {
	began, done, lastFailure time.Time
	failures                 int64
	ofNetwork                bool
	// firstCall and calls are of StopPodSandbox, which is all that an early crishim recorded.
	firstCall time.Time
	calls     int
}

func newSandbox(r *journal.Record, options *Options, closeRun func(string)) *sandbox {
	return &sandbox{options: options, closeRun: closeRun, podKey: podKey{r.Namespace, r.Pod, r.UID}, workload: r.Workload}
}

// sandboxStop is when the sandbox was first told to stop.
func (s *sandbox) sandboxStop() time.Time {
	if s.hasEvidence {
		return cmp.Or(s.teardown.began, s.teardown.lastFailure, s.teardown.done)
	}
	return s.teardown.firstCall
}

func (s *sandbox) over() bool {
	// A kubelet stops a sandbox two or three times when all is well.
	const failingCalls = 6
	if s.hasEvidence {
		return !s.teardown.done.IsZero()
	}
	return s.teardown.calls > 0 && s.teardown.calls < failingCalls
}

// awaitsExit reports whether the sandbox has stopped, and a container's exit is yet to be on record.
// The kubelet reads the exits only after that stop, and seconds later when it is busy.
func (s *sandbox) awaitsExit() bool {
	return s.over() && !s.succeeded && s.options.Now.Sub(s.last).Abs() < kubeletLag && slices.ContainsFunc(s.runs, func(r *run) bool { return !r.exited() })
}

// settled reports whether no more is to come but what follows any ending.
func (s *sandbox) settled() bool { return s.over() && len(s.finalizers) == 0 }

func (s *sandbox) deleted() bool { return !s.deletion.at.IsZero() }

func (s *sandbox) empty() bool {
	return len(s.runs)+len(s.changes)+len(s.warnings)+len(s.finalizers) == 0 && s.cause.code == "" && !s.deleted() && s.lateDelete.at.IsZero() &&
		(s.over() || s.sandboxStop().IsZero())
}

// endsBefore reports whether a record is of a later sandbox with the same UID:
// of a static pod that came back, or of a pod that lost its sandbox.
func (s *sandbox) endsBefore(r *journal.Record) bool {
	switch {
	case !s.over() || isRemoval(r):
		return false
	case isDeletion(r): // which a watch that was down shows late
		return !s.deleted() && (s.cause.code == journal.CauseSandboxLost || r.Time.Sub(s.sandboxStop()) > time.Minute)
	case r.ContainerID == "":
		return r.Method == "RunPodSandbox" || r.Code == journal.CauseSandboxLost
	case s.deleted() || s.run(r.ContainerID) != nil:
		return false
	case r.Event == journal.Exited:
		return cmp.Or(r.Started, r.Time.Add(-sameEnding)).After(s.sandboxStop())
	}
	return true
}

func (s *sandbox) run(id string) *run {
	for _, r := range s.runs {
		if r.ContainerID == id {
			return r
		}
	}
	return nil
}

func (s *sandbox) add(r *journal.Record) {
	s.last, s.records = grace.Latest(s.last, r.Time), s.records+oneIf(r.Rule != "remove-once")
	s.owner = cmp.Or(r.Owner, s.owner)
	switch r.Event {
	case journal.Profile:
		s.hasEvidence, s.node, s.static = true, r.Node, s.static || r.Static
		s.mode, s.settings, s.asks, s.optedOut, s.hardGrace = r.Mode, r.Settings, r.Asks, r.OptedOut, r.HardGrace
		s.podReserves = r.PodReserves
	case journal.Cause, journal.Teardown, journal.Finalizers:
		s.hasEvidence = true
	case journal.Ending:
		if s.sign = cmp.Or(s.sign, r.Code); r.Code != journal.SignCompleted { // which ends nothing where it is only observed
			s.signed = grace.Earliest(s.signed, r.Time)
		}
		return
	case journal.Traffic:
		s.traffic, s.lastRequest = trafficOf(r), r.LastRequest
		return
	}
	switch {
	case r.Rule == "remove-once" && r.Observed:
		s.wouldAbsorb++
	case r.Rule == "remove-once" && r.Intervened():
		s.absorbed++
	case r.ContainerID == "":
		s.addOfPod(r)
	default:
		s.addOfContainer(r)
	}
}

func (s *sandbox) addOfPod(r *journal.Record) {
	if isDeletion(r) && !s.deleted() && !s.sandboxStop().IsZero() {
		if s.lateDelete.code == "" {
			s.lateDelete = evidenceOf(r)
		}
		return
	}
	if isDeletion(r) {
		s.deletion.add(r.Time, r.Asked)
	}
	switch {
	case r.Event == journal.Cause && s.cause.code == "":
		s.cause = evidenceOf(r)
	case r.Event == journal.Teardown:
		s.teardown.add(r)
	case r.Event == journal.Finalizers:
		s.finalizers, s.finalizersSeen = r.Finalizers, r.Time
	case r.Event == journal.Warning:
		s.warnings = note(s.warnings, r.Reason)
	case r.Method == "StopPodSandbox" && !r.Observed && r.Event != journal.Failed:
		s.teardown.firstCall = cmp.Or(s.teardown.firstCall, r.Time)
		s.teardown.calls++
	}
	if r.Intervened() && len(s.changes) < maxNotes {
		s.changes = append(s.changes, changeOf(r))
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
		d.cut = &api.Cut{At: at, GraceSeconds: asked}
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

func (s *sandbox) addOfContainer(r *journal.Record) {
	if known := s.run(r.ContainerID); known != nil {
		known.add(r, s.hasEvidence)
		return
	}
	if isRemoval(r) {
		return
	}
	fresh := &run{Termination: api.Termination{Container: r.Container, ContainerID: r.ContainerID}, firstSeen: r.Time}
	fresh.add(r, s.hasEvidence)
	i := slices.IndexFunc(s.runs, func(other *run) bool { return other.Container == r.Container })
	switch {
	case i < 0 && len(s.runs) < maxRuns:
		s.runs = append(s.runs, fresh)
	case i < 0:
	case r.Event == journal.Exited && s.runs[i].after(fresh):
		s.retire(fresh)
	default:
		s.retire(s.runs[i])
		if s.runs[i] = fresh; !s.deleted() { // it was a restart, whatever it looked like
			s.signed, s.sign = time.Time{}, ""
		}
	}
}

// retire moves a run that has a successor into the past.
func (s *sandbox) retire(r *run) {
	s.closeRun(r.ContainerID)
	r.settle(time.Time{})
	r.Cause = r.ownCause()
	s.retired++
	s.addDeath(r, true)
	s.addStop(r)
}

// shift moves all times so far to a clock that was set.
func (s *sandbox) shift(by time.Duration) {
	times := []*time.Time{
		&s.last, &s.signed, &s.cause.at, &s.deletion.at, &s.lateDelete.at, &s.finalizersSeen, &s.lastRequest,
		&s.teardown.began, &s.teardown.done, &s.teardown.lastFailure, &s.teardown.firstCall,
	}
	if s.deletion.cut != nil {
		times = append(times, &s.deletion.cut.At)
	}
	for i := range s.changes {
		times = append(times, &s.changes[i].at)
	}
	for _, r := range s.runs {
		times = append(times, r.times()...)
	}
	for _, at := range append(times, s.past.times()...) {
		if !at.IsZero() {
			*at = at.Add(by)
		}
	}
}

// named returns the latest run of a container, or nil.
func (s *sandbox) named(container string) *run {
	if i := slices.IndexFunc(s.runs, func(r *run) bool { return r.Container == container }); i >= 0 {
		return s.runs[i]
	}
	return nil
}
