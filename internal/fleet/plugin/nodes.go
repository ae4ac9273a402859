package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/watch"
)

const (
	agentSelector  = "app.kubernetes.io/name=crishim"
	agentContainer = "agent"
)

// errNotAllowed is for a user who may not ask the nodes.
var errNotAllowed = errors.New("you may not ask the nodes, which takes the chart's role RELEASE-logs. " +
	"If you have that, name its namespace with --agent-namespace")

// node is one that has crishim or its pod.
type node struct {
	name string
	// namespace and pod are its agent's.
	namespace, pod string
	// err is why it cannot be asked, or did not answer.
	err error
}

// findNodes returns them by name.
func (c *cluster) findNodes(ctx context.Context) (nodes []*node, err error) {
	byName := map[string]*node{}
	err = fleet.Each(ctx, func() *rest.Request {
		return c.client.At(http.MethodGet, "v1", c.agentNamespace, "pods").Param("labelSelector", agentSelector)
	}, func(pod corev1.Pod) {
		if n := agentOf(&pod); n != nil && (byName[n.name] == nil || n.err == nil) {
			byName[n.name] = n
		}
	})
	if apierrors.IsForbidden(err) {
		return nil, errNotAllowed
	} else if err != nil {
		return nil, fmt.Errorf("find crishim's pods: %w", err)
	}
	if err := c.mayExec(ctx, byName); err != nil {
		return nil, err
	}
	if err := c.addWithoutAgent(ctx, byName); err != nil && !apierrors.IsForbidden(err) {
		c.note("nodes that have crishim and no agent are not named, since the Nodes cannot be listed: %v", err)
	}
	if len(c.nodes) == 0 {
		return slices.SortedFunc(maps.Values(byName), func(a, b *node) int { return cmp.Compare(a.name, b.name) }), nil
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(c.nodes))) {
		nodes = append(nodes, cmp.Or(byName[name], &node{name: name, err: errors.New("no such node has crishim")}))
	}
	return nodes, nil
}

// agentOf returns nil for a pod that only has the label. Any team can make one of
// those, but only a pod that may mount the node's state folder is believed.
func agentOf(pod *corev1.Pod) *node {
	if pod.Spec.NodeName == "" || !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.HostPath != nil && v.HostPath.Path == journal.StateDir }) {
		return nil
	}
	n := &node{name: pod.Spec.NodeName, namespace: pod.Namespace, pod: pod.Name}
	if !slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == agentContainer && s.State.Running != nil }) {
		n.err = fmt.Errorf("its agent is not running: see kubectl describe pod -n %s %s", pod.Namespace, pod.Name)
	}
	return n
}

// mayExec asks once for each namespace, to spare a fleet's worth of refusals.
func (c *cluster) mayExec(ctx context.Context, nodes map[string]*node) error {
	allowed := map[string]bool{}
	for _, n := range nodes {
		if _, asked := allowed[n.namespace]; asked {
			continue
		}
		review := authorizationv1.SelfSubjectAccessReview{
			TypeMeta: metav1.TypeMeta{APIVersion: "authorization.k8s.io/v1", Kind: "SelfSubjectAccessReview"},
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{
				ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: n.namespace, Verb: "create", Resource: "pods", Subresource: "exec"},
			},
		}
		if err := fleet.Send(ctx, c.client.At(http.MethodPost, review.APIVersion, "", "selfsubjectaccessreviews"), review, &review); err != nil {
			return fmt.Errorf("ask whether you may exec into crishim's pods: %w", err)
		}
		allowed[n.namespace] = review.Status.Allowed
	}
	if len(allowed) > 0 && !slices.Contains(slices.Collect(maps.Values(allowed)), true) {
		return errNotAllowed
	}
	return nil
}

// addWithoutAgent adds the nodes that have crishim and cannot be asked.
func (c *cluster) addWithoutAgent(ctx context.Context, nodes map[string]*node) error {
	return fleet.Each(ctx, func() *rest.Request {
		return c.client.At(http.MethodGet, "v1", "", "nodes").SetHeader("Accept", fleet.MetadataOnly)
	}, func(object metav1.PartialObjectMetadata) {
		if nodes[object.Name] == nil && object.Labels[watch.VersionLabel] != "" {
			nodes[object.Name] = &node{name: object.Name, err: errors.New("it has crishim, and no agent")}
		}
	})
}
