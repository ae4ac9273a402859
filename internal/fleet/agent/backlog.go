package agent

import (
	"cmp"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
)

// retry puts a write off for longer after each failure, so that one namespace's quota holds up no other.
type retry struct {
	at   time.Time
	wait time.Duration
}

func (r *retry) putOff(now time.Time) {
	r.wait = min(max(2*r.wait, 2*time.Second), 5*time.Minute)
	r.at = now.Add(r.wait)
}

// task is an ending to keep or a notice to post. One of the two is nil.
type task struct {
	entry  *entry
	end    time.Time
	ending *api.Ending
	notice *fleet.Notice
}

// urgency puts first what outlasts the pod and says what went wrong.
func (t task) urgency() int {
	switch {
	case t.notice != nil:
		return 1
	case len(t.ending.Problems) > 0:
		return 2
	}
	return 0
}

// result is what became of a task.
type result int

const (
	done result = iota
	failed
	givenUp
)

func (en *entry) writes() int {
	if en.unplaced != nil {
		return len(en.Notices) + 1
	}
	return len(en.Notices)
}

func (l *ledger) backlog() (writes int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, en := range l.Entries {
		writes += en.writes()
	}
	return writes
}

// hurry makes every task due that was put off.
func (l *ledger) hurry() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, en := range l.Entries {
		en.object, en.notices = retry{}, retry{}
	}
}

func (l *ledger) droppedWrites() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.dropped
}

// eachDue visits the tasks to try now, and gives up on those that are too old.
func (l *ledger) eachDue(now time.Time, visit func(task)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, en := range l.Entries {
		before := en.writes()
		en.Notices = slices.DeleteFunc(en.Notices, func(n fleet.Notice) bool { return now.Sub(n.At) >= recent })
		if en.unplaced != nil && now.Sub(en.End) >= fleet.Lifetime {
			en.unplaced, en.Placed = nil, en.Told
		}
		l.dropped, l.dirty = l.dropped+before-en.writes(), l.dirty || before != en.writes()
		if en.unplaced != nil && !now.Before(en.object.at) {
			visit(task{entry: en, end: en.End, ending: en.unplaced})
		}
		if len(en.Notices) > 0 && !now.Before(en.notices.at) {
			visit(task{entry: en, end: en.End, notice: new(en.Notices[0])})
		}
	}
}

func (l *ledger) countDue(now time.Time) (tasks int) {
	l.eachDue(now, func(task) { tasks++ })
	return tasks
}

// due returns the tasks to try now: the most urgent first, and of those the latest.
func (l *ledger) due(now time.Time) (tasks []task) {
	l.eachDue(now, func(t task) { tasks = append(tasks, t) })
	slices.SortFunc(tasks, func(a, b task) int { return cmp.Or(cmp.Compare(b.urgency(), a.urgency()), b.end.Compare(a.end)) })
	return tasks
}

// finish notes a task's result. A newer account may have come meanwhile.
func (l *ledger) finish(t task, r result, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch en := t.entry; {
	case r == failed && t.notice != nil:
		en.notices.putOff(now)
	case r == failed:
		en.object.putOff(now)
	case t.notice != nil:
		en.Notices, en.notices = slices.DeleteFunc(en.Notices, func(n fleet.Notice) bool { return n.Name == t.notice.Name }), retry{}
	default:
		if en.Placed, en.object = fleet.Digest(*t.ending), (retry{}); en.unplaced == t.ending {
			en.unplaced = nil
		}
	}
	if l.dirty = l.dirty || r != failed; r == givenUp {
		l.dropped++
	}
}
