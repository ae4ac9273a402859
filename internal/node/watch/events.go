package watch

import (
	"context"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	eventBurst   = 25
	eventEvery   = time.Second
	eventTimeout = 10 * time.Second
	eventsKept   = 1024
)

// Notice is something that a pod's owners should hear of.
type Notice struct {
	Namespace, Pod, UID string
	Reason, Message     string
	// Key makes notices about one pod the same, so that only the first is posted.
	Key string
	// Name, unless empty, is the Event's, which someone else may have posted already.
	Name string
}

// Events posts notices as Kubernetes Events: each once, eventBurst at a time
// and then one every eventEvery. The rest are dropped.
type Events struct {
	client  *Client
	node    string
	failed  func(error)
	limiter *rate.Limiter
	posted  *lru.Cache[string, struct{}]
	queue   chan Notice
}

// NewEvents returns a poster that is ready to Run. It calls failed once for
// each run of errors.
func NewEvents(client *Client, node string, failed func(error)) *Events {
	posted, _ := lru.New[string, struct{}](eventsKept) // fails only for a size below 1
	return &Events{client, node, failed, rate.NewLimiter(rate.Every(eventEvery), eventBurst), posted, make(chan Notice, eventBurst)}
}

// Post is safe for concurrent use, and never blocks.
func (e *Events) Post(n Notice) {
	if seen, _ := e.posted.ContainsOrAdd(n.UID+n.Key, struct{}{}); seen || !e.limiter.Allow() {
		return
	}
	select {
	case e.queue <- n:
	default:
	}
}

// Run posts until ctx ends.
func (e *Events) Run(ctx context.Context) {
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case n := <-e.queue:
			err := e.create(ctx, n)
			if err != nil && !failing && ctx.Err() == nil {
				e.failed(err)
			}
			failing = err != nil
		}
	}
}

func (e *Events) create(ctx context.Context, n Notice) error {
	client, err := e.client.REST()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, eventTimeout)
	defer cancel()
	node, err := e.client.NodeName(ctx, e.node)
	if err != nil {
		return err
	}
	now := metav1.Now()
	err = client.Post().Namespace(n.Namespace).Resource("events").Body(&corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: n.Name, GenerateName: "crishim-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: n.Namespace, Name: n.Pod, UID: types.UID(n.UID)},
		Type:           corev1.EventTypeWarning, Reason: n.Reason, Message: n.Message,
		Source:         corev1.EventSource{Component: "crishim", Host: node},
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}).Do(ctx).Error()
	if n.Name != "" && apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
