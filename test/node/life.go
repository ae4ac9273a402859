package node

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// What a container reports.
const (
	Started       = "start"
	Term          = "term"
	Drained       = "drained" // it is about to exit by itself
	Died          = "died"
	Hook          = "hook"
	HookEnd       = "hook-end"
	PostStartHook = "start-hook"
)

// Moment is one report.
type Moment struct {
	Container, Event string
	Time             time.Time
}

// Life is the reports of one pod's containers. It is safe for concurrent use.
type Life struct {
	mu      sync.Mutex
	moments []Moment
	zero    time.Time
}

// Note adds a report.
func (l *Life) Note(container, event string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.moments = append(l.moments, Moment{container, event, time.Now()})
}

// Mark makes now the zero of the pod's times, unless there is one already.
func (l *Life) Mark() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.zero.IsZero() {
		l.zero = time.Now()
	}
}

// Zero returns the time of Mark.
func (l *Life) Zero() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.zero
}

// Moments returns the reports since Mark, or all if there was none.
func (l *Life) Moments() []Moment {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.moments), func(m Moment) bool { return m.Time.Before(l.zero) })
}

// Times returns when, since Mark, a container reported an event.
func (l *Life) Times(container, event string) (times []time.Time) {
	for _, m := range l.Moments() {
		if m.Container == container && m.Event == event {
			times = append(times, m.Time)
		}
	}
	return times
}

// String lists the first reports since Mark, or since the very first one.
func (l *Life) String() string {
	const most = 60
	var parts []string
	moments := l.Moments()
	for _, m := range moments[:min(most, len(moments))] {
		parts = append(parts, fmt.Sprintf("%.2fs %s %s", m.Time.Sub(cmp.Or(l.Zero(), moments[0].Time)).Seconds(), m.Container, m.Event))
	}
	if len(moments) > most {
		parts = append(parts, fmt.Sprintf("and %d more", len(moments)-most))
	}
	return strings.Join(parts, ", ")
}

// Starts returns when a container started, also before Mark.
func (l *Life) Starts(container string) (times []time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range l.moments {
		if m.Container == container && m.Event == Started {
			times = append(times, m.Time)
		}
	}
	return times
}
