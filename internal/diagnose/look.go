package diagnose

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
	for _, s := range b.open.Values() {
		if !b.Now.Before(s.nextLook) && !s.awaitsExit() {
			s.unseenSince, s.nextLook = time.Time{}, b.Now.Add(max(b.Now.Sub(s.heard), firstLook))
			b.emit(s.clone())
			s.told = s.told || len(s.finalizers) > 0
		}
	}
}

// AwaitsExit reports whether an open pod has stopped, and one of its exits may still be read.
func (b *Builder) AwaitsExit() bool {
	return slices.ContainsFunc(b.open.Values(), (*sandbox).awaitsExit)
}

// LastLook is Look for a reader that stops: it does not wait for records to rest.
func (b *Builder) LastLook() {
	for _, s := range b.open.Values() {
		if !s.awaitsExit() {
			b.emit(s.clone())
		}
	}
}

func (s *sandbox) putOffLook(now time.Time) {
	s.heard, s.unseenSince = now, grace.Earliest(s.unseenSince, now)
	s.nextLook = grace.Earliest(now.Add(firstLook), s.unseenSince.Add(longestWait))
}

// clone copies all that ending changes, and all that an Ending would share with a sandbox that goes on.
func (s *sandbox) clone() *sandbox {
	c := *s
	c.past.deaths, c.past.findings, c.runs = slices.Clone(s.past.deaths), slices.Clone(s.past.findings), nil
	for _, r := range s.runs {
		c.runs = append(c.runs, new(*r))
	}
	if s.deletion.cut != nil {
		c.deletion.cut = new(*s.deletion.cut)
	}
	return &c
}
