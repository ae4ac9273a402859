// Package report sums up endings by workload: what each loses, what enforcing would do, and which advice still stands.
package report

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/grace"
)

const (
	// maxWorkloads bounds a report's memory where each pod is a workload of its own.
	maxWorkloads = 1000
	maxLatest    = 20
	maxNodes     = 20000
	// maxKinds is far above the kinds of finding that there are.
	maxKinds = 1000
)

// Report sums up endings by workload. Its memory does not grow with their
// number. The zero value is ready.
type Report struct {
	// LeftOut counts the workloads that were dropped for those that lose more.
	LeftOut int
	// Caveats are sentences on what the report does not cover.
	Caveats []string

	workloads map[[2]string]*Workload
	latest    []*api.Ending
	from, to  time.Time
	nodes     map[string]bool
	modes     map[string]int
	kinds     map[string]Occurrences
}

// Add takes one ending, in any order.
func (r *Report) Add(e api.Ending) {
	if !reported(&e) {
		return
	}
	r.prepare()
	r.countKinds(&e)
	key := [2]string{e.Namespace, e.Workload}
	if r.workloads[key] == nil {
		r.makeRoom()
		r.workloads[key] = newWorkload(e.Namespace, e.Workload)
	}
	w := r.workloads[key]
	w.add(&e)

	r.from, r.to = grace.Earliest(r.from, e.Start), grace.Latest(r.to, e.End)
	if len(e.History) > 0 {
		r.from = grace.Earliest(r.from, e.History[0].Exit)
	}
	if r.modes[e.Mode]++; e.Node != "" && len(r.nodes) < maxNodes {
		r.nodes[e.Node] = true
	}
	r.keepForPage(w, &e)
}

func (r *Report) prepare() {
	if r.workloads == nil {
		r.workloads, r.nodes, r.modes, r.kinds = map[[2]string]*Workload{}, map[string]bool{}, map[string]int{}, map[string]Occurrences{}
	}
}

// Occurrences says how often one kind of finding was made, and in which pod most lately.
type Occurrences struct {
	Count int
	Pod   string
	At    time.Time
}

// Found covers all endings, also those of workloads that were left out, and faults that seem mended since.
func (r *Report) Found(kind string) Occurrences { return r.kinds[kind] }

func (r *Report) countKinds(e *api.Ending) {
	for _, f := range e.Findings {
		o, known := r.kinds[f.Kind]
		if o.Count += max(f.Count, 1); !f.At.Before(o.At) {
			o.Pod, o.At = e.Name(), f.At
		}
		if known || len(r.kinds) < maxKinds {
			r.kinds[f.Kind] = o
		}
	}
}

func (r *Report) keepForPage(w *Workload, e *api.Ending) {
	e.History, e.Containers = nil, slices.Clone(e.Containers)
	for i := range e.Containers {
		e.Containers[i].Activity = nil
	}
	if w.Latest == nil || !e.End.Before(w.Latest.End) {
		w.Latest = e
	}
	if len(e.Problems) > 0 && (w.Troubled == nil || !e.End.Before(w.Troubled.End)) {
		w.Troubled = e
	}
	at, _ := slices.BinarySearchFunc(r.latest, e, func(a, b *api.Ending) int { return b.End.Compare(a.End) })
	r.latest = slices.Insert(r.latest, at, e)
	r.latest = slices.Delete(r.latest, min(len(r.latest), maxLatest), len(r.latest))
}

// makeRoom drops the quarter of a full report that loses least, and was seen longest ago.
func (r *Report) makeRoom() {
	if len(r.workloads) < maxWorkloads {
		return
	}
	ranked := slices.SortedFunc(maps.Values(r.workloads), func(a, b *Workload) int { return cmp.Or(byLoss(a, b), b.last.Compare(a.last)) })
	for _, w := range ranked[maxWorkloads*3/4:] {
		delete(r.workloads, [2]string{w.Namespace, w.Name})
		r.LeftOut += oneIf(w.shown())
	}
}

// shown leaves out a workload whose pods only ever ran to their end.
func (w *Workload) shown() bool { return w.Shutdowns+w.Restarts > 0 || w.wrong() }

// Workloads returns the rows, the one that loses most first.
func (r *Report) Workloads() []*Workload {
	workloads := []*Workload{}
	for _, w := range r.workloads {
		if w.shown() {
			w.conclude()
			workloads = append(workloads, w)
		}
	}
	slices.SortFunc(workloads, func(a, b *Workload) int {
		return cmp.Or(byLoss(a, b), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return workloads
}

// Latest returns the latest endings, the very latest first.
func (r *Report) Latest() []*api.Ending { return r.latest }

// Period is from the first sign of the earliest ending to the end of the latest.
func (r *Report) Period() (from, to time.Time) { return r.from, r.to }

// Nodes names the nodes that the endings are from, in order.
func (r *Report) Nodes() []string { return slices.Sorted(maps.Keys(r.nodes)) }

// Modes counts the pods by their mode, which is "" where it is unknown.
func (r *Report) Modes() map[string]int { return r.modes }
