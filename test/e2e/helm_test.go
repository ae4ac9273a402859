//go:build e2e && linux

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/crishim/crishim/internal/node/watch"
	"github.com/crishim/crishim/test/node"
)

const startupTaint = "crishim.io/not-installed"

// applyChart creates all that the chart renders, and returns its DaemonSet's pod.
func applyChart(m machine) corev1.PodSpec {
	const values = "image=localhost/crishim:0.0.2,atOnce=1,config.grace.max=10m,startupTaint=" + startupTaint
	dir := chartWithFirstValues(m.T)
	rendered := render(m.T, dir, "crishim", values)
	if strings.Contains(rendered.text("DaemonSet"), "--allow-rejections") ||
		!strings.Contains(render(m.T, dir, "crishim", "allowRejections=true").text("DaemonSet"), "--allow-rejections") {
		m.Error("allowRejections does not decide on --allow-rejections")
	}
	for _, object := range rendered {
		body, err := yaml.YAMLToJSON([]byte(object.text))
		must(m, err)
		prefix := "/apis"
		if object.APIVersion == "v1" {
			prefix = "/api"
		}
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		must(m, m.node.API.Post().AbsPath(path.Join(prefix, object.APIVersion)).NamespaceIfScoped(object.Namespace, object.Namespace != "").
			Resource(resource.Resource).Param("fieldValidation", "Strict").Body(body).Do(context.Background()).Error())
	}
	return rendered.pod(m.T)
}

// tokenOf returns a token of the chart's account, as a pod would get it.
func tokenOf(m machine, pod string) string {
	var token struct{ Status struct{ Token string } }
	reply, err := m.node.API.Post().Namespace("default").Resource("serviceaccounts").Name("crishim").SubResource("token").
		Body(fmt.Appendf(nil, `{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest",
			"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": %q}}}`, pod)).DoRaw(context.Background())
	must(m, errors.Join(err, json.Unmarshal(reply, &token)))
	return token.Status.Token
}

func (m machine) nodeObject() (object corev1.Node) {
	m.Helper()
	must(m, m.node.API.Get().Resource("nodes").Name("node").Do(context.Background()).Into(&object))
	return object
}

func (m machine) crishimLabels() watch.Labels {
	labels := m.nodeObject().Labels
	return watch.Labels{Version: labels[watch.VersionLabel], Mode: labels[watch.ModeLabel], Release: labels[watch.ReleaseLabel]}
}

// taintRightIsNarrow tries, with the pods' account, all that it must not do to Nodes.
func taintRightIsNarrow(m machine, token string) {
	ctx := context.Background()
	other := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "other"}}
	must(m, m.node.API.Post().Resource("nodes").Body(other).Do(ctx).Error())
	defer m.node.API.Delete().Resource("nodes").Name(other.Name).Do(ctx)
	for _, try := range []struct{ node, patch, refusal string }{
		{"other", `{"spec": {"taints": null}}`, "only its own Node"},
		{"node", `{"spec": {"taints": [{"key": "a", "effect": "NoExecute"}]}}`, "only remove the taint"},
		{"node", `{"spec": {"unschedulable": true}}`, "nothing of a Node but its taints"},
		{"node", `{"metadata": {"labels": {"a": "b"}}}`, "nothing of a Node but its taints"},
	} {
		err := m.node.API.Patch(types.MergePatchType).Resource("nodes").Name(try.node).Param("dryRun", "All").
			SetHeader("Authorization", "Bearer "+token).Body([]byte(try.patch)).Do(ctx).Error()
		if err == nil || !strings.Contains(err.Error(), try.refusal) {
			m.Errorf("%s of %s: %v", try.patch, try.node, err)
		}
	}
}

// installByChart runs the DaemonSet's pod by hand, since the node has no controllers.
func installByChart(m machine, image string) {
	ctx := context.Background()
	m.sh("ctr -n k8s.io images import " + image)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "installer"}, Spec: applyChart(m)}
	taints := m.nodeObject().Spec.Taints
	patch, err := json.Marshal(map[string]any{"spec": map[string]any{
		"taints": append(taints, corev1.Taint{Key: startupTaint, Effect: corev1.TaintEffectNoSchedule}),
	}})
	must(m, errors.Join(err, m.node.API.Patch(types.MergePatchType).Resource("nodes").Name("node").Body(patch).Do(ctx).Error()))

	// Nor has it a service network, so the installer gets its account's token in a file, and the agent is left out.
	installer := &pod.Spec.InitContainers[0]
	installer.Args = slices.Insert(installer.Args, 1, "--kubeconfig=/host/run/installer.kubeconfig")
	pod.Spec.NodeName, pod.Spec.NodeSelector, pod.Spec.Containers[0].Env = "node", nil, nil

	// Another node has the only turn. This one is busy, so its taint does not make it new.
	turn := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "crishim-turn-0"}}
	must(m, m.node.API.Post().Namespace("default").Resource("configmaps").Body(turn).Do(ctx).Error())
	must(m, m.node.API.Post().Namespace("default").Resource("pods").Body(pod).Do(ctx).Into(pod))
	token := tokenOf(m, pod.Name)
	m.write("/run/installer.kubeconfig", node.Kubeconfig(fmt.Sprintf(`{"token": %q}`, token)))
	await := func(what string, reached func() bool) {
		must(m, node.Await(2*time.Minute, what, func() error {
			time.Sleep(200 * time.Millisecond)
			if err := m.node.API.Get().Namespace("default").Resource("pods").Name(pod.Name).Do(ctx).Into(pod); err != nil || !reached() {
				return errors.Join(err, errors.New(pod.Status.String()))
			}
			return nil
		}))
	}
	await("the installer to start", func() bool {
		return len(pod.Status.InitContainerStatuses) > 0 && pod.Status.InitContainerStatuses[0].State.Running != nil
	})
	if time.Sleep(2 * second); m.usesCrishim() {
		m.Fatal("it did not wait for its turn")
	}
	must(m, m.node.API.Delete().Namespace("default").Resource("configmaps").Name(turn.Name).Do(ctx).Error())
	await("the install", func() bool { return pod.Status.Phase == corev1.PodRunning })
	await("the labels", func() bool {
		return m.crishimLabels() == watch.Labels{Version: "0.0.2", Mode: "observe", Release: "default.crishim"}
	})
	if now := m.nodeObject().Spec.Taints; !slices.EqualFunc(now, taints, func(a, b corev1.Taint) bool { return a.MatchTaint(&b) }) {
		m.Errorf("the taints are %v, want %v", now, taints)
	}
	taintRightIsNarrow(m, token)

	installed := m.files()
	must(m, m.node.API.Delete().Namespace("default").Resource("pods").Name(pod.Name).Do(ctx).Error())
	time.Sleep(3 * second)
	config, err := os.ReadFile(m.node.Inside("/etc/crishim/config.yaml"))
	must(m, err)
	if status := m.sh("/usr/local/bin/crishim status"); !m.usesCrishim() || m.files() != installed ||
		!strings.Contains(status, "observe") || !strings.Contains(string(config), "10m") {
		m.Errorf("the node is not left observing with the chart's configuration:\n%s\n%s", status, config)
	}
}
