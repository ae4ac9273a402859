// Package store writes what the agents deliver into the API server, and expires it. It keeps nothing
// that a restart would lose: an agent holds on to each delivery until it hears that this has written it.
package store

import (
	"context"
	"errors"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/crishim/crishim/internal/fleet"
)

// All workers wait in one line for the client's rate of writes. So under load, these are their shares of it.
const (
	endingWorkers = 12
	eventWorkers  = 1
)

// gatherFor lets the endings of a workload that come together be written together.
const gatherFor = time.Second

// Store is safe for concurrent use.
type Store struct {
	client fleet.Client
	// node returns nil for one that is gone.
	node func(name string) *corev1.Node
	log  logr.Logger

	inbox   *inbox
	objects *objects
	budget  budget
	// stocks has one for each resource that expires.
	stocks map[string]*stock

	endings, events queue[workload]
	sweeps          queue[string]
}

// workload is what deliveries are grouped by.
type workload struct{ Namespace, Name string }

// New returns one that is ready to Start. It leaves the pace of writes to the client.
func New(client fleet.Client, node func(name string) *corev1.Node, log logr.Logger) *Store {
	return &Store{
		client: client, node: node, log: log, inbox: newInbox(), objects: newObjects(client),
		stocks:  map[string]*stock{fleet.PodEndings: {limit: fleet.MaxPodEndings}, fleet.Summaries: {limit: fleet.MaxSummaries}},
		endings: newQueue[workload](), events: newQueue[workload](), sweeps: newQueue[string](),
	}
}

// Start writes until ctx ends.
func (s *Store) Start(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.endings.run(ctx, s.log, "endings", endingWorkers, s.writeEndings) })
	group.Go(func() error { return s.events.run(ctx, s.log, "events", eventWorkers, s.postEvent) })
	group.Go(func() error { return s.sweeps.run(ctx, s.log, "expiry", len(s.stocks), s.sweep) })
	for resource := range s.stocks {
		s.sweeps.add(ctx, resource)
	}
	return group.Wait()
}

// queue feeds a controller whose keys come from the agents, and not from a watch.
type queue[K comparable] chan event.TypedGenericEvent[K]

func newQueue[K comparable]() queue[K] { return make(queue[K], 1024) }

func (q queue[K]) add(ctx context.Context, key K) {
	select {
	case q <- event.TypedGenericEvent[K]{Object: key}:
	case <-ctx.Done():
	}
}

func (q queue[K]) run(ctx context.Context, log logr.Logger, name string, workers int, work reconcile.TypedFunc[K]) error {
	c, err := controller.NewTypedUnmanaged(name, controller.TypedOptions[K]{
		Reconciler: work, MaxConcurrentReconciles: workers, Logger: log, SkipNameValidation: new(true), UsePriorityQueue: new(false),
		RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[K](250*time.Millisecond, 30*time.Second),
	})
	if err != nil {
		return err
	}
	err = c.Watch(source.TypedChannel(q, handler.TypedFuncs[K, K]{
		GenericFunc: func(_ context.Context, e event.TypedGenericEvent[K], to workqueue.TypedRateLimitingInterface[K]) {
			to.AddAfter(e.Object, gatherFor)
		},
	}))
	return errors.Join(err, c.Start(ctx))
}
