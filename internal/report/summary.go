package report

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
)

// These bound a summary, with those of a Workload.
const (
	maxHours        = 7 * 24
	maxCounts       = 48
	maxSummaryNodes = 500
)

// The names of Counts that are not one of a Workload's counters.
const (
	countOver     = "over"
	countShutdown = "shutdowns"
	countRequests = "lateRequests"
	countWaited   = "waitedSeconds"
	causePrefix   = "cause/"
	modePrefix    = "mode/"
)

// counters names the whole numbers of a workload that can be added up.
func (w *Workload) counters() map[string]*int {
	return map[string]*int{
		countShutdown: &w.Shutdowns, "killed": &w.Killed, "sidecarFirst": &w.SidecarFirst, "wouldChange": &w.WouldChange,
		"overran": &w.Overran, "restarts": &w.Restarts, "stuck": &w.Stuck,
	}
}

// countName is the same for the findings that a Workload takes as one.
func countName(f api.Finding) string {
	name := "finding/" + f.Kind + "/" + f.Container
	if f.Kind == api.KindWarning {
		name += "/" + api.Hash(f.Text)
	}
	return name
}

func newWorkload(namespace, name string) *Workload {
	return &Workload{Workload: api.Workload{Namespace: namespace, Name: name, Causes: map[api.CauseCode]int{}}, verdicts: map[api.Verdict]judged{}}
}

// reported is false for an ending that no report counts.
func reported(e *api.Ending) bool { return e.Ended || len(e.Findings) > 0 }

// CountsOf returns what an ending adds to a report.
func CountsOf(e api.Ending) api.Counts {
	if !reported(&e) {
		return nil
	}
	w := newWorkload("", "")
	w.add(&e)
	counts := api.Counts{
		countOver: float64(len(w.recent)), countRequests: float64(w.LateRequests), countWaited: w.WaitedSeconds,
		causePrefix + string(e.Cause.Code): 1, modePrefix + e.Mode: 1,
	}
	for name, counter := range w.counters() {
		counts[name] = float64(*counter)
	}
	for _, f := range e.Findings {
		counts[countName(f)] += float64(max(f.Count, 1))
	}
	maps.DeleteFunc(counts, func(_ string, count float64) bool { return count == 0 })
	return counts
}

// Sum adds an account of an ending to a summary, in any order. before is the
// CountsOf the account that it corrects or continues, and nil for the first.
func Sum(s *api.Summary, e api.Ending, before api.Counts) {
	if !reported(&e) {
		return
	}
	s.Version, s.Workload = api.Version, e.Workload
	w := restore(e.Namespace, s, time.Time{})
	recent := slices.Clone(w.recent)
	if w.add(&e); before[countOver] > 0 {
		w.recent = recent
	}
	save(s, w, &e)

	hour := hourOf(s, e)
	hour.LongestSeconds, hour.LongestOverrunSeconds = max(hour.LongestSeconds, w.LongestSeconds), max(hour.LongestOverrunSeconds, w.LongestOverrunSeconds)
	addCounts(hour.Counts, before, -1)
	addCounts(hour.Counts, CountsOf(e), 1)
	s.Hours = slices.DeleteFunc(s.Hours, func(h api.Hour) bool { return e.End.Sub(h.To) > maxHours*time.Hour })
	s.Hours = s.Hours[max(len(s.Hours)-maxHours, 0):]

	if len(w.took) > 0 && before[countShutdown] == 0 {
		s.Shutdowns = append(s.Shutdowns, api.Shutdown{At: e.End.Truncate(time.Second), Seconds: journal.Seconds(e.Took()), GraceSeconds: e.GraceSeconds})
		slices.SortStableFunc(s.Shutdowns, func(a, b api.Shutdown) int { return a.At.Compare(b.At) })
		s.Shutdowns = s.Shutdowns[max(len(s.Shutdowns)-maxSamples, 0):]
	}
	noteNode(s, e)
	keepLatest(&s.Latest, e, true)
	keepLatest(&s.Troubled, e, len(e.Problems) > 0)
	keepLatest(&s.Evicted, e, e.Cause.Code == api.EvictedByAPI)
}

// keepLatest also drops an ending of which a later account no longer fits.
func keepLatest(kept **api.Ending, e api.Ending, fits bool) {
	corrects := *kept != nil && e.Stamp().Covers((*kept).Stamp())
	switch {
	case fits && (*kept == nil || corrects || !e.End.Before((*kept).End)):
		*kept = &e
	case corrects:
		*kept = nil
	}
}

func hourOf(s *api.Summary, e api.Ending) *api.Hour {
	i, found := slices.BinarySearchFunc(s.Hours, e.End.Truncate(time.Hour), func(h api.Hour, at time.Time) int { return h.To.Truncate(time.Hour).Compare(at) })
	if !found {
		s.Hours = slices.Insert(s.Hours, i, api.Hour{})
	}
	hour := &s.Hours[i]
	if hour.From, hour.To = grace.Earliest(hour.From, e.Start), grace.Latest(hour.To, e.End); hour.Counts == nil {
		hour.Counts = api.Counts{}
	}
	return hour
}

// addCounts may leave a count below 0, where an account corrects one of an earlier hour.
func addCounts(to, counts api.Counts, sign float64) {
	for name, count := range counts {
		if _, known := to[name]; known || len(to) < maxCounts {
			to[name] = math.Round((to[name]+sign*count)*1000) / 1000
		}
		if to[name] == 0 {
			delete(to, name)
		}
	}
}

func noteNode(s *api.Summary, e api.Ending) {
	if s.Nodes == nil {
		s.Nodes = map[string]time.Time{}
	}
	if s.Nodes[e.Node] = grace.Latest(s.Nodes[e.Node], e.End.Truncate(time.Second)); len(s.Nodes) > maxSummaryNodes {
		delete(s.Nodes, slices.MinFunc(slices.Collect(maps.Keys(s.Nodes)), func(a, b string) int { return s.Nodes[a].Compare(s.Nodes[b]) }))
	}
}

// restore returns a workload with a summary's findings and verdicts from a time on, and without its counts.
func restore(namespace string, s *api.Summary, since time.Time) *Workload {
	w := newWorkload(namespace, s.Workload)
	for _, m := range s.Pods {
		w.recent = append(w.recent, mark{m.At, m.Settings})
	}
	for _, f := range s.Findings {
		if !f.Mark.At.Before(since) {
			w.findings = append(w.findings, standing{f.Finding, mark{f.Mark.At, f.Mark.Settings}})
		}
	}
	for _, v := range s.Verdicts {
		if !v.Mark.At.Before(since) {
			w.verdicts[v.Prediction.Verdict] = judged{v.Prediction, mark{v.Mark.At, v.Mark.Settings}, v.OptedOut}
		}
	}
	return w
}

// save undoes restore, for a workload that has taken one more ending.
func save(s *api.Summary, w *Workload, e *api.Ending) {
	podOf := map[string]string{}
	for _, f := range s.Findings {
		podOf[countName(f.Finding)] = f.Pod
	}
	s.Pods, s.Findings, s.Verdicts = nil, nil, nil
	for _, m := range w.recent {
		s.Pods = append(s.Pods, api.Mark{At: m.at, Settings: m.settings})
	}
	for _, f := range w.findings {
		pod := podOf[countName(f.Finding)]
		if f.at.Equal(e.End) {
			pod = e.Pod
		}
		f.Count = 0 // the hours have it
		s.Findings = append(s.Findings, api.MarkedFinding{Finding: f.Finding, Pod: pod, Mark: api.Mark{At: f.at, Settings: f.settings}})
	}
	for _, verdict := range api.Verdicts {
		if j, known := w.verdicts[verdict]; known {
			s.Verdicts = append(s.Verdicts, api.MarkedVerdict{Prediction: j.Prediction, OptedOut: j.optedOut, Mark: api.Mark{At: j.at, Settings: j.settings}})
		}
	}
}

// AddSummary takes a whole workload, in place of its endings. It counts all of the hour that since falls into.
func (r *Report) AddSummary(namespace string, s api.Summary, since time.Time) {
	if s.Latest == nil || s.Latest.End.Before(since) {
		return
	}
	r.prepare()
	w, counts := restore(namespace, &s, since), api.Counts{}
	for _, hour := range s.Hours {
		if hour.To.Before(since) {
			continue
		}
		for name, count := range hour.Counts {
			counts[name] += count
		}
		w.LongestSeconds, w.LongestOverrunSeconds = max(w.LongestSeconds, hour.LongestSeconds), max(w.LongestOverrunSeconds, hour.LongestOverrunSeconds)
		r.from, r.to, w.last = grace.Earliest(r.from, hour.From), grace.Latest(r.to, hour.To), hour.To
	}
	maps.DeleteFunc(counts, func(_ string, count float64) bool { return count <= 0 })
	r.takeCounts(w, counts)
	for _, f := range s.Findings {
		if f.Finding.Count = int(counts[countName(f.Finding)]); f.Finding.Count > 0 && !f.Mark.At.Before(since) {
			r.countKinds(&api.Ending{Namespace: namespace, Pod: f.Pod, Findings: []api.Finding{f.Finding}})
		}
	}
	for _, one := range s.Shutdowns {
		if !one.At.Before(since.Truncate(time.Second)) {
			w.took, w.graces = append(w.took, api.Seconds(one.Seconds)), append(w.graces, api.Ending{GraceSeconds: one.GraceSeconds}.Grace())
		}
	}
	for node, last := range s.Nodes {
		if !last.Before(since.Truncate(time.Second)) && len(r.nodes) < maxNodes {
			r.nodes[node] = true
		}
	}
	r.makeRoom()
	r.workloads[[2]string{namespace, s.Workload}] = w
	if troubled := cmp.Or(s.Troubled, s.Latest); troubled.Stamp().Pod != s.Latest.Stamp().Pod && !troubled.End.Before(since) {
		r.keepForPage(w, troubled)
	}
	r.keepForPage(w, s.Latest)
}

func (r *Report) takeCounts(w *Workload, counts api.Counts) {
	for name, counter := range w.counters() {
		*counter = int(counts[name])
	}
	w.LateRequests, w.WaitedSeconds = int64(counts[countRequests]), journal.Seconds(api.Seconds(counts[countWaited]))
	for name, count := range counts {
		if cause, ok := strings.CutPrefix(name, causePrefix); ok {
			w.Causes[api.CauseCode(cause)] = int(count)
		} else if mode, ok := strings.CutPrefix(name, modePrefix); ok {
			r.modes[mode] += int(count)
		}
	}
	for i, f := range w.findings {
		w.findings[i].Count = int(counts[countName(f.Finding)])
	}
	w.findings = slices.DeleteFunc(w.findings, func(f standing) bool { return f.Count == 0 })
}
