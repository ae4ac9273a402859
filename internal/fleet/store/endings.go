package store

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/report"
)

const (
	// maxCounted is far more deliveries than one workload has between a write and the agents' hearing of it.
	maxCounted = 2048
	// refusedFor is how long a write is tried that a quota or a policy refuses.
	refusedFor = time.Hour
)

// writeEndings writes all that waits for one workload: into its summary, and then into its few PodEndings.
func (s *Store) writeEndings(ctx context.Context, w workload) (reconcile.Result, error) {
	items := s.inbox.items(line{w, false})
	if len(items) == 0 {
		return reconcile.Result{}, nil
	}
	for _, it := range items {
		s.explainDeletion(ctx, it)
	}
	err := errors.Join(s.sum(ctx, w, items), s.keep(ctx, w, items))
	return reconcile.Result{}, s.finish(line{w, false}, items, err)
}

// finish gives up where no later try can succeed, and returns any other error.
func (s *Store) finish(of line, items []*item, err error) error {
	var status apierrors.APIStatus
	switch {
	case err == nil:
		s.inbox.finish(of, len(items), fleet.Written)
	case apierrors.IsNotFound(err) && errors.As(err, &status) && status.Status().Details != nil && status.Status().Details.Kind == "namespaces",
		apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause), apierrors.IsInvalid(err), apierrors.IsRequestEntityTooLargeError(err),
		apierrors.IsForbidden(err) && time.Since(items[0].since) >= refusedFor:
		s.log.Info("deliveries are dropped", "namespace", of.Namespace, "workload", of.Name, "reason", err.Error())
		s.inbox.finish(of, len(items), fleet.Dropped)
	default:
		return err
	}
	return nil
}

func (s *Store) sum(ctx context.Context, w workload, items []*item) error {
	var object api.EndingSummary
	err := fleet.Send(ctx, s.client.Own(http.MethodGet, w.Namespace, fleet.Summaries).Name(fleet.SummaryName(w.Name)), nil, &object)
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	summary, changed := &object.Summary, false
	for _, it := range items {
		if id := api.Hash(it.node, it.ID)[4:]; !slices.Contains(summary.Counted, id) {
			report.Sum(summary, *it.Ending, it.Before)
			summary.Counted, changed = append(summary.Counted, id), true
		}
	}
	if !changed || summary.Latest == nil {
		return nil
	}
	summary.Counted = summary.Counted[max(len(summary.Counted)-max(maxCounted, len(items)), 0):] // all of these may be tried again
	fleet.Seal(&object, w.Namespace)
	return s.write(ctx, fleet.Summaries, &object)
}

// keep places all the endings first, so that one which a later one displaces costs no write.
func (s *Store) keep(ctx context.Context, w workload, items []*item) error {
	if !slices.ContainsFunc(items, func(it *item) bool { return fleet.WorthKeeping(*it.Ending) || it.Before != nil }) {
		return nil
	}
	kept, err := s.client.Kept(ctx, w.Namespace, w.Name)
	if err != nil {
		return err
	}
	changed := map[string]bool{}
	for _, it := range items {
		object := fleet.Place(*it.Ending, kept)
		if object == nil {
			continue
		}
		object.Logs, changed[object.Name] = it.Logs, true
		i := slices.IndexFunc(kept, func(old api.PodEnding) bool { return old.Name == object.Name })
		if i < 0 {
			kept = append(kept, *object)
			continue
		}
		if old := kept[i].Ending; old.UID == object.Ending.UID && old.Cause.Code == object.Ending.Cause.Code && explained(old.Cause) {
			object.Ending.Cause = old.Cause // the cluster may no longer show why
		}
		kept[i] = *object
	}
	for _, object := range kept {
		if changed[object.Name] {
			if err := s.write(ctx, fleet.PodEndings, &object); err != nil {
				return err
			}
		}
	}
	return nil
}
