package store

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/crishim/crishim/internal/fleet"
)

const sweepEvery = 10 * time.Minute

// stock is how many objects of one resource there are: as the last sweep counted them, and as they were made and deleted since.
type stock struct {
	limit int64
	count atomic.Int64
}

// write stores an object, unless it is new and there is no room. It has a sweep make room before that.
func (s *Store) write(ctx context.Context, resource string, object metav1.Object) error {
	if object.GetResourceVersion() != "" {
		return s.client.Store(ctx, resource, object)
	}
	stock := s.stocks[resource]
	count := stock.count.Add(1)
	if count > stock.limit*19/20 {
		s.sweeps.add(ctx, resource)
	}
	err := fmt.Errorf("the cluster has %d %s already, and a sweep is yet to make room", stock.limit, resource)
	if count <= stock.limit {
		err = s.client.Store(ctx, resource, object)
	}
	if err != nil {
		stock.count.Add(-1)
	}
	return err
}

// sweep deletes the objects that have expired, and enough others to leave room, whichever release wrote them.
func (s *Store) sweep(ctx context.Context, resource string) (reconcile.Result, error) {
	stock := s.stocks[resource]
	before := stock.count.Load()
	var all []metav1.ObjectMeta
	err := fleet.Each(ctx, func() *rest.Request {
		return s.client.Own(http.MethodGet, "", resource).SetHeader("Accept", fleet.MetadataOnly)
	}, func(o metav1.PartialObjectMetadata) {
		end := metav1.NewTime(fleet.EndOf(o.ObjectMeta))
		all = append(all, metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Name, ResourceVersion: o.ResourceVersion, CreationTimestamp: end})
	})
	if err != nil {
		return reconcile.Result{}, err
	}
	stock.count.Add(int64(len(all)) - before) // one that was made meanwhile may count twice until the next sweep
	for _, object := range surplus(all, int(stock.limit*9/10), time.Now()) {
		if err := s.client.Remove(ctx, resource, object); err == nil {
			stock.count.Add(-1)
		} else if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			return reconcile.Result{}, err
		}
	}
	return reconcile.Result{RequeueAfter: sweepEvery}, nil
}

// surplus returns the expired objects, and as many more as are over a limit. Those are
// the oldest of the namespaces that have most, so that one team cannot push out another's.
func surplus(all []metav1.ObjectMeta, limit int, now time.Time) (out []metav1.ObjectMeta) {
	type ranked struct {
		metav1.ObjectMeta
		newer int // in its namespace
	}
	slices.SortFunc(all, func(a, b metav1.ObjectMeta) int { return fleet.EndOf(b).Compare(fleet.EndOf(a)) })
	var live []ranked
	counts := map[string]int{}
	for _, object := range all {
		if now.Sub(fleet.EndOf(object)) >= fleet.Lifetime {
			out = append(out, object)
			continue
		}
		live = append(live, ranked{object, counts[object.Namespace]})
		counts[object.Namespace]++
	}
	slices.SortStableFunc(live, func(a, b ranked) int { return cmp.Compare(a.newer, b.newer) })
	for _, r := range slices.Backward(live[min(len(live), limit):]) {
		out = append(out, r.ObjectMeta)
	}
	return out
}
