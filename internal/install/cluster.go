package install

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/node/watch"
)

const apiTimeout = 15 * time.Second

// askCluster reads what a kubelet's own credentials may: its Node, and its pods.
func askCluster(ctx context.Context, kubeconfig, nodeName string) (*corev1.Node, []corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	api := watch.NewClient(kubeconfig)
	client, err := api.REST()
	if err != nil {
		return nil, nil, err
	}
	if nodeName, err = api.NodeName(ctx, nodeName); err != nil {
		return nil, nil, fmt.Errorf("find the node's name: %w", err)
	}
	var (
		node corev1.Node
		pods corev1.PodList
	)
	if err := client.Get().Resource("nodes").Name(nodeName).Do(ctx).Into(&node); err != nil {
		return nil, nil, fmt.Errorf("read the node %s: %w", nodeName, err)
	}
	if err := client.Get().Resource("pods").Param("fieldSelector", "spec.nodeName="+nodeName).Do(ctx).Into(&pods); err != nil {
		return nil, nil, fmt.Errorf("list the pods of %s: %w", nodeName, err)
	}
	return &node, pods.Items, nil
}

// nodeName returns the name that the kubelet was given, or else crishim. With neither it is empty, and the credentials tell.
func (h Host) nodeName(kubelets string) string {
	env, _ := h.read(envFile)
	return strings.ToLower(strings.TrimSpace(cmp.Or(kubelets, serveArgs(string(env)).flag("node-name"))))
}

// forecast is empty for a kubelet that has joined no cluster.
func (h Host) forecast(ctx context.Context, k *kubelet) forecast {
	kubeconfig := k.flag("kubeconfig")
	if kubeconfig == "" {
		return forecast{}
	}
	if data, err := h.read(kubeconfig); data == nil {
		return forecast{unknown: err}
	}
	node, pods, err := h.Cluster(ctx, kubeconfig, h.nodeName(k.nodeName()))
	if err != nil {
		return forecast{unknown: err}
	}
	return readmit(node, pods)
}

// risks are what an install goes past only when it is told to.
func (f forecast) risks() (lines []string) {
	if f.unknown != nil {
		lines = append(lines, fmt.Sprintf("cannot tell which pods a restarted kubelet would reject: %v", f.unknown))
	}
	for _, pod := range f.rejected {
		lines = append(lines, "a restarted kubelet would reject and kill "+pod)
	}
	return lines
}

// notes are the harms that pass.
func (f forecast) notes() (lines []string) {
	if len(f.unready) > 0 {
		lines = append(lines, "a restarted kubelet takes these pods out of their Services until their probes pass again: "+strings.Join(f.unready, ", "))
	}
	if len(f.ending) > 0 {
		lines = append(lines, "a restarted kubelet runs the preStop hooks of these ending pods again, and restarts their grace: "+strings.Join(f.ending, ", "))
	}
	return lines
}

func (h Host) sayForecast(f forecast) {
	for _, risk := range f.risks() {
		h.Say("warning: %s", risk)
	}
	for _, note := range f.notes() {
		h.Say("note: %s", note)
	}
}

const (
	installSteps = `Mend that or drain the node, or go on in one of two ways:
  crishim install --allow-rejections   restarts the kubelet all the same (in the chart: allowRejections)
  crishim install --no-restart         leaves the change to the kubelet's next start`
	uninstallSteps = `Mend that or drain the node, or go on without --spare-pods (in the chart: with allowRejections).`
)

// refusal ends with its cause, since kubectl crishim status shows only the end of an installer's output.
func (f forecast) refusal(steps string) error {
	switch {
	case f.unknown != nil:
		return refusal("nothing was changed, since a restart of the kubelet might kill pods", fmt.Sprintf("%s\nThe pods cannot be checked: %v", steps, f.unknown))
	case len(f.rejected) > 0:
		why := fmt.Sprintf("nothing was changed, since a restart of the kubelet would kill pods: %d", len(f.rejected))
		return refusal(why, fmt.Sprintf("%s\nOne of the %d is %s", steps, len(f.rejected), f.rejected[0]))
	}
	return nil
}
