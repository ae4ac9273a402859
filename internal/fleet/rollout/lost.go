package rollout

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// isBeingRemoved reports whether a Node is being deleted, or an autoscaler is emptying it for that.
func isBeingRemoved(n *corev1.Node) bool {
	return n.DeletionTimestamp != nil || slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == "ToBeDeletedByClusterAutoscaler" || strings.HasPrefix(t.Key, "karpenter.sh/disrupt")
	})
}

// isOff reports whether a node's cloud or its kubelet says that its machine is shut down.
// Silence does not show that, since a bad release can silence a kubelet.
func isOff(n *corev1.Node) bool {
	tainted := slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == "node.cloudprovider.kubernetes.io/shutdown" })
	return slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue && (tainted || strings.Contains(c.Message, "node is shutting down"))
	})
}
