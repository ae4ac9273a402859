// Package controller is the one part of a release that writes to the cluster. Its leader
// takes the agents' deliveries, paces the installer and reports on the nodes.
package controller

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/fleet/rollout"
	"github.com/crishim/crishim/internal/fleet/store"
)

const (
	// writesASecond and writeBurst keep every second under 50 writes, with those of the Lease.
	writesASecond, writeBurst = 44, 2
	requestTimeout            = 30 * time.Second
	// rolloutGathers lets one reconcile take in the many changes that come together.
	rolloutGathers = 500 * time.Millisecond
)

// Options is the controller's command line.
type Options struct {
	rollout.Options
	// Address is where the agents reach this pod, as IP:PORT. If it is empty there are none, and only the rollout runs.
	Address string
}

// Run goes on until ctx ends, or another takes the lead.
func Run(ctx context.Context, config *rest.Config, options Options, log logr.Logger) error {
	unpaced := rest.CopyConfig(config)
	unpaced.QPS = -1
	paced, limiter := rest.CopyConfig(unpaced), rate.NewLimiter(writesASecond, writeBurst)
	paced.Wrap(func(next http.RoundTripper) http.RoundTripper { return pacedWrites{next, limiter} })

	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), appsv1.AddToScheme(scheme)); err != nil {
		return err
	}
	m, err := manager.New(paced, manager.Options{
		Scheme: scheme, Logger: log, Metrics: metrics.Options{BindAddress: "0"},
		LeaderElection: true, LeaderElectionConfig: unpaced, LeaderElectionReleaseOnCancel: true,
		LeaderElectionNamespace: options.Namespace, LeaderElectionID: fleet.ControllerMap(options.Release),
		Cache: cache.Options{ByObject: map[client.Object]cache.ByObject{
			&corev1.Node{}: {Transform: slimNode},
			&corev1.Pod{}: {
				Transform: slimPod, Namespaces: map[string]cache.Config{options.Namespace: {}},
				Label: labels.SelectorFromSet(labels.Set{"app.kubernetes.io/instance": options.Release}),
			},
		}},
	})
	if err != nil {
		return err
	}
	rolling := &rollout.Reconciler{Options: options.Options, Client: m.GetClient(), Live: m.GetAPIReader()}
	err = builder.ControllerManagedBy(m).Named("rollout").Watches(&corev1.Node{}, anyChange).Watches(&corev1.Pod{}, anyChange).
		WithOptions(controller.Options{
			RateLimiter:        workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](time.Second, 15*time.Second),
			SkipNameValidation: new(true), // or a process could call Run only once
		}).
		Complete(rolling)
	if err == nil && options.Address != "" {
		err = addPublishing(ctx, m, unpaced, options, rolling)
	}
	if err != nil {
		return err
	}
	return m.Start(ctx)
}

func addPublishing(ctx context.Context, m manager.Manager, unpaced *rest.Config, options Options, rolling *rollout.Reconciler) error {
	newClient := func(config *rest.Config) (fleet.Client, error) {
		config = rest.CopyConfig(config)
		config.Timeout = requestTimeout
		return fleet.NewClient(config)
	}
	writer, writerErr := newClient(m.GetConfig())
	reviewer, reviewerErr := newClient(unpaced) // a review stores nothing
	if err := errors.Join(writerErr, reviewerErr); err != nil {
		return err
	}
	endings := store.New(writer, func(name string) *corev1.Node {
		var node corev1.Node
		if m.GetCache().Get(ctx, client.ObjectKey{Name: name}, &node) != nil {
			return nil
		}
		return &node
	}, m.GetLogger())
	status := &statusWriter{Options: options, client: writer, cache: m.GetCache(), progress: rolling.Progress, log: m.GetLogger(), heard: map[string]heard{}}
	in := &intake{Options: options, client: writer, agents: newAgents(options, reviewer, m.GetCache()), take: endings.Take, hear: status.hear}
	return errors.Join(m.Add(endings), m.Add(status), m.Add(in))
}

// anyChange has the one rollout reconciled.
var anyChange = handler.Funcs{
	CreateFunc: func(_ context.Context, _ event.CreateEvent, q rolloutQueue) {
		q.AddAfter(reconcile.Request{}, rolloutGathers)
	},
	UpdateFunc: func(_ context.Context, _ event.UpdateEvent, q rolloutQueue) {
		q.AddAfter(reconcile.Request{}, rolloutGathers)
	},
	DeleteFunc: func(_ context.Context, _ event.DeleteEvent, q rolloutQueue) {
		q.AddAfter(reconcile.Request{}, rolloutGathers)
	},
}

type rolloutQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// pacedWrites has all writes share one rate. A client's own limit would count its reads too.
type pacedWrites struct {
	next    http.RoundTripper
	limiter *rate.Limiter
}

func (p pacedWrites) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet {
		if err := p.limiter.Wait(r.Context()); err != nil {
			return nil, err
		}
	}
	return p.next.RoundTrip(r)
}

// slimNode keeps in the cache only what is read.
func slimNode(object any) (any, error) {
	if node, ok := object.(*corev1.Node); ok {
		node.ManagedFields, node.Status = nil, corev1.NodeStatus{Conditions: node.Status.Conditions, NodeInfo: corev1.NodeSystemInfo{BootID: node.Status.NodeInfo.BootID}}
	}
	return object, nil
}

func slimPod(object any) (any, error) {
	if pod, ok := object.(*corev1.Pod); ok {
		pod.ManagedFields, pod.OwnerReferences, pod.Spec = nil, nil, corev1.PodSpec{NodeName: pod.Spec.NodeName}
		pod.Status = corev1.PodStatus{Conditions: pod.Status.Conditions, InitContainerStatuses: pod.Status.InitContainerStatuses}
	}
	return object, nil
}
