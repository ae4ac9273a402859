package store

import (
	"context"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/report"
)

// maxCounted is far more deliveries than one workload has between a write and the agents' hearing of it.
const maxCounted = 2048

// writeEndings writes all that waits for one workload: into its summary, and then into its few PodEndings.
func (s *Store) writeEndings(ctx context.Context, w workload) (reconcile.Result, error) {
	items := s.inbox.items(line{w, false})
	if len(items) == 0 {
		return reconcile.Result{}, nil
	}
	for _, it := range items {
		s.explainDeletion(ctx, it)
	}
	return reconcile.Result{}, s.writeBatch(ctx, w, items)
}

// writeBatch halves a batch that is refused, so that an ending is dropped only if it is refused by itself.
// To write an ending again does no harm.
func (s *Store) writeBatch(ctx context.Context, w workload, items []*item) error {
	results := []error{s.sum(ctx, w, items), s.keep(ctx, w, items)}
	waited := time.Since(items[0].since)
	if len(items) == 1 || !slices.ContainsFunc(results, func(err error) bool { return refused(err, waited) }) {
		return s.finish(line{w, false}, len(items), waited, results...)
	}
	if err := s.writeBatch(ctx, w, items[:len(items)/2]); err != nil {
		return err
	}
	return s.writeBatch(ctx, w, items[len(items)/2:])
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
