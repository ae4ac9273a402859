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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/crishim/crishim/test/node"
)

const chart = "deploy/helm/crishim"

// applyChart creates all that the chart renders, and returns its DaemonSet's pod.
func applyChart(m machine) (template corev1.PodTemplateSpec) {
	outside(m.T, nil, tools.Bin("helm"), "lint", "--strict", chart)
	render := func(values string) string {
		return outside(m.T, nil, tools.Bin("helm"), "template", "crishim", chart, "--namespace", "default",
			"--values", "test/compat/testdata/cd95766/chart/values.yaml", "--set", "image=localhost/crishim:0.0.2,atOnce=1,config.grace.max=10m,"+values)
	}
	rendered := render("allowRejections=null") // as after helm upgrade --reuse-values
	if strings.Contains(rendered, "--allow-rejections") || !strings.Contains(render("allowRejections=true"), "--allow-rejections") {
		m.Error("allowRejections does not decide on --allow-rejections")
	}
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		var object struct {
			metav1.TypeMeta
			Spec struct{ Template *corev1.PodTemplateSpec }
		}
		body, err := yaml.YAMLToJSON([]byte(document))
		must(m, errors.Join(err, json.Unmarshal(body, &object)))
		prefix := "/apis"
		if object.APIVersion == "v1" {
			prefix = "/api"
		}
		must(m, m.node.API.Post().AbsPath(path.Join(prefix, object.APIVersion, "namespaces/default", strings.ToLower(object.Kind)+"s")).
			Param("fieldValidation", "Strict").Body(body).Do(context.Background()).Error())
		if object.Spec.Template != nil {
			template = *object.Spec.Template
		}
	}
	return template
}

// installByChart runs the DaemonSet's pod by hand, since the node has no controllers.
func installByChart(m machine, image string) {
	ctx := context.Background()
	m.sh("ctr -n k8s.io images import " + image)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "installer"}, Spec: applyChart(m).Spec}

	// Nor has it a service network, so the pod gets its account's token in a file.
	var token struct{ Status struct{ Token string } }
	reply, err := m.node.API.Post().Namespace("default").Resource("serviceaccounts").Name("crishim").SubResource("token").
		Body([]byte(`{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}}`)).DoRaw(ctx)
	must(m, errors.Join(err, json.Unmarshal(reply, &token)))
	m.write("/run/installer.kubeconfig", node.Kubeconfig(fmt.Sprintf(`{"token": %q}`, token.Status.Token)))
	installer := &pod.Spec.InitContainers[0]
	installer.Args = slices.Insert(installer.Args, 1, "--kubeconfig=/host/run/installer.kubeconfig")
	pod.Spec.NodeName, pod.Spec.NodeSelector = "node", nil

	// Another node has the only turn.
	turn := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "crishim-turn-0"}}
	must(m, m.node.API.Post().Namespace("default").Resource("configmaps").Body(turn).Do(ctx).Error())
	must(m, m.node.API.Post().Namespace("default").Resource("pods").Body(pod).Do(ctx).Into(pod))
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
