package story

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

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

// Workload is how the pods of one controller have ended.
type Workload struct {
	Namespace string `json:"namespace"`
	Name      string `json:"workload"`
	// Shutdowns counts the pods that were stopped. GraceSeconds is their median grace.
	Shutdowns      int     `json:"shutdowns"`
	MedianSeconds  float64 `json:"medianSeconds"`
	LongestSeconds float64 `json:"longestSeconds"`
	GraceSeconds   float64 `json:"graceSeconds"`
	// These count shutdowns: with a SIGKILL, with a sidecar gone before the app,
	// and in which a rule that only observes would have acted.
	Killed       int `json:"killed"`
	SidecarFirst int `json:"sidecarFirst"`
	WouldChange  int `json:"wouldChange"`

	LateRequests int64 `json:"lateRequests"`
	Restarts     int   `json:"restarts"`
	Stuck        int   `json:"stuck"`
	// WaitedSeconds is the time that shutdowns spent between a SIGTERM and the SIGKILL that followed.
	WaitedSeconds float64 `json:"waitedSeconds"`
	// Causes counts its pods by why they ended, or else by why a container last died.
	Causes map[CauseCode]int `json:"causes"`

	// Verdict is what enforcing would do to its pods as they are now.
	Verdict       Verdict           `json:"verdict"`
	VerdictReason string            `json:"verdictReason"`
	SafeWith      map[string]string `json:"safeWith,omitempty"`
	// Findings are those that still stand, and Advice has the ones that come with advice, as sentences.
	Findings []Finding `json:"findings"`
	Advice   []string  `json:"advice"`

	took, graces []time.Duration
	// recent has the latest pods, in order, and last is the time of the very latest.
	recent   []mark
	last     time.Time
	findings []standing
	verdicts map[Verdict]judged
	// latest, and the latest that had a problem, are for the page.
	latest, troubled *Ending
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
	Finding
	mark
}

type judged struct {
	Prediction
	mark
	optedOut bool
}

// outdatedBy reports whether a later ending's settings leave a verdict no meaning. A harm outlasts
// those that have nothing to do with it, such as a memory limit.
func (j judged) outdatedBy(later judged) bool {
	return j.differs(later.mark) && (j.Verdict != WouldBeWorse || j.Terms == "" || j.Terms != later.Terms)
}

func (w *Workload) add(e *Ending) {
	m := mark{e.End, cmp.Or(e.Settings, e.Mode)}
	if e.End.After(w.last) {
		w.last = e.End
	}
	w.Causes[e.Cause.Code]++
	w.Restarts, w.LateRequests, w.Stuck = w.Restarts+e.Restarts, w.LateRequests+e.LateRequests, w.Stuck+oneIf(e.Stuck != nil)
	if e.Shutdown() {
		w.addShutdown(e)
	}
	if e.Over && e.Stuck == nil && len(e.Bars) > 0 && !slices.ContainsFunc(e.Bars, func(b Bar) bool { return b.Exit.IsZero() }) {
		w.recent = append(w.recent, m)
		slices.SortStableFunc(w.recent, func(a, b mark) int { return a.at.Compare(b.at) })
		w.recent = slices.Delete(w.recent, 0, max(len(w.recent)-cleanRun, 0))
	}
	for _, f := range e.Findings {
		w.addFinding(standing{f, m})
	}
	if e.Prediction != nil {
		w.addVerdict(judged{e.Prediction.given(false), m, e.OptedOut})
	}
}

func (w *Workload) addShutdown(e *Ending) {
	w.Shutdowns++
	w.Killed += oneIf(slices.ContainsFunc(e.Bars, killed))
	w.SidecarFirst += oneIf(slices.ContainsFunc(e.Findings, func(f Finding) bool { return f.Kind == sidecarFirst }))
	w.WouldChange += oneIf(e.WouldChange)
	if e.TimesUnsure {
		return
	}
	var waited time.Duration
	for _, b := range e.Bars {
		if killed(b) && !b.Term.IsZero() {
			waited = max(waited, b.Exit.Sub(b.Term))
		}
	}
	w.WaitedSeconds = journal.Seconds(seconds(w.WaitedSeconds) + waited)
	w.LongestSeconds = max(w.LongestSeconds, journal.Seconds(e.Took()))
	if len(w.took) == maxSamples {
		w.took, w.graces = slices.Delete(w.took, 0, 1), slices.Delete(w.graces, 0, 1)
	}
	w.took, w.graces = append(w.took, e.Took()), append(w.graces, e.Grace())
}

func (w *Workload) addFinding(f standing) {
	i := slices.IndexFunc(w.findings, func(other standing) bool {
		return other.Kind == f.Kind && other.Container == f.Container && (f.Kind != "warning" || other.Text == f.Text)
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
	if known && j.Verdict == WouldBeWorse && !earlier.outdatedBy(j) {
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

	w.Findings, w.Advice = []Finding{}, []string{}
	for _, f := range w.findings {
		if w.taken(f) && (f.Kind != "stuck-on-"+string(OnTeardown) && f.Kind != "stuck-on-"+string(OnProcess)) {
			continue
		}
		// One ending that enforcing would harm outweighs those in which it would help.
		switch {
		case f.Kind == sidecarFirst && w.Verdict == WouldBeWorse:
			f.Advice = "Enforcing would hold it, but do harm as the pod is now. " + verdict.Remedy()
		case f.Kind == sidecarFirst && w.Verdict == OptedOut:
			f.Advice = ""
		}
		if w.Findings = append(w.Findings, f.Finding); f.Advice != "" {
			w.Advice = append(w.Advice, fmt.Sprintf("%s. %s", f.Sentence(), f.Advice))
		}
	}
}

// verdict is the gravest among the endings whose settings are those of the latest.
func (w *Workload) verdict() Prediction {
	var latest judged
	for _, j := range w.verdicts {
		if j.at.After(latest.at) {
			latest = j
		}
	}
	for _, verdict := range []Verdict{WouldBeWorse, WouldGain, Enforced, NoChange, NoVerdict} {
		if j, known := w.verdicts[verdict]; known && !j.outdatedBy(latest) {
			return j.given(latest.optedOut)
		}
	}
	if w.latest.Mode == "enforce" {
		return alreadyEnforced
	}
	return Prediction{Verdict: NoVerdict, Reason: "The log has no shutdown of it"}
}

// Remedy says which annotation makes enforcing safe, if one is needed.
func (w *Workload) Remedy() string { return w.verdict().Remedy() }

// wrong reports whether anything is known to have gone wrong, or to be about to.
func (w *Workload) wrong() bool {
	_, worse := w.verdicts[WouldBeWorse]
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
