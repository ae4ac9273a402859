package watch

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

const (
	// pageSize bounds a list that comes from etcd. The API server's cache ignores it.
	pageSize    = 50
	listTimeout = time.Minute
	// watchFor, and up to as long again, is how long one watch request lasts.
	watchFor = 5 * time.Minute
	// provenAfter is how long a silent watch must stay open to count as working.
	// client-go reports a connection that was closed, reset or timed out as a
	// watch that ends at once, with no error.
	provenAfter = time.Second
	// The pause after a failure doubles up to maxPause. A reflector's grows to a
	// minute, which is longer than most graces.
	minPause, maxPause = 250 * time.Millisecond, 4 * time.Second
)

var errClosedAtOnce = errors.New("the connection to the API server ends before it says anything")

// follower lists the objects of one node, and then watches them. One
// goroutine runs it, and calls its functions.
type follower[T metav1.Object] struct {
	client *Client
	// namespace is empty for all, or none.
	namespace, resource string
	// field is the one that has the node's name, and node is that name or "" for the client's. For a ConfigMap, it is its own name.
	field, node string
	// forbiddenPause is the pause after the credentials were not allowed to read.
	forbiddenPause time.Duration
	// newest is for an object whose older version would undo something.
	newest bool

	saw func(object T, gone bool)
	// listed, if set, hears the UIDs of each whole list.
	listed func(present map[string]bool)
	// health hears of each failure, and with nil of each request that works.
	health func(error)

	selector string
	// version is where to resume, and empty when a list is needed.
	version string
}

func (f *follower[T]) run(ctx context.Context) {
	for pause := minPause; ; {
		err := f.follow(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			pause = minPause
		case apierrors.IsResourceExpired(err) || apierrors.IsGone(err) || apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge):
			f.version = ""
		case apierrors.IsForbidden(err):
			f.health(err)
			pause = min(2*pause, f.forbiddenPause)
		default:
			f.health(err)
			pause = min(2*pause, maxPause)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause/2 + rand.N(pause/2)): //nolint:gosec // jitter
		}
	}
}

// request turns off client-go's own retries, which would hide a failure for 10 s.
func (f *follower[T]) request(client *rest.RESTClient, options metav1.ListOptions) *rest.Request {
	options.FieldSelector = f.selector
	return client.Get().NamespaceIfScoped(f.namespace, f.namespace != "").Resource(f.resource).MaxRetries(0).SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// follow makes one watch request, after a list if there is no version to resume from.
func (f *follower[T]) follow(ctx context.Context) error {
	node, err := f.client.NodeName(ctx, f.node)
	if err != nil {
		return err
	}
	if selector := fields.OneTermEqualSelector(f.field, node).String(); selector != f.selector {
		f.selector, f.version = selector, ""
	}
	client, err := f.client.REST()
	if err == nil && f.version == "" {
		err = f.list(ctx, client)
	}
	if err != nil {
		return err
	}
	lasts := watchFor + rand.N(watchFor) //nolint:gosec // jitter
	ctx, cancel := context.WithTimeout(ctx, lasts+listTimeout)
	defer cancel()
	events, err := f.request(client, metav1.ListOptions{
		Watch: true, ResourceVersion: f.version, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(lasts.Seconds())),
	}).Watch(ctx)
	if err != nil {
		return err
	}
	defer events.Stop()
	return f.receive(events.ResultChan())
}

func (f *follower[T]) receive(events <-chan watch.Event) error {
	result, proven := errClosedAtOnce, time.After(provenAfter)
	for {
		select {
		case <-proven:
		case event, open := <-events:
			if !open {
				return result
			}
			object, ok := event.Object.(T)
			if !ok {
				return apierrors.FromObject(event.Object)
			}
			if f.version = object.GetResourceVersion(); event.Type != watch.Bookmark {
				f.saw(object, event.Type == watch.Deleted)
			}
		}
		if result != nil {
			result = nil
			f.health(nil)
		}
	}
}

// list accepts the API server's cache, as the kubelet does, to spare etcd. An
// old answer about pods does no harm: a deletion is never undone.
func (f *follower[T]) list(ctx context.Context, client *rest.RESTClient) error {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	present := map[string]bool{}
	options := metav1.ListOptions{ResourceVersion: "0", Limit: pageSize}
	if f.newest {
		options.ResourceVersion = ""
	}
	for {
		items, err := f.request(client, options).Do(ctx).Get()
		if err != nil {
			return err
		}
		page, err := meta.ListAccessor(items)
		if err != nil {
			return err
		}
		err = meta.EachListItemWithAlloc(items, func(item runtime.Object) error {
			object, ok := item.(T)
			if !ok {
				return apierrors.FromObject(item)
			}
			present[string(object.GetUID())] = true
			f.saw(object, false)
			return nil
		})
		if err != nil {
			return err
		}
		if page.GetContinue() == "" {
			if f.listed != nil {
				f.listed(present)
			}
			f.version = page.GetResourceVersion()
			f.health(nil)
			return nil
		}
		options.ResourceVersion, options.Continue = "", page.GetContinue()
	}
}
