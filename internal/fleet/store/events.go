package store

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/crishim/crishim/internal/fleet"
)

const (
	// eventLasts is how long the API server keeps an Event.
	eventLasts = time.Hour
	// fairShare is how many Events a workload gets in an hour, once half of the hour's are used up.
	fairShare = 3
)

// postEvent posts one of a workload's Events, and then goes to the back of the queue, so that each workload gets its first soon.
func (s *Store) postEvent(ctx context.Context, w workload) (reconcile.Result, error) {
	of := line{w, true}
	items := s.inbox.items(of)
	for len(items) > 0 && (time.Since(items[0].Notice.At) >= eventLasts || !s.budget.allows(w)) {
		s.inbox.finish(of, 1, fleet.Dropped)
		items = items[1:]
	}
	if len(items) == 0 {
		return reconcile.Result{}, nil
	}
	err := s.client.Announce(ctx, *items[0].Notice, items[0].node)
	if err == nil {
		s.budget.spend(w)
	} else if apierrors.IsAlreadyExists(err) {
		err = nil
	}
	if err := s.finish(of, 1, time.Since(items[0].since), err); err != nil || len(items) == 1 {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: time.Millisecond}, nil
}

// budget has the Events of the last hour. It belongs to the one worker that posts them.
type budget struct {
	posted []posting
	counts map[workload]int
}

type posting struct {
	workload
	at time.Time
}

func (b *budget) allows(w workload) bool {
	for len(b.posted) > 0 && time.Since(b.posted[0].at) >= eventLasts {
		if b.counts[b.posted[0].workload]--; b.counts[b.posted[0].workload] == 0 {
			delete(b.counts, b.posted[0].workload)
		}
		b.posted = slices.Delete(b.posted, 0, 1)
	}
	return len(b.posted) < fleet.EventsAnHour/2 || (len(b.posted) < fleet.EventsAnHour && b.counts[w] < fairShare)
}

func (b *budget) spend(w workload) {
	if b.counts == nil {
		b.counts = map[workload]int{}
	}
	b.posted = append(b.posted, posting{w, time.Now()})
	b.counts[w]++
}
