// Package story turns the call log into what a person wants from it: how one
// pod ended, and how each workload tends to.
package story

import (
	"cmp"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/terminate"
)

const (
	// sameEnding is how far apart two stops, or their deadlines, may be in one ending.
	sameEnding = 2 * time.Second
	// blur is what separates two times that are one event.
	blur       = 300 * time.Millisecond
	killedCode = 137
)

// Ending is the last stopping of one pod.
type Ending struct {
	Namespace string    `json:"namespace"`
	Pod       string    `json:"pod"`
	UID       string    `json:"uid"`
	Workload  string    `json:"workload"`
	Start     time.Time `json:"start"`
	End       time.Time `json:"end"`
	// Deleted says that the deletion was seen, and Over that the sandbox was stopped.
	Deleted bool  `json:"deleted"`
	Over    bool  `json:"over"`
	Bars    []Bar `json:"containers"`

	// records has all of the pod's, also from before its ending.
	records []journal.Record
	// deadline is the deletion's.
	deadline     time.Time
	sandboxStops []time.Time
	// cutShort says that someone gave it less than its own grace.
	cutShort bool
	// cutBy is the delete that did, if one did.
	cutBy journal.Record
}

// Bar is the ending of one container. A zero time is a step that it did not take.
type Bar struct {
	Container string    `json:"container"`
	Sidecar   bool      `json:"sidecar"`
	HookBegan time.Time `json:"hookBegan,omitzero"`
	HookEnded time.Time `json:"hookEnded,omitzero"`
	Held      time.Time `json:"held,omitzero"`
	Term      time.Time `json:"sigterm,omitzero"`
	Exit      time.Time `json:"exit,omitzero"`
	Deadline  time.Time `json:"deadline,omitzero"`
	ExitCode  *int32    `json:"exitCode,omitempty"`
	Killed    bool      `json:"killed"`
	OOM       bool      `json:"oomKilled"`

	killSent time.Time
	// wouldHold and wouldKill are what rules that only observe had in store for it.
	wouldHold bool
	wouldKill time.Time
}

func (b Bar) start() time.Time {
	return grace.Earliest(grace.Earliest(b.HookBegan, b.Held), grace.Earliest(grace.Earliest(b.Term, b.killSent), b.Exit))
}

func (b Bar) end() time.Time { return grace.Latest(b.Exit, grace.Latest(b.Term, b.start())) }

func (b Bar) stopped() bool { return !b.Term.IsZero() || !b.killSent.IsZero() || !b.HookBegan.IsZero() }

// overCeiling reports whether it outlived a ceiling that is only observed, and then exited by itself.
func (b Bar) overCeiling() bool {
	return !b.wouldKill.IsZero() && b.Exit.After(b.wouldKill) && !b.Killed
}

// Name returns NAMESPACE/NAME.
func (e Ending) Name() string { return e.Namespace + "/" + e.Pod }

// Ended reports whether the pod as a whole has ended, or begun to.
func (e Ending) Ended() bool { return e.Over || e.Deleted }

// Took is the time from the first sign of the ending to the last exit.
func (e Ending) Took() time.Duration { return e.End.Sub(e.Start) }

// Deadline is the last of the containers' deadlines, and zero if none is known.
func (e Ending) Deadline() (last time.Time) {
	for _, b := range e.Bars {
		last = grace.Latest(last, b.Deadline)
	}
	if last.IsZero() || grace.Near(last, e.deadline, sameEnding) { // the kubelet's rounding is not grace
		return e.deadline
	}
	return last
}

// Grace is the time from the first sign of the ending to its Deadline.
func (e Ending) Grace() time.Duration { return max(e.Deadline().Sub(e.Start), 0) }

// Collector gathers records, by pod.
type Collector struct{ byUID map[string][]journal.Record }

// Add takes one record.
func (c *Collector) Add(r journal.Record) {
	if c.byUID == nil {
		c.byUID = map[string][]journal.Record{}
	}
	if r.Pod != "" {
		key := r.PodName() + r.UID
		c.byUID[key] = append(c.byUID[key], r)
	}
}

// Endings returns one for each pod, oldest first.
func (c *Collector) Endings() (endings []Ending) {
	for _, records := range c.byUID {
		endings = append(endings, newEnding(records))
	}
	slices.SortFunc(endings, func(a, b Ending) int { return cmp.Or(a.Start.Compare(b.Start), cmp.Compare(a.UID, b.UID)) })
	return endings
}

func newEnding(records []journal.Record) Ending {
	slices.SortStableFunc(records, func(a, b journal.Record) int { return a.Time.Compare(b.Time) })
	first := records[0]
	e := Ending{Namespace: first.Namespace, Pod: first.Pod, UID: first.UID, Workload: first.Workload, records: records, Bars: []Bar{}}
	runs := map[string]*Bar{}
	var order []*Bar
	for _, r := range records {
		e.cutShort = e.cutShort || (r.LimitedBy == terminate.ClampGrace && !r.Observed)
		if r.ContainerID == "" {
			e.add(r)
			continue
		}
		if runs[r.ContainerID] == nil {
			runs[r.ContainerID] = &Bar{Container: r.Container}
			order = append(order, runs[r.ContainerID])
		}
		runs[r.ContainerID].add(r)
	}
	e.keepLast(order)
	e.Over = slices.ContainsFunc(e.sandboxStops, func(at time.Time) bool { return at.After(e.End.Add(-sameEnding)) })
	if e.Start.IsZero() {
		e.Start = records[len(records)-1].Time
	}
	e.End = grace.Latest(e.End, e.Start)
	return e
}

func (e *Ending) add(r journal.Record) {
	switch {
	case r.Event == journal.Deleted:
		if e.Deleted || r.Asked == nil || *r.Asked == 0 {
			e.cutShort, e.cutBy = true, r
		}
		e.Deleted, e.Start, e.deadline = true, grace.Earliest(e.Start, r.Time), grace.Latest(r.Deadline, r.Time)
	case r.Method == "StopPodSandbox" && !r.Observed:
		e.sandboxStops = append(e.sandboxStops, r.Time)
	}
}

func (b *Bar) add(r journal.Record) {
	b.Sidecar = b.Sidecar || r.Sidecar
	switch {
	case r.Observed:
		b.wouldHold = b.wouldHold || (r.Event == journal.Held && r.Method == "StopContainer")
		if r.LimitedBy == terminate.ClampGrace {
			b.wouldKill = grace.Earliest(b.wouldKill, r.Deadline)
		}
	case r.Event == journal.HookBegan, r.Event == journal.Originated && r.Method == "PreStop":
		b.HookBegan = grace.Earliest(b.HookBegan, r.Time)
	case r.Event == journal.HookEnded:
		b.HookEnded = r.Time
	case r.Event == journal.Exited:
		b.Exit, b.ExitCode, b.OOM = r.Time, r.ExitCode, r.Reason == "OOMKilled"
	case r.Method == "StopContainer" && r.Event != journal.Warning && b.Exit.IsZero():
		if r.HeldSeconds > 0 {
			b.Held = grace.Earliest(b.Held, r.Time.Add(-heldFor(r)))
		}
		if r.Sent != nil && *r.Sent > 0 && *r.Sent <= grace.MaxSeconds {
			b.Term = grace.Earliest(b.Term, r.Time)
		} else if r.Sent != nil {
			b.killSent = grace.Earliest(b.killSent, r.Time)
		}
		b.Deadline = cmp.Or(r.Deadline, b.Deadline)
	}
}

func heldFor(r journal.Record) time.Duration {
	return time.Duration(r.HeldSeconds * float64(time.Second))
}

// keepLast keeps the runs that belong to the pod's last ending, and so leaves
// out earlier restarts and init containers.
func (e *Ending) keepLast(runs []*Bar) {
	runs = slices.DeleteFunc(runs, func(b *Bar) bool { return b.start().IsZero() })
	slices.SortStableFunc(runs, func(a, b *Bar) int { return b.end().Compare(a.end()) })
	for _, b := range runs {
		sameName := func(kept Bar) bool { return kept.Container == b.Container }
		sameDeadline := func(kept Bar) bool { return grace.Near(kept.Deadline, b.Deadline, sameEnding) }
		overlaps := e.Start.IsZero() || b.end().After(e.Start) || (!e.Deleted && b.end().After(e.Start.Add(-sameEnding)))
		if slices.ContainsFunc(e.Bars, sameName) || (!overlaps && !slices.ContainsFunc(e.Bars, sameDeadline)) {
			continue
		}
		justAfter := func(t time.Time) bool { return b.Exit.After(t) && grace.Near(b.Exit, t, sameEnding) }
		b.Killed = b.ExitCode != nil && *b.ExitCode == killedCode && !b.OOM &&
			(!b.killSent.IsZero() || justAfter(b.Deadline.Add(-blur)) || slices.ContainsFunc(e.sandboxStops, justAfter))
		e.Bars = append(e.Bars, *b)
		e.Start, e.End = grace.Earliest(e.Start, b.start()), grace.Latest(e.End, b.end())
	}
	slices.SortStableFunc(e.Bars, func(a, b Bar) int {
		return cmp.Or(cmp.Or(a.Term, a.end()).Compare(cmp.Or(b.Term, b.end())), cmp.Compare(a.Container, b.Container))
	})
}

// shutdown reports whether the pod was stopped, as against running to its end
// or having one container restarted.
func (e Ending) shutdown() bool {
	return e.Ended() && slices.ContainsFunc(e.Bars, func(b Bar) bool { return b.stopped() || b.Killed }) &&
		!slices.ContainsFunc(e.Bars, func(b Bar) bool { return b.Exit.IsZero() && !e.Over })
}

// lastApp returns the container, other than a sidecar, that exited last.
func (e Ending) lastApp() (last Bar) {
	for _, b := range e.Bars {
		if !b.Sidecar && b.Exit.After(last.Exit) {
			last = b
		}
	}
	return last
}

// lead is how long before the app a container that was stopped exited.
func (e Ending) lead(b Bar) time.Duration {
	if b.Exit.IsZero() || !b.stopped() {
		return 0
	}
	return max(e.lastApp().Exit.Sub(b.Exit), 0)
}
