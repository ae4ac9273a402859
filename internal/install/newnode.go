package install

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// newFor is how long after it has joined a node counts as new.
const newFor = 10 * time.Minute

// Survey is what tells a new node from one that is in use.
type Survey struct {
	Joined time.Time
	Taints []corev1.Taint
	// Busy says that it has a pod which is neither static nor a DaemonSet's.
	Busy bool
}

// Survey asks with the kubelet's credentials, so that the chart needs no right to read Nodes or pods.
func (h Host) Survey(ctx context.Context) (Survey, error) {
	k, err := h.findKubelet(ctx)
	if err != nil {
		return Survey{}, err
	}
	if k.flag("kubeconfig") == "" {
		return Survey{}, errors.New("the kubelet has no --kubeconfig")
	}
	node, pods, err := h.Cluster(ctx, k.flag("kubeconfig"), h.nodeName(k.nodeName()))
	if err != nil {
		return Survey{}, err
	}
	return Survey{node.CreationTimestamp.Time, node.Spec.Taints, slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
		owner := metav1.GetControllerOf(&pod)
		return owner == nil || (owner.Kind != "DaemonSet" && owner.Kind != "Node")
	})}, nil
}

// isNew reports whether the node should go ahead of a rollout, since waiting
// would only give it more pods for the kubelet's restart to disturb.
func (p Pod) isNew(ctx context.Context) (bool, error) {
	if !p.Installs {
		return false, nil
	}
	node, err := p.Survey(ctx)
	if err == nil && !node.Busy && slices.ContainsFunc(node.Taints, p.isStartupTaint) {
		return true, nil
	}
	// The nodes that a release found are paced however young they are, or a young fleet would restart all at once.
	released := node.Joined
	if err == nil && time.Since(node.Joined) < newFor {
		released, err = p.released(ctx)
	}
	return err == nil && node.Joined.After(released), err
}

// excuse returns a function that asks isNew until it has an answer. A node that
// has just booted may not reach the API server at first, and must not queue for that.
func (p Pod) excuse(ctx context.Context) func() bool {
	var known, warned bool
	return func() bool {
		if known {
			return false
		}
		isNew, err := p.isNew(ctx)
		if known = err == nil; isNew {
			p.say("this node is new, and needs no turn")
		} else if !known && !warned {
			warned = true
			p.say("note: cannot tell whether this node is new: " + err.Error())
		}
		return isNew
	}
}

// released returns when the DaemonSet was made.
func (p Pod) released(ctx context.Context) (time.Time, error) {
	client, err := p.Client.REST()
	if err != nil {
		return time.Time{}, err
	}
	body, err := client.Get().AbsPath("/apis/apps/v1").Namespace(p.Namespace).Resource("daemonsets").Name(p.Name).
		SetHeader("Accept", "application/json").Timeout(apiTimeout).DoRaw(ctx)
	if err != nil {
		return time.Time{}, err
	}
	var daemonSet metav1.PartialObjectMetadata
	err = json.Unmarshal(body, &daemonSet)
	return daemonSet.CreationTimestamp.Time, err
}

func (p Pod) isStartupTaint(taint corev1.Taint) bool { return taint.Key == p.StartupTaint }

// removeTaint fails if the Node changes meanwhile, since a patch replaces all its taints.
func (p Pod) removeTaint(ctx context.Context) error {
	client, err := p.Client.REST()
	if err != nil {
		return err
	}
	var node corev1.Node
	if err := client.Get().Resource("nodes").Name(p.Node).Timeout(apiTimeout).Do(ctx).Into(&node); err != nil {
		return fmt.Errorf("look for the taint %s: %w", p.StartupTaint, err)
	}
	if !slices.ContainsFunc(node.Spec.Taints, p.isStartupTaint) {
		return nil
	}
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"resourceVersion": node.ResourceVersion},
		"spec":     map[string]any{"taints": slices.DeleteFunc(node.Spec.Taints, p.isStartupTaint)},
	})
	if err == nil {
		err = client.Patch(types.MergePatchType).Resource("nodes").Name(p.Node).Body(patch).Timeout(apiTimeout).Do(ctx).Error()
	}
	if err != nil {
		return fmt.Errorf("remove the taint %s: %w", p.StartupTaint, err)
	}
	p.say("removed the taint " + p.StartupTaint)
	return nil
}
