// Package watch is crishim's optional link to the API server: it watches the
// node and its pods, posts Events about them, and labels the Node. The kubelet's own
// credentials are enough. No CRI call ever waits for it.
package watch

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/node/pods"
)

// forbiddenNodePause keeps credentials that may read only pods from filling the audit log.
const forbiddenNodePause = 10 * time.Minute

// Sink is told what the API server says.
type Sink interface {
	Sight(pods.Sighting)
	Relisted(present map[string]bool)
	NodeDisrupted(bool)
}

// Listeners hear of more than a Sink does. Each may be nil, and none may block.
type Listeners struct {
	// Pod gets each whole pod after the sink has, and must not change it. A pod
	// that leaves while the watch is down may never be reported as gone.
	Pod func(pod *corev1.Pod, gone bool)
	// Node gets the Node whenever it changes, and must not change it.
	Node func(node *corev1.Node, gone bool)
	// PodsChanged hears when the watch of the pods breaks, and with nil when it
	// is back. NodeChanged hears the same of the Node.
	PodsChanged, NodeChanged func(error)
}

// Watch follows one node and its pods. It keeps none of them.
type Watch struct {
	pods      follower[*corev1.Pod]
	node      follower[*corev1.Node]
	podHealth *health
}

// NewWatch returns a watch that is ready to run. Client.NodeName fills in a node that is "".
func NewWatch(client *Client, node string, sink Sink, listeners Listeners) *Watch {
	w := &Watch{podHealth: newHealth(listeners.PodsChanged)}
	w.pods = follower[*corev1.Pod]{
		client: client, resource: "pods", field: "spec.nodeName", node: node,
		forbiddenPause: maxPause, listed: sink.Relisted, health: w.podHealth.set,
		saw: func(pod *corev1.Pod, gone bool) {
			if sink.Sight(sighting(pod, gone)); listeners.Pod != nil {
				listeners.Pod(pod, gone)
			}
		},
	}
	w.node = follower[*corev1.Node]{
		client: client, resource: "nodes", field: "metadata.name", node: node,
		forbiddenPause: forbiddenNodePause, health: newHealth(listeners.NodeChanged).set,
		saw: func(node *corev1.Node, gone bool) {
			if sink.NodeDisrupted(disrupted(node)); listeners.Node != nil {
				listeners.Node(node, gone)
			}
		},
	}
	return w
}

// FollowPods watches the node's pods until ctx ends.
func (w *Watch) FollowPods(ctx context.Context) { w.pods.run(ctx) }

// FollowNode watches the Node until ctx ends. Its failures do not show in Err.
func (w *Watch) FollowNode(ctx context.Context) { w.node.run(ctx) }

// Err says why the pods are not current, or is nil. It is safe for concurrent use.
func (w *Watch) Err() error { return *w.podHealth.problem.Load() }

// disrupted reports whether Karpenter is taking a node out of service. Before
// version 1, its taint was karpenter.sh/disruption.
func disrupted(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == "karpenter.sh/disrupted" || t.Key == "karpenter.sh/disruption"
	})
}

var errStarting = errors.New("not connected yet")

// health keeps a follower's last result, and tells of a change between working and failing.
type health struct {
	problem atomic.Pointer[error]
	changed func(error)
}

func newHealth(changed func(error)) *health {
	h := &health{changed: changed}
	h.problem.Store(&errStarting)
	return h
}

func (h *health) set(err error) {
	was := *h.problem.Swap(&err)
	if h.changed != nil && ((was == nil) != (err == nil) || errors.Is(was, errStarting)) {
		h.changed(err)
	}
}
