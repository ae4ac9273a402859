package machine

import (
	"time"

	"github.com/crishim/crishim/internal/journal"
)

// This file puts on record what became of a stop signal, whether or not crishim is asked to help.

// trapPatience is how long a shell's trap may wait behind a child before that is worth a record.
const trapPatience = time.Second

// lookedEnough returns the containers that have had their signal, unless one
// that PID 1 dropped is to be made up for, or a trap has yet to run.
func (v view) lookedEnough() (ids []string) {
	for c := range v.containers {
		if c.phase == signalled && !v.DeliverSigterm && (c.obstacleNoted || v.Hearing[c.ID].Obstacle != journal.BehindTrap) {
			ids = append(ids, c.ID)
		}
	}
	return ids
}

// notYetStopping returns the containers to which nobody has turned yet. A caller's stop brings a look of its own.
func (v view) notYetStopping() (ids []string) {
	for c := range v.containers {
		if c.phase == running && !c.driven() {
			ids = append(ids, c.ID)
		}
	}
	return ids
}

func (c container) killedAtOnce() bool { return !c.callerDeadline.IsZero() && c.shortestTimeout == 0 }

// noteUnheard records a stop signal that PID 1 could not hear. Only a look from
// before the signal counts: a program that has heard it may well ignore the next.
func (s *step) noteUnheard(c container) {
	if hearing := s.Hearing[c.ID]; c.delivery == presumedHeard && hearing.Deaf && !hearing.At.After(c.signalledAt) && !c.killedAtOnce() {
		s.change(c.ID).delivery = dropped
		s.record(c, journal.Record{Event: journal.Unheard, Program: hearing.Program})
	}
}

// noteObstacle records what keeps the signal from a worker. A Hearing
// keeps its time for as long as looks find the same, so a trap that has got to run is not recorded.
func (s *step) noteObstacle(c container) {
	h := s.Hearing[c.ID]
	if c.obstacleNoted || h.Obstacle == "" || h.At.After(c.signalledAt) || c.killedAtOnce() ||
		(h.Obstacle == journal.NoHandler && !h.Deaf) || // the signal ends it
		(h.Obstacle == journal.NoHandler && c.delivery == direct) || // it could hear then, so this look came after
		(h.Obstacle == journal.BehindTrap && !s.due(c.signalledAt.Add(trapPatience))) {
		return
	}
	s.change(c.ID).obstacleNoted = true
	s.record(c, journal.Record{Event: journal.Unreached, Code: h.Obstacle, Program: h.Program, Worker: h.Worker, Signal: h.Signal, HookMaySignal: c.hookMaySignal()})
}
