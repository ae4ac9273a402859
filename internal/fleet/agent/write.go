package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/crishim/crishim/internal/fleet"
)

// readsPerWrite bounds the workloads that are read in one turn, to find that their endings need no write.
const readsPerWrite = 4

var errFull = fmt.Errorf("the cluster has %d already, and a sweep is yet to make room", fleet.InAll)

// writeOne makes at most one write.
func (w *writer) writeOne(ctx context.Context) {
	if w.sweeping() && w.agent.ledger.countDue(time.Now()) == 0 {
		if w.missesTurn() {
			return
		}
		w.wrote("expiry", w.agent.Client.Remove(ctx, w.doomed[0])) // or else the next sweep finds it again
		w.doomed = w.doomed[1:]
		return
	}
	for range readsPerWrite {
		tasks := w.agent.ledger.due(time.Now())
		if len(tasks) == 0 || w.missesTurn() {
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

// keep deals with the first task, and with the others of its workload that need no write. It reports whether that used up the turn.
func (w *writer) keep(ctx context.Context, tasks []task) (usedTurn bool) {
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
	if w.missesTurn() {
		return true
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
	w.pace.missed = false
	result := "ok"
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || (kind == "expiry" && apierrors.IsNotFound(err)) {
		result = "conflict"
	} else if err != nil {
		result = "failed"
		w.agent.troubles.report("a write failed: "+kind, err)
	}
	w.agent.metrics.writes.WithLabelValues(kind, result).Inc()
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
