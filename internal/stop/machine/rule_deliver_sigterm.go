package machine

import (
	"fmt"

	"github.com/crishim/crishim/internal/journal"
)

// delivery is how far a stop signal has got inside a container. Its values are saved.
type delivery string

const (
	presumedHeard delivery = ""
	heard         delivery = "heard"      // PID 1 was not deaf to a signal that may have come, so no later look counts
	unseen        delivery = "unseen"     // the kernel cannot tell, and the log says why
	dropped       delivery = "dropped"    // PID 1 could not hear it
	delivering    delivery = "delivering" // crishim looks for the processes that it was meant for
	delivered     delivery = "delivered"
	repeated      delivery = "repeated" // PID 1 has had it again, and now has a handler
)

// done reports whether a process may have had the signal from crishim. None gets it twice.
func (d delivery) done() bool { return d == delivering || d == delivered || d == repeated }

func (v view) delivers() bool { return v.DeliverSigterm && v.Rules.On(DeliverSigterm) }

// willNotHear reports whether a container's stop signal was dropped, and nothing will make up for that.
func (v view) willNotHear(c container) bool { return c.delivery == dropped && !v.delivers() }

// lookedEnough returns the containers that have had their signal, unless one that PID 1 dropped is to be made up for.
func (v view) lookedEnough() (ids []string) {
	for c := range v.containers {
		if c.phase == signalled && !v.DeliverSigterm {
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

// followSignal is deliver-sigterm: it gets a signal that was dropped to where it was meant to go.
func (s *step) followSignal(c container, first bool) {
	if c.killedAtOnce() {
		return
	}
	p, hearing := s.change(c.ID), s.Hearing[c.ID]
	record := journal.Record{Event: journal.Originated, Method: "Signal", Rule: DeliverSigterm, Program: hearing.Program}
	switch {
	case !s.delivers() || p.delivery == repeated || p.delivery == unseen || p.delivery == heard:
	case p.delivery == presumedHeard && hearing.Unseen != "":
		p.delivery, record.Event, record.Code = unseen, journal.Warning, journal.ProcessUnseen
		record.Reason = "whether PID 1 hears its stop signal cannot be seen: " + hearing.Unseen
		s.record(c, record)
	case p.delivery != presumedHeard && hearing.Handles && first: // an earlier stop failed, and this one brings the signal
		p.delivery = repeated
	case p.delivery != presumedHeard && hearing.Handles:
		p.delivery, record.Code, record.Reason = repeated, journal.RepeatedSignal, "sent the stop signal again, now that PID 1 has a handler"
		s.act(Repeat{c.ID})
		s.record(c, record)
	case p.delivery == dropped:
		p.delivery = delivering
		s.act(Deliver{c.ID})
	}
}

// keepVerdictOnHearing is for a stop that seems refused, since its signal may have got through after all.
// A PID 1 that crishim has not looked at yet is judged before the next stop.
func (s *step) keepVerdictOnHearing(c container) {
	if p := s.change(c.ID); p.delivery == presumedHeard && !s.Hearing[c.ID].At.IsZero() && s.Hearing[c.ID].Unseen == "" {
		p.delivery = heard
	}
}

// Delivered ends a Deliver that has signalled some processes.
type Delivered struct {
	Container string
	Processes int
}

func (e Delivered) apply(s *step) {
	if p := s.change(e.Container); p.delivery == delivering {
		p.delivery = delivered
	}
	s.record(s.container(e.Container), journal.Record{
		Event: journal.Originated, Method: "Signal", Rule: DeliverSigterm, Code: journal.DeliveredSignal,
		Program: s.Hearing[e.Container].Program, Count: int64(e.Processes),
		Reason: fmt.Sprintf("PID 1 could not hear the stop signal, so %d of its descendants got it", e.Processes),
	})
}
