// Package apiwatch is crishim's optional link to the API server: it watches the
// node's pods, and posts Events about them. The kubelet's own credentials are
// enough for both. No CRI call ever waits for it.
package apiwatch

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/crishim/crishim/internal/pods"
)

const (
	// pageSize bounds a list that comes from etcd. The API server's cache ignores it.
	pageSize    = 50
	listTimeout = time.Minute
	// watchFor, and up to as long again, is how long one watch request lasts.
	watchFor = 5 * time.Minute
	// The pause after a failure doubles up to maxPause. A reflector's grows to a
	// minute, which is longer than most graces.
	minPause, maxPause = 250 * time.Millisecond, 4 * time.Second
)

// Sink is told what the API server says.
type Sink interface {
	Sight(pods.Sighting)
	Relisted(present map[string]bool)
}

// Watch follows the pods of one node. It keeps none of them.
type Watch struct {
	client *Client
	node   string
	sink   Sink
	// changed hears when the watch breaks, and with nil when it is back.
	changed func(error)
	problem atomic.Pointer[error]

	// version is where to resume, and empty when a list is needed. Only Run uses it.
	version string
}

var errStarting = errors.New("not connected yet")

// NewWatch returns a watch that is ready to Run.
func NewWatch(client *Client, node string, sink Sink, changed func(error)) *Watch {
	w := &Watch{client: client, node: node, sink: sink, changed: changed}
	w.problem.Store(&errStarting)
	return w
}

// Err says why the watch is not current, or is nil. It is safe for concurrent use.
func (w *Watch) Err() error { return *w.problem.Load() }

func (w *Watch) setErr(err error) {
	if was := *w.problem.Swap(&err); (was == nil) != (err == nil) || errors.Is(was, errStarting) {
		w.changed(err)
	}
}

// Run watches until ctx ends.
func (w *Watch) Run(ctx context.Context) {
	for pause := minPause; ; {
		err := w.follow(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			pause = minPause
		case apierrors.IsResourceExpired(err) || apierrors.IsGone(err) || apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge):
			w.version = ""
		default:
			w.setErr(err)
			pause = min(2*pause, maxPause)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause/2 + rand.N(pause/2)): //nolint:gosec // jitter
		}
	}
}

func (w *Watch) request(client *rest.RESTClient, options metav1.ListOptions) *rest.Request {
	options.FieldSelector = fields.OneTermEqualSelector("spec.nodeName", w.node).String()
	return client.Get().Resource("pods").SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// follow makes one watch request, after a list if there is no version to resume from.
func (w *Watch) follow(ctx context.Context) error {
	client, err := w.client.REST()
	if err == nil && w.version == "" {
		err = w.list(ctx, client)
	}
	if err != nil {
		return err
	}
	lasts := watchFor + rand.N(watchFor) //nolint:gosec // jitter
	ctx, cancel := context.WithTimeout(ctx, lasts+listTimeout)
	defer cancel()
	events, err := w.request(client, metav1.ListOptions{
		Watch: true, ResourceVersion: w.version, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(lasts.Seconds())),
	}).Watch(ctx)
	if err != nil {
		return err
	}
	defer events.Stop()
	w.setErr(nil)
	for event := range events.ResultChan() {
		pod, ok := event.Object.(*corev1.Pod)
		if !ok {
			return apierrors.FromObject(event.Object)
		}
		if w.version = pod.ResourceVersion; event.Type != watch.Bookmark {
			w.sink.Sight(sighting(pod, event.Type == watch.Deleted))
		}
	}
	return nil
}

// list accepts the API server's cache, as the kubelet does, to spare etcd. An
// old answer does no harm: a deletion is never undone.
func (w *Watch) list(ctx context.Context, client *rest.RESTClient) error {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	present := map[string]bool{}
	for options := (metav1.ListOptions{ResourceVersion: "0", Limit: pageSize}); ; {
		var page corev1.PodList
		if err := w.request(client, options).Do(ctx).Into(&page); err != nil {
			return err
		}
		for i := range page.Items {
			present[string(page.Items[i].UID)] = true
			w.sink.Sight(sighting(&page.Items[i], false))
		}
		if page.Continue == "" {
			w.sink.Relisted(present)
			w.version = page.ResourceVersion
			return nil
		}
		options.ResourceVersion, options.Continue = "", page.Continue
	}
}
