package machine

import (
	"fmt"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
)

// exit is what the machine keeps of a container that has exited.
type exit struct {
	// goneAt is when it was first found to have.
	goneAt   time.Time
	reviewed bool
}

// exitedAt is zero while a container runs, and if its exit was not seen.
func (c container) exitedAt() time.Time { return grace.Earliest(c.Finished, c.goneAt) }

// review looks back on a container that was held, once the runtime has said how it
// exited. It tells of overtime that was used, and owns up to a hold that did harm.
func (s *step) review(id string) {
	p := s.machine.progress[id]
	if p == nil || s.container(id).alive() {
		return
	}
	p.goneAt = grace.Earliest(p.goneAt, s.Now)
	p.overtime.held.pause(s.Now)
	if c := s.container(id); s.awaitsReview(c) && c.StatusRead {
		p.reviewed = true
		s.noteOverrun(c)
		s.ownUp(c)
	}
}

func (v view) awaitsReview(c container) bool {
	return !c.reviewed && c.overtime.taken(v.Now) > harmlessHold
}

func tenths(d time.Duration) time.Duration { return d.Round(100 * time.Millisecond) }

// describeDelay says what took a container's time.
func (v view) describeDelay(c container) (journal.Code, string) {
	o := c.overtime
	taken := tenths(o.taken(v.Now))
	switch {
	case o.inherited > o.held.hook+o.held.stop:
		return journal.FollowedAHold, fmt.Sprintf("the containers that crishim held before it made it up to %v late", taken)
	case o.rule == Drain:
		return journal.HeldForDrain, fmt.Sprintf("crishim held it back for %v", taken)
	}
	return journal.HeldForOrder, fmt.Sprintf("crishim held it back for %v", taken)
}

// noteOverrun records a container that exited in its overtime.
func (s *step) noteOverrun(c container) {
	d, graceEnd := s.deadline(c), s.graceEnd(c).at
	// The 2 s that the kubelet adds to a stop at the very end are no part of the grace.
	if seconds := s.Pod.API.Deletion.Grace; c.shortestTimeout == grace.Minimum && !c.firstSign.IsZero() {
		if !s.Pod.Deleted() {
			seconds = c.Grace
		}
		began := grace.Latest(c.firstSign, c.preStop.askedAt)
		graceEnd = grace.Latest(graceEnd.Add(-grace.Minimum), grace.Earliest(graceEnd, began.Add(grace.Duration(seconds))))
	}
	overran := c.exitedAt().Sub(graceEnd)
	if d.overtime == 0 || overran <= killTolerance {
		return
	}
	code, why := s.describeDelay(c)
	s.record(c, journal.Record{
		Event: journal.Overran, Rule: Overtime, Code: code, WaitedFor: c.overtime.waitedFor, Deadline: graceEnd,
		OverranSeconds: journal.Seconds(overran), OvertimeSeconds: journal.Seconds(d.overtime), HeldSeconds: journal.Seconds(c.overtime.taken(s.Now)),
		Reason: fmt.Sprintf("it ran %v past its grace: %s", tenths(overran), why),
	})
}

// ownUp records a kill, or a hook that was cut short, after a hold whose time was not given back.
func (s *step) ownUp(c container) {
	d, taken := s.deadline(c), c.overtime.taken(s.Now)
	if c.signalledAt.IsZero() || taken-d.overtime <= harmlessHold {
		return
	}
	_, why := s.describeDelay(c)
	record := journal.Record{
		Event: journal.Warning, Method: stopContainer, Rule: c.overtime.rule, LimitedBy: d.rule, Deadline: d.kill,
		HeldSeconds: journal.Seconds(taken), OvertimeSeconds: journal.Seconds(d.overtime), Reason: why,
	}
	switch ranOut := c.Killed && !c.goneAt.Before(d.at.Add(-killTolerance)); {
	case ranOut && !s.willNotHear(c):
		record.Code = journal.KilledAfterHold
		record.Reason += fmt.Sprintf(", and it was killed at its deadline, %v after SIGTERM", tenths(d.kill.Sub(c.signalledAt)))
	case c.preStop.cutShort && c.overtime.held.hook-d.overtime > harmlessHold:
		record.Code = journal.HookCutAfterHold
		record.Reason += fmt.Sprintf(", and its preStop hook was cut short after %v", tenths(c.signalledAt.Sub(c.preStop.began)))
	default:
		return
	}
	s.record(c, record)
}
