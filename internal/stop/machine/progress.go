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
	// stopFailed says that the runtime failed the last stop.
	stopFailed bool
	// hold is the last reason for which SIGTERM waited.
	hold hold

	preStop hook
	// postStart is the exec that followed the container's start.
	postStart hook

	// Each of these is declared in the file that keeps it.
	offer
	enforcement
	exit
	inOrder
	inTurn
	overtime   overtime
	delivery   delivery
	proxyDrain proxyDrain
	reach      reach
	// obstacleNoted says that what kept its signal from a worker is on record.
	obstacleNoted bool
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
	p.preStop.cutShort = p.preStop.known() && p.preStop.outcome == underWay
	p.overtime.held.pause(now)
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
		fresh.delivery, fresh.reach = p.delivery, p.reach
	}
	*p = fresh
}
