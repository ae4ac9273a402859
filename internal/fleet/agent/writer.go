package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/crishim/crishim/internal/fleet"
)

// readsPerWrite bounds the workloads that are read in one turn, to find that their endings need no write.
const readsPerWrite = 4

var errFull = fmt.Errorf("the cluster has %d already, and a sweep is yet to make room", fleet.InAll)

// writer makes all of an agent's requests, from one goroutine.
type writer struct {
	agent *Agent
	pace  pace
	woken chan struct{}
	// sweepAt is when to see whether a sweep is due, and doomed what the last one is yet to delete.
	sweepAt time.Time
	doomed  []metav1.ObjectMeta
	full    bool
}

func newWriter(a *Agent) *writer {
	return &writer{agent: a, pace: pace{Options: &a.Options, agents: assumedFleet}, woken: make(chan struct{}, 1)}
}

// wake says that there may be work. It is safe for concurrent use.
func (w *writer) wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

func (w *writer) work() int { return len(w.agent.ledger.due(time.Now())) + len(w.doomed) }

// run returns when ctx ends, or allRead is closed and nothing is left to write.
func (w *writer) run(ctx context.Context, allRead <-chan struct{}) {
	for wasIdle := true; ctx.Err() == nil; {
		stopping := closed(allRead)
		if stopping {
			w.doomed, w.sweepAt = nil, time.Now().Add(sweepEvery)
			if w.work() == 0 && w.agent.ledger.backlog() > 0 && sleep(ctx, time.Second) {
				w.agent.ledger.hurry()
			}
		}
		if w.work() == 0 && time.Now().Before(w.sweepAt) {
			if wasIdle = true; stopping {
				return
			}
			w.rest(ctx, allRead)
			continue
		}
		w.agent.troubles.report("the DaemonSet cannot be read, so writes are slow", w.pace.recount(ctx))
		turn := time.Now().Add(w.pace.untilTurn(time.Now()))
		if try := w.pace.untilTry(); (wasIdle || stopping) && w.pace.leaseHelps() && w.work() > 0 && try < time.Until(turn) {
			if wasIdle = false; sleep(ctx, try) {
				w.useLease(ctx)
			}
			continue
		}
		interrupt := allRead
		if stopping {
			interrupt = nil
		}
		select {
		case <-ctx.Done():
		case <-interrupt:
		case <-time.After(time.Until(turn)):
			wasIdle = false
			w.takeTurn(ctx)
		}
	}
}

// rest waits for work. A write that has failed comes due with no wake.
func (w *writer) rest(ctx context.Context, allRead <-chan struct{}) {
	wait := time.Until(w.sweepAt)
	if w.agent.ledger.backlog() > 0 {
		wait = min(wait, time.Second)
	}
	select {
	case <-ctx.Done():
	case <-allRead:
	case <-w.woken:
	case <-time.After(wait):
	}
}

// takeTurn makes one write, which may be that of the Lease.
func (w *writer) takeTurn(ctx context.Context) {
	wantsLease := !time.Now().Before(w.sweepAt) || (w.pace.leaseHelps() && w.work() > 1)
	if !wantsLease || !w.useLease(ctx) {
		w.writeOne(ctx)
	}
}

// useLease sweeps if that is due, and writes while it holds the Lease. It reports whether it tried to take it.
func (w *writer) useLease(ctx context.Context) (tried bool) {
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
	sweeps := l.sinceSweep(now) >= every && len(w.doomed) == 0
	if !sweeps {
		w.sweepAt = now.Add(every)
	}
	if !l.free(now) || (!sweeps && (!w.pace.leaseHelps() || w.work() == 0)) {
		return false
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
	for w.writeUntil(ctx, until); len(w.doomed) > 0 && w.pace.leaseHelps() && sleep(ctx, leasePace); w.writeUntil(ctx, until) {
		// A sweep keeps the Lease, since the whole fleet may be waiting for room.
		until, err = w.pace.take(ctx, l, w.work(), true)
		if w.wrote("Lease", err); err != nil {
			break
		}
	}
	return true
}

func (w *writer) writeUntil(ctx context.Context, until time.Time) {
	for w.work() > 0 && time.Until(until) > 3*leasePace && sleep(ctx, leasePace) { // which leaves time to renew the Lease
		w.writeOne(ctx)
	}
}

// writeOne makes at most one write.
func (w *writer) writeOne(ctx context.Context) {
	if len(w.doomed) > 0 && len(w.agent.ledger.due(time.Now())) == 0 {
		w.wrote("expiry", w.agent.Client.Remove(ctx, w.doomed[0])) // or else the next sweep finds it again
		w.doomed = w.doomed[1:]
		return
	}
	for range readsPerWrite {
		tasks := w.agent.ledger.due(time.Now())
		if len(tasks) == 0 {
			return
		}
		if t := tasks[0]; t.notice != nil {
			err := w.agent.Client.Announce(ctx, *t.notice, w.agent.Node)
			if apierrors.IsAlreadyExists(err) {
				err = nil
			}
			w.wrote("Event", err)
			w.agent.ledger.finish(t, resultOf(err), time.Now())
			return
		}
		if w.keep(ctx, tasks) {
			return
		}
	}
}

// keep deals with the first task, and with the others of its workload that need no write. It reports whether it wrote.
func (w *writer) keep(ctx context.Context, tasks []task) (wrote bool) {
	first, ledger := tasks[0], w.agent.ledger
	kept, err := w.agent.Client.Kept(ctx, first.ending.Namespace, first.ending.Workload)
	for _, t := range tasks {
		if err == nil && t.ending != nil && t.ending.Namespace == first.ending.Namespace && t.ending.Workload == first.ending.Workload && fleet.Place(*t.ending, kept) == nil {
			ledger.finish(t, done, time.Now())
		}
	}
	object := fleet.Place(*first.ending, kept)
	if err == nil && object == nil {
		return false
	}
	if err == nil && object.ResourceVersion == "" {
		err = w.checkRoom(ctx)
	}
	if err != nil {
		w.agent.troubles.report("a PodEnding cannot be kept yet", err)
		ledger.finish(first, failed, time.Now())
		return false
	}
	err = w.agent.Client.Store(ctx, object)
	w.wrote("PodEnding", err)
	ledger.finish(first, resultOf(err), time.Now())
	return true
}

func (w *writer) checkRoom(ctx context.Context) error {
	count, err := w.agent.Client.Count(ctx)
	if err != nil {
		return err
	}
	if count >= fleet.InAll && !w.full {
		w.sweepAt = time.Now()
	}
	if w.full = count >= fleet.InAll; w.full {
		return errFull
	}
	return nil
}

// wrote counts a write. Losing a race with another agent is no fault.
func (w *writer) wrote(kind string, err error) {
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || (kind == "expiry" && apierrors.IsNotFound(err)) {
		w.agent.metrics.writes.WithLabelValues(kind, "conflict").Inc()
	} else if err != nil {
		w.agent.metrics.writes.WithLabelValues(kind, "failed").Inc()
		w.agent.troubles.report("a write failed: "+kind, err)
	} else {
		w.agent.metrics.writes.WithLabelValues(kind, "ok").Inc()
	}
}

// resultOf gives up where no later try can succeed: the namespace is going or gone, or the object is refused as it is.
func resultOf(err error) result {
	var status apierrors.APIStatus
	switch {
	case err == nil:
		return done
	case apierrors.IsNotFound(err) && errors.As(err, &status) && status.Status().Details != nil && status.Status().Details.Kind == "namespaces",
		apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause), apierrors.IsInvalid(err), apierrors.IsRequestEntityTooLargeError(err):
		return givenUp
	}
	return failed
}

func sleep(ctx context.Context, d time.Duration) (whole bool) {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
