//go:build e2e && linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/crishim/crishim/internal/node/watch"
	"github.com/crishim/crishim/test/node"
)

// applyChart creates all that the chart renders.
func applyChart(m machine) manifests {
	const values = "image=localhost/crishim:0.0.2,mode=enforce,config.grace.max=10m,agent.enabled=false"
	dir := chartWithFirstValues(m.T)
	rendered := render(m.T, dir, "crishim", values)
	if strings.Contains(rendered.text("DaemonSet"), "--allow-rejections") ||
		!strings.Contains(render(m.T, dir, "crishim", "allowRejections=true").text("DaemonSet"), "--allow-rejections") {
		m.Error("allowRejections does not decide on --allow-rejections")
	}
	if !strings.Contains(render(m.T, dir, "crishim", "action=uninstall").text("DaemonSet"), "--spare-pods") ||
		strings.Contains(render(m.T, dir, "crishim", "action=uninstall,allowRejections=true").text("DaemonSet"), "--spare-pods") {
		m.Error("allowRejections does not decide on --spare-pods")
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
	return rendered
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

// installByChart runs the DaemonSets' pods by hand, since the node has no controllers.
func installByChart(m machine, image string) {
	ctx := context.Background()
	m.sh("ctr -n k8s.io images import " + image)
	rendered := applyChart(m)
	for name, suffix := range map[string]string{"idle": agentPod, "installer": installerPod} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: rendered.pod(m.T, suffix).Spec}
		pod.Spec.NodeName, pod.Spec.NodeSelector = "node", nil
		must(m, m.node.API.Post().Namespace("default").Resource("pods").Body(pod).Do(ctx).Error())
	}
	awaitMode := func(mode string) {
		must(m, node.Await(2*time.Minute, "the install, and the mode "+mode, func() error {
			time.Sleep(200 * time.Millisecond)
			var pod corev1.Pod
			err := m.node.API.Get().Namespace("default").Resource("pods").Name("installer").Do(ctx).Into(&pod)
			if labels := m.crishimLabels(); pod.Status.Phase != corev1.PodRunning || labels != (watch.Labels{Version: "0.0.2", Mode: mode, Release: "default.crishim"}) {
				return errors.Join(err, fmt.Errorf("%v, and %s", labels, pod.Status.String()))
			}
			return nil
		}))
	}
	awaitMode("enforce")

	// That is the release's end, as the node sees it.
	must(m, errors.Join(m.node.API.Delete().Namespace("default").Resource("configmaps").Name("crishim-config").Do(ctx).Error(),
		m.node.API.Delete().Namespace("default").Resource("pods").Name("idle").Do(ctx).Error()))
	awaitMode("observe")
	must(m, m.node.API.Delete().Namespace("default").Resource("pods").Name("installer").Do(ctx).Error())
	config, err := os.ReadFile(m.node.Inside("/etc/crishim/config.yaml"))
	if must(m, err); !m.usesCrishim() || !strings.Contains(string(config), "10m") {
		m.Errorf("the node is not left with the chart's configuration:\n%s", config)
	}
}
