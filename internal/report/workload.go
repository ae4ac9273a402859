package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/diagnose"
	"github.com/crishim/crishim/internal/journal"
)

const (
	// cleanRun is how many later endings must be free of a finding for its advice
	// to go, if the pod's settings have stayed the same.
	cleanRun = 10
	// maxSamples is how many of the latest shutdowns a median is of.
	maxSamples  = 128
	maxFindings = 16
)

// Workload adds up the endings of one controller's pods.
type Workload struct {
	api.Workload

	took, graces []time.Duration
	// recent has the latest pods, in order, and last is the time of the very latest.
	recent   []mark
	last     time.Time
	findings []standing
	verdicts map[api.Verdict]judged
	// Latest is its latest ending, and Troubled the latest that had a problem, or nil.
	Latest   *api.Ending `json:"-"`
	Troubled *api.Ending `json:"-"`
}

// mark is when a pod ended, and under what settings.
type mark struct {
	at       time.Time
	settings string
}

// differs is false where either's settings are unknown.
func (m mark) differs(other mark) bool {
	return m.settings != "" && other.settings != "" && m.settings != other.settings
}

type standing struct {
	api.Finding
	mark
}

type judged struct {
	api.Prediction
	mark
	optedOut bool
}

// outdatedBy reports whether a later ending's settings leave a verdict no meaning. A harm outlasts
// those that have nothing to do with it, such as a memory limit.
func (j judged) outdatedBy(later judged) bool {
	return j.differs(later.mark) && (j.Verdict != api.WouldBeWorse || j.Terms == "" || j.Terms != later.Terms)
}

func (w *Workload) add(e *api.Ending) {
	m := mark{e.End, cmp.Or(e.Settings, e.Mode)}
	if e.End.After(w.last) {
		w.last = e.End
	}
	w.Causes[e.Cause.Code]++
	w.Restarts, w.LateRequests, w.Stuck = w.Restarts+e.Restarts, w.LateRequests+e.LateRequests+e.CutRequests, w.Stuck+oneIf(e.Stuck != nil)
	if e.Shutdown() {
		w.addShutdown(e)
	}
	if e.Over && e.Stuck == nil && len(e.Containers) > 0 && !slices.ContainsFunc(e.Containers, func(b api.Termination) bool { return b.Exit.IsZero() }) {
		w.recent = append(w.recent, m)
		slices.SortStableFunc(w.recent, func(a, b mark) int { return a.at.Compare(b.at) })
		w.recent = slices.Delete(w.recent, 0, max(len(w.recent)-cleanRun, 0))
	}
	for _, f := range e.Findings {
		w.addFinding(standing{f, m})
	}
	if e.Prediction != nil {
		w.addVerdict(judged{e.Prediction.Given(false), m, e.OptedOut})
	}
}

func (w *Workload) addShutdown(e *api.Ending) {
	w.Shutdowns++
	w.Killed += oneIf(e.Kills() > 0)
	if e.Overran != nil {
		w.Overran, w.LongestOverrunSeconds = w.Overran+1, max(w.LongestOverrunSeconds, e.Overran.Seconds)
	}
	w.SidecarFirst += oneIf(slices.ContainsFunc(e.Findings, func(f api.Finding) bool { return f.Kind == api.KindSidecarFirst }))
	w.WouldChange += oneIf(e.WouldChange)
	if e.TimesUnsure {
		return
	}
	var waited time.Duration
	for _, b := range e.Containers {
		if b.WorkloadKilled() && !b.Term.IsZero() {
			waited = max(waited, b.Exit.Sub(b.Term))
		}
	}
	w.WaitedSeconds = journal.Seconds(api.Seconds(w.WaitedSeconds) + waited)
	w.LongestSeconds = max(w.LongestSeconds, journal.Seconds(e.Took()))
	if len(w.took) == maxSamples {
		w.took, w.graces = slices.Delete(w.took, 0, 1), slices.Delete(w.graces, 0, 1)
	}
	w.took, w.graces = append(w.took, e.Took()), append(w.graces, e.Grace())
}

func (w *Workload) addFinding(f standing) {
	i := slices.IndexFunc(w.findings, func(other standing) bool {
		return other.Kind == f.Kind && other.Container == f.Container && (f.Kind != api.KindWarning || other.Text == f.Text)
	})
	switch {
	case i >= 0 && f.at.Before(w.findings[i].at):
		w.findings[i].Count += f.Count
	case i >= 0:
		f.Count += w.findings[i].Count
		w.findings[i] = f
	default:
		if w.findings = append(w.findings, f); len(w.findings) > maxFindings {
			slices.SortStableFunc(w.findings, func(a, b standing) int { return b.at.Compare(a.at) })
			w.findings = w.findings[:maxFindings]
		}
	}
}

// addVerdict keeps the latest of each verdict, with the reserves that all like it need.
func (w *Workload) addVerdict(j judged) {
	earlier, known := w.verdicts[j.Verdict]
	if known && j.at.Before(earlier.at) {
		j, earlier = earlier, j
	}
	if known && j.Verdict == api.WouldBeWorse && !earlier.outdatedBy(j) {
		reserves := map[string]int64{}
		maps.Copy(reserves, j.Reserves)
		for name, seconds := range earlier.Reserves {
			reserves[name] = max(reserves[name], seconds)
		}
		j.Reserves, j.CutShort = reserves, j.CutShort || earlier.CutShort
	}
	w.verdicts[j.Verdict] = j
}

// taken reports whether a finding is past: a later pod with other settings was free of it, or a long run of them.
func (w *Workload) taken(f standing) bool {
	later := 0
	for _, m := range w.recent {
		if m.at.After(f.at) {
			if later++; m.differs(f.mark) {
				return true
			}
		}
	}
	return later >= cleanRun
}

// conclude fills in what follows from all the endings together.
func (w *Workload) conclude() {
	w.MedianSeconds, w.GraceSeconds = journal.Seconds(median(w.took)), journal.Seconds(median(w.graces))
	verdict := w.verdict()
	w.Verdict, w.VerdictReason, w.SafeWith = verdict.Verdict, verdict.Reason, verdict.SafeWith()

	w.Findings, w.Advice = []api.Finding{}, []string{}
	for _, f := range w.findings {
		if w.taken(f) && f.Kind != api.OnTeardown.Kind() && f.Kind != api.OnProcess.Kind() {
			continue
		}
		// One ending that enforcing would harm outweighs those in which it would help.
		switch {
		case f.Kind == api.KindSidecarFirst && w.Verdict == api.WouldBeWorse:
			f.Advice = diagnose.SafeWith(verdict)
		case f.Kind == api.KindSidecarFirst && w.Verdict == api.OptedOut:
			f.Advice = api.Advice{}
		}
		if w.Findings = append(w.Findings, f.Finding); f.Advice.Text != "" {
			w.Advice = append(w.Advice, fmt.Sprintf("%s. %s", f.Sentence(), f.Advice.Text))
		}
	}
}

// verdict is the gravest among the endings whose settings are those of the latest.
func (w *Workload) verdict() api.Prediction {
	var latest judged
	for _, j := range w.verdicts {
		if j.at.After(latest.at) {
			latest = j
		}
	}
	for _, verdict := range []api.Verdict{api.WouldBeWorse, api.WouldGain, api.Enforced, api.NoChange, api.NoVerdict} {
		if j, known := w.verdicts[verdict]; known && !j.outdatedBy(latest) {
			return j.Given(latest.optedOut)
		}
	}
	if w.Latest.Mode == "enforce" {
		return api.AlreadyEnforced()
	}
	return api.Prediction{Verdict: api.NoVerdict, Reason: "The log has no shutdown of it"}
}

// Remedy says which annotation makes enforcing safe, if one is needed.
func (w *Workload) Remedy() string { return w.verdict().Remedy() }

// wrong reports whether anything is known to have gone wrong, or to be about to.
func (w *Workload) wrong() bool {
	_, worse := w.verdicts[api.WouldBeWorse]
	return worse || len(w.findings) > 0
}

// byLoss puts first the workload that loses most.
func byLoss(a, b *Workload) int {
	return cmp.Or(
		cmp.Compare(b.LateRequests, a.LateRequests), cmp.Compare(b.Killed, a.Killed), cmp.Compare(b.Restarts, a.Restarts),
		cmp.Compare(b.WaitedSeconds, a.WaitedSeconds), cmp.Compare(b.Stuck, a.Stuck), cmp.Compare(b.SidecarFirst, a.SidecarFirst),
		cmp.Compare(oneIf(b.wrong()), oneIf(a.wrong())),
	)
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

func median(values []time.Duration) time.Duration {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// Timed reports whether the time of any shutdown is known.
func (w *Workload) Timed() bool { return len(w.took) > 0 }
