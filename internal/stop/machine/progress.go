package machine

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
)

// phase is how far a container's stop has got.
type phase int

const (
	running   phase = iota // it has had no SIGTERM, and none is held
	held                   // it is to stop, and its SIGTERM waits
	signalled              // a stop has gone to the runtime
	stopped                // the runtime has said that it stopped
)

// driver is who sees a container's stop through.
type driver int

const (
	nobody driver = iota
	// caller has a StopContainer in flight.
	caller
	// crishim has taken the stop over, and goes on whether or not a caller waits.
	crishim
	// earlierProcess is a crishim that has exited, and whose calls ended with it.
	earlierProcess
)

// progress is the ending of one container.
type progress struct {
	phase  phase
	driver driver
	// takenBy is the rule by which crishim drives.
	takenBy string

	// firstSign is when the ending that this container is part of began.
	firstSign time.Time
	// askedAt is when the latest stop came, or crishim took over.
	askedAt time.Time
	// signalledAt is set from the phase signalled on.
	signalledAt time.Time
	// leftAt is when the last caller's stop ended.
	leftAt time.Time
	// goneAt is when the container was first found to have exited, after its SIGTERM.
	goneAt time.Time
	// aloneAt is when the app was first found to be gone, from its SIGTERM on.
	aloneAt time.Time
	// endedWithPod says that this was no restart.
	endedWithPod bool
	reviewed     bool
	// unwatched says that only an earlier process has seen it run, so goneAt may be long after its exit.
	unwatched bool

	// callerDeadline is the earliest that a caller gave, and shortestTimeout the
	// least time that one allowed.
	callerDeadline  time.Time
	shortestTimeout time.Duration
	// withdrawnDeadline is that of a stop whose caller left while a longer one
	// went on. It counts again only if the stop is repeated before it.
	withdrawnDeadline time.Time
	// ownDeadline is the one that crishim set, if no caller had.
	ownDeadline time.Time
	// deadlinePassedAt is when the deadline was first found to have come.
	deadlinePassedAt time.Time
	reportedOverdue  bool

	// hold is the last reason for which SIGTERM waited.
	hold hold
	// delay is how long it and its hook have waited in all, for anything but that hook.
	delay time.Duration
	// delayedBy is the last rule that added to that.
	delayedBy string
	// inheritsDelay says that it was not held itself: the kubelet waited for containers that were.
	inheritsDelay bool
	// outlastedBy names the container that still ran when its last hold for an exit ran out, and followed says that none did.
	outlastedBy string
	followed    bool
	delivery    delivery
	// awaited says that a sibling has waited for this container's stop, which so
	// counts as under way whatever becomes of its call.
	awaited bool
	// turnAt is when a native sidecar's predecessors were first found gone.
	turnAt time.Time
	// stopFailed says that the runtime failed the last stop.
	stopFailed bool

	// ownStopExpires and ownKillSent are set while those calls of crishim's are in flight.
	ownStopExpires, ownKillSent time.Time
	retryAt                     time.Time

	preStop hook
	// postStart is the exec that followed the container's start.
	postStart hook
}

func (p *progress) becomeHeld(h hold) { p.phase, p.hold = held, h }

// becomeUnwanted ends a hold whose stop nobody wants any more.
func (p *progress) becomeUnwanted() {
	if p.hold = (hold{}); p.phase == held {
		p.phase = running
	}
}

func (p *progress) becomeSignalled(now time.Time) {
	p.phase, p.signalledAt = signalled, grace.Earliest(p.signalledAt, now)
}

// becomeUnsignalled takes back a SIGTERM that the runtime seems to have refused.
func (p *progress) becomeUnsignalled() { p.phase, p.signalledAt = running, time.Time{} }

// callersChanged keeps the driver in step with the calls in flight.
func (p *progress) callersChanged(inFlight bool) {
	switch {
	case p.driver == crishim:
	case inFlight:
		p.driver = caller
	case p.driver == caller:
		p.driver = nobody
	}
}

// handBack ends crishim's driving.
func (p *progress) handBack(callInFlight bool) {
	p.driver, p.takenBy = nobody, ""
	p.callersChanged(callInFlight)
}

// startAfresh forgets a stop that no longer counts.
func (p *progress) startAfresh() {
	fresh := progress{preStop: p.preStop, postStart: p.postStart}
	if p.delivery.done() {
		fresh.delivery = p.delivery
	}
	*p = fresh
}
