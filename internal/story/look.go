package story

import (
	"slices"
	"time"

	"github.com/crishim/crishim/internal/grace"
)

const (
	// firstLook is how long a pod's records must have rested before Look tells of it.
	firstLook = 2 * time.Second
	// longestWait bounds that for a pod whose records never rest.
	longestWait = 30 * time.Second
)

// Look is for a reader that follows the log, and sets Now before it adds records.
// It hands over the open pods as they stand, and keeps them open. It tells of a pod once
// its records have rested and no exit is awaited, and then at doubling intervals, since time alone can make a pod stuck.
func (b *Builder) Look() {
	for _, t := range b.open.Values() {
		if !b.Now.Before(t.nextLook) && !t.awaitsExit() {
			t.unseenSince, t.nextLook = time.Time{}, b.Now.Add(max(b.Now.Sub(t.heard), firstLook))
			b.tell(t.clone())
			t.told = t.told || len(t.finalizers) > 0
		}
	}
}

// AwaitsExit reports whether an open pod has stopped, and one of its exits may still be read.
func (b *Builder) AwaitsExit() bool { return slices.ContainsFunc(b.open.Values(), (*trail).awaitsExit) }

// LastLook is Look for a reader that stops: it does not wait for records to rest.
func (b *Builder) LastLook() {
	for _, t := range b.open.Values() {
		if !t.awaitsExit() {
			b.tell(t.clone())
		}
	}
}

func (t *trail) putOffLook(now time.Time) {
	t.heard, t.unseenSince = now, grace.Earliest(t.unseenSince, now)
	t.nextLook = grace.Earliest(now.Add(firstLook), t.unseenSince.Add(longestWait))
}

// clone copies all that ending changes, and all that an Ending would share with a trail that goes on.
func (t *trail) clone() *trail {
	c := *t
	c.past.deaths, c.past.findings, c.runs = slices.Clone(t.past.deaths), slices.Clone(t.past.findings), nil
	for _, r := range t.runs {
		c.runs = append(c.runs, new(*r))
	}
	if t.deletion.cut != nil {
		c.deletion.cut = new(*t.deletion.cut)
	}
	return &c
}
