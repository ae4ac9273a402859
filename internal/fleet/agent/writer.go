package agent

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// writer makes all of an agent's requests, from one goroutine. This file has when it writes, and write.go what.
type writer struct {
	agent *Agent
	pace  pace
	woken chan struct{}
	// allRead is closed once the agent reads no more of the call log.
	allRead chan struct{}
	// sweepAt is when to see whether a sweep is due, and doomed what the last one is yet to delete.
	sweepAt time.Time
	doomed  []metav1.ObjectMeta
	full    bool
}

func newWriter(a *Agent) *writer {
	return &writer{agent: a, pace: pace{Options: &a.Options, agents: assumedFleet}, woken: make(chan struct{}, 1), allRead: make(chan struct{})}
}

// wake says that there may be work. It is safe for concurrent use.
func (w *writer) wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

func (w *writer) stopping() bool {
	select {
	case <-w.allRead:
		return true
	default:
		return false
	}
}

// sweeping reports whether a sweep has deletes left. An agent that stops leaves them to the next sweep.
func (w *writer) sweeping() bool { return len(w.doomed) > 0 && !w.stopping() }

func (w *writer) sweepMayBeDue() bool { return !time.Now().Before(w.sweepAt) && !w.stopping() }

// work counts the writes that could be made now.
func (w *writer) work() int {
	writes := w.agent.ledger.countDue(time.Now())
	if w.sweeping() {
		writes += len(w.doomed)
	}
	return writes
}

// run writes and sweeps until allRead is closed. Then it makes the writes that are left, until ctx ends.
func (w *writer) run(ctx context.Context) {
	for rested := true; !w.stopping(); {
		idle := w.work() == 0 && !w.sweepMayBeDue()
		if idle {
			w.rest()
		} else {
			w.writeSoon(ctx, rested, w.allRead)
		}
		rested = idle
	}
	for ctx.Err() == nil && w.agent.ledger.backlog() > 0 {
		if w.work() > 0 {
			w.writeSoon(ctx, true, nil)
		} else if sleep(ctx, time.Second) {
			w.agent.ledger.hurry()
		}
	}
}

// writeSoon waits for the agent's turn and takes it, unless it is interrupted.
// If it may go out of turn, it tries for the Lease where that is sooner.
func (w *writer) writeSoon(ctx context.Context, outOfTurn bool, interrupt <-chan struct{}) {
	if w.pace.recountAt.IsZero() { // later counts wait for a turn, since a whole fleet may get work at once
		w.recount(ctx)
	}
	turn := w.pace.untilTurn(time.Now())
	if try := w.pace.untilTry(); outOfTurn && w.pace.leaseHelps() && w.work() > 0 && try < turn {
		if sleep(ctx, try) {
			w.beginTurn(ctx)
			w.useLease(ctx)
		}
		return
	}
	select {
	case <-ctx.Done():
	case <-interrupt:
	case <-time.After(turn):
		w.beginTurn(ctx)
		w.takeTurn(ctx)
	}
}

func (w *writer) recount(ctx context.Context) {
	w.agent.troubles.report("the DaemonSet cannot be read, so writes are slow", w.pace.recount(ctx))
}

func (w *writer) beginTurn(ctx context.Context) {
	if w.pace.turnBegan = time.Now(); !w.pace.recountAt.IsZero() {
		w.recount(ctx)
	}
}

// missesTurn is never true of an agent that stops, which may get no other.
func (w *writer) missesTurn() bool { return !w.stopping() && w.pace.missesTurn() }

// rest waits for work. A write that has failed comes due with no wake.
func (w *writer) rest() {
	wait := time.Until(w.sweepAt)
	if w.agent.ledger.backlog() > 0 {
		wait = min(wait, time.Second)
	}
	select {
	case <-w.allRead:
	case <-w.woken:
	case <-time.After(wait):
	}
}

// takeTurn makes one write, which may be that of the Lease.
func (w *writer) takeTurn(ctx context.Context) {
	wantsLease := w.sweepMayBeDue() || (w.pace.leaseHelps() && w.work() > 1)
	if !wantsLease || !w.useLease(ctx) {
		w.writeOne(ctx)
	}
}

// useLease sweeps if that is due, and writes while it holds the Lease. It reports whether that used up the turn.
func (w *writer) useLease(ctx context.Context) (usedTurn bool) {
	now, every := time.Now(), sweepEvery
	if w.full {
		every = sweepFullEvery
	}
	l, err := w.pace.readLease(ctx)
	if err != nil {
		w.sweepAt = now.Add(sweepFullEvery)
		w.agent.troubles.report("the Lease cannot be read, so nothing expires", err)
		return false
	}
	sweeps := l.sinceSweep(now) >= every && len(w.doomed) == 0 && !w.stopping()
	if !sweeps {
		w.sweepAt = now.Add(every)
	}
	if !l.free(now) || (!sweeps && (!w.pace.leaseHelps() || w.work() == 0)) {
		return false
	}
	if w.missesTurn() {
		return true
	}
	until, err := w.pace.take(ctx, l, w.work(), sweeps)
	if w.wrote("Lease", err); err != nil {
		return true
	}
	if sweeps {
		w.sweepAt = now.Add(every)
		w.doomed, err = sweep(ctx, w.agent.Client)
		w.agent.troubles.report("PodEndings cannot be listed, so nothing expires", err)
	}
	for w.writeUntil(ctx, until); w.sweeping() && w.pace.leaseHelps() && sleep(ctx, leasePace); w.writeUntil(ctx, until) {
		// A sweep keeps the Lease, since the whole fleet may be waiting for room.
		until, err = w.pace.take(ctx, l, w.work(), true)
		if w.wrote("Lease", err); err != nil {
			break
		}
	}
	return true
}

func (w *writer) writeUntil(ctx context.Context, until time.Time) {
	w.pace.turnBegan = time.Time{}                                                 // the Lease has one holder, who makes no burst
	for w.work() > 0 && time.Until(until) > 3*leasePace && sleep(ctx, leasePace) { // which leaves time to renew the Lease
		w.writeOne(ctx)
	}
}

func sleep(ctx context.Context, d time.Duration) (whole bool) {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
