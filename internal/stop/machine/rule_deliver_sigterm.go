package machine

import (
	"fmt"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/order"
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
	reached       delivery = "reached"  // the workers below a launcher have had it, ahead of PID 1
	repeated      delivery = "repeated" // PID 1 has had it again, and now has a handler
	direct        delivery = "direct"   // PID 1 has had it from crishim, and must not get the runtime's too
)

// done reports whether a process may have had the signal from crishim. None gets it twice.
func (d delivery) done() bool {
	return d == delivering || d == delivered || d == reached || d == repeated || d == direct
}

func (v view) delivers() bool { return v.DeliverSigterm && v.Rules.On(DeliverSigterm) }

// willNotHear reports whether a container's stop signal was dropped, and nothing will make up for that.
func (v view) willNotHear(c container) bool { return c.delivery == dropped && !v.delivers() }

// hookMaySignal reports whether the container's own preStop hook may send the first signal.
// Some workers quit at once on a second, so crishim then sends none.
func (c container) hookMaySignal() bool {
	if c.PreStop == nil { // the saved deadlines have no commands
		return c.preStop.known()
	}
	return c.PreStop.Exec != nil && order.MaySignal(c.PreStop.Exec.Command)
}

// reach is a stop's wait for the workers below a launcher. When PID 1 exits the
// kernel kills all that is left, so a launcher that hears the signal must get it last.
type reach struct {
	waiting bool
	// asked says that this process has made the Reach.
	asked bool
	// onlyPID1 says that no worker is signalled.
	onlyPID1 bool
}

// waitOutlastsProcess reports whether the next crishim is to keep the container's stops from the runtime.
// Unless PID 1 is known to have had a signal that was meant for it alone, the runtime must send one.
func (p *progress) waitOutlastsProcess() bool {
	return p.reach.waiting && (!p.reach.onlyPID1 || p.delivery == direct)
}

// reachWorkers comes before a stop goes to the runtime. Below a deaf PID 1, followSignal does the work.
func (s *step) reachWorkers(c container, first bool) {
	action := Reach{Container: c.ID, Workers: s.delivers() && !c.hookMaySignal(), PID1: s.signalIsUrgent(c), Rule: c.hold.rule}
	switch {
	case c.reach.waiting && !c.reach.asked:
		action = Reach{Container: c.ID, Workers: c.delivery != direct, PID1: c.delivery == direct, HaveHadIt: true}
	case first && (action.Workers || action.PID1) && c.delivery == presumedHeard && !c.reach.waiting && !c.killedAtOnce() && s.Hearing[c.ID].Unseen == "":
	default:
		return
	}
	s.act(action)
	s.change(c.ID).reach = reach{waiting: true, asked: true, onlyPID1: !action.Workers}
}

// followSignal is deliver-sigterm: it gets a signal that was dropped to where it was meant to go.
func (s *step) followSignal(c container, first bool) {
	if c.killedAtOnce() {
		return
	}
	p, hearing := s.change(c.ID), s.Hearing[c.ID]
	record := journal.Record{Event: journal.Originated, Method: "Signal", Rule: DeliverSigterm, Program: hearing.Program}
	switch {
	case !s.delivers() || p.delivery == repeated || p.delivery == reached || p.delivery == direct || p.delivery == unseen || p.delivery == heard:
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
	case p.delivery == dropped && !c.hookMaySignal():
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

// Delivered says that a Deliver or a Reach has signalled some processes.
type Delivered struct {
	Container string
	Processes int
}

func (e Delivered) apply(s *step) {
	if p := s.change(e.Container); p.delivery == delivering {
		p.delivery = delivered
	} else if p.reach.waiting {
		p.delivery = reached
	}
	s.record(s.container(e.Container), journal.Record{
		Event: journal.Originated, Method: "Signal", Rule: DeliverSigterm, Code: journal.DeliveredSignal,
		Program: s.Hearing[e.Container].Program, Count: int64(e.Processes),
		Reason: fmt.Sprintf("PID 1 would not have passed the stop signal on, so %d of its descendants got it", e.Processes),
	})
}

// ReachEnded ends a Reach.
type ReachEnded struct{ Container string }

func (e ReachEnded) apply(s *step) {
	c := s.container(e.Container)
	if !c.reach.waiting {
		return
	}
	p := s.change(c.ID)
	p.reach = reach{}
	// The stops that waited go on with what is left of their timeouts, rounded up. keepDeadline makes up the difference.
	roundUp := func(expires *time.Time) {
		if !expires.IsZero() {
			*expires = s.Now.Add(grace.Duration(grace.Timeout(s.Now, *expires)))
		}
	}
	roundUp(&p.ownStopExpires)
	for _, call := range s.calls(stopContainer, c.ID) {
		roundUp(&call.expires)
	}
	if c.delivery == reached {
		s.record(c, journal.Record{
			Event: journal.Held, Method: stopContainer, Rule: DeliverSigterm, Code: journal.AwaitedWorkers,
			HeldSeconds: journal.Seconds(s.Now.Sub(c.signalledAt)), Reason: "PID 1's signal waited for the workers to exit",
		})
	}
}
