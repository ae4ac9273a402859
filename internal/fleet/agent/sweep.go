package agent

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/crishim/crishim/internal/fleet"
)

const (
	// One agent of the fleet sweeps every sweepEvery, and every sweepFullEvery while the store is full.
	sweepEvery     = 10 * time.Minute
	sweepFullEvery = time.Minute
	// sweepDownTo leaves room for what comes before the next sweep.
	sweepDownTo = fleet.InAll * 8 / 9
)

// sweep returns the objects to delete, whichever node wrote them.
func sweep(ctx context.Context, client fleet.Client) ([]metav1.ObjectMeta, error) {
	var all []metav1.ObjectMeta
	err := fleet.Each(ctx, func() *rest.Request {
		return client.PodEndings(http.MethodGet, "").SetHeader("Accept", fleet.MetadataOnly)
	}, func(o metav1.PartialObjectMetadata) {
		end := metav1.NewTime(fleet.EndOf(o.ObjectMeta))
		all = append(all, metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Name, ResourceVersion: o.ResourceVersion, CreationTimestamp: end})
	})
	return surplus(all, time.Now()), err
}

// surplus returns the expired objects, and as many more as are over sweepDownTo. Those are
// the oldest of the namespaces that have most, so that one team cannot push out another's.
func surplus(all []metav1.ObjectMeta, now time.Time) (out []metav1.ObjectMeta) {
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
	for _, r := range slices.Backward(live[min(len(live), sweepDownTo):]) {
		out = append(out, r.ObjectMeta)
	}
	return out
}
