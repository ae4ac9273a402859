package machine

import (
	"slices"
	"time"

	"github.com/crishim/crishim/internal/journal"
)

// CallID tells apart the calls of one pod.
type CallID uint64

// The methods of the calls that the machine may hold.
const (
	stopContainer = "StopContainer"
	stopSandbox   = "StopPodSandbox"
	execSync      = "ExecSync" // only of a preStop hook
)

// call is a caller's call that is in flight.
type call struct {
	id     CallID
	method string
	// container is empty for a StopPodSandbox, and timeout is only for a StopContainer.
	container string
	timeout   int64
	arrived   time.Time
	// idle says that its container was not running when it came.
	idle bool
	// deadline is its own, or the earlier one of a stop that it repeats.
	deadline time.Time
	// hardLimit is the time past which it allows no overtime, if it sets one.
	hardLimit time.Time
	released  bool
	// expires is when the runtime will kill for it, once it is released.
	expires time.Time
	// hold is the last reason for which it waited.
	hold hold
}

// calls returns the calls of one method that are in flight for a container, or with "" for the pod.
func (v view) calls(method, container string) (found []*call) {
	for _, c := range v.machine.calls {
		if c.method == method && c.container == container {
			found = append(found, c)
		}
	}
	return found
}

func (v view) stopInFlight(container string) bool { return len(v.calls(stopContainer, container)) > 0 }

// endCall returns the call that has ended, or nil if the machine never took it in.
func (s *step) endCall(id CallID) *call {
	i := slices.IndexFunc(s.machine.calls, func(c *call) bool { return c.id == id })
	if i < 0 {
		return nil
	}
	ended := s.machine.calls[i]
	s.machine.calls = slices.Delete(s.machine.calls, i, i+1)
	return ended
}

// callRecord begins the log line of a call that waits no longer.
func (v view) callRecord(c *call) journal.Record {
	record := journal.Record{Event: journal.Forwarded, Method: c.method}
	if c.method == stopContainer {
		record.Asked = &c.timeout
	}
	if c.hold.kind != noHold {
		record.Event, record.Rule = journal.Held, c.hold.rule
		v.describeHold(c.hold, v.container(c.container), c.arrived, &record)
	}
	return record
}

// callLeft records a call that has ended while it was held.
func (s *step) callLeft(c *call) {
	record := s.callRecord(c)
	record.Reason = s.awaits(c.hold) + ", and the call ended first"
	if !c.hold.isCheck() { // a short check keeps its code, so that it is not taken for a hold
		record.Code = journal.CallerLeft
	}
	s.record(s.container(c.container), record)
}
