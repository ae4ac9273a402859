//go:build e2e && linux

package e2e

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/yaml"

	"github.com/crishim/crishim/internal/node/watch"
)

// The tests in this file need helm, and no node.

const chart = "deploy/helm/crishim"

func helm(args ...string) (string, error) {
	command := exec.Command(tools.Bin("helm"), args...)
	command.Dir = tools.Checkout
	out, err := command.CombinedOutput()
	return string(out), err
}

func copyChart(t *testing.T) (dir string) {
	dir = t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(filepath.Join(tools.Checkout, chart))))
	return dir
}

// chartWithFirstValues has none of the newer values, as after helm upgrade --reuse-values.
func chartWithFirstValues(t *testing.T) (dir string) {
	dir = copyChart(t)
	values, err := os.ReadFile(filepath.Join(tools.Checkout, "test/compat/testdata/cd95766/chart/values.yaml"))
	must(t, errors.Join(err, os.WriteFile(dir+"/values.yaml", values, 0o644)))
	return dir
}

// manifest is one object that the chart renders.
type manifest struct {
	metav1.PartialObjectMetadata
	text string
}

type manifests []manifest

func render(t *testing.T, dir, release, values string, flags ...string) (all manifests) {
	t.Helper()
	out, err := helm(append([]string{"template", release, dir, "--namespace", "default", "--set", values}, flags...)...)
	if err != nil {
		t.Fatalf("%s: %v\n%s", values, err, out)
	}
	for text := range strings.SplitSeq(out, "\n---\n") {
		one := manifest{text: text}
		must(t, yaml.Unmarshal([]byte(text), &one.PartialObjectMetadata))
		all = append(all, one)
	}
	return all
}

func (all manifests) text(kind string) (text string) {
	for _, one := range all {
		if one.Kind == kind {
			text += one.text
		}
	}
	return text
}

// pod returns that of the DaemonSet or Deployment whose name ends so.
func (all manifests) pod(t *testing.T, suffix string) corev1.PodTemplateSpec {
	t.Helper()
	for _, one := range all {
		if (one.Kind == "DaemonSet" || one.Kind == "Deployment") && strings.HasSuffix(one.Name, suffix) && (suffix != agentPod || !strings.Contains(one.Name, "-")) {
			var workload struct {
				Spec struct{ Template corev1.PodTemplateSpec }
			}
			must(t, yaml.Unmarshal([]byte(one.text), &workload))
			return workload.Spec.Template
		}
	}
	t.Fatalf("the chart has no pod %q", suffix)
	return corev1.PodTemplateSpec{}
}

// The ends of their names.
const agentPod, installerPod, controllerPod = "", "-installer", "-controller"

func (all manifests) clusterScoped() (names []string) {
	for _, one := range all {
		if one.Namespace == "" {
			names = append(names, one.Kind+"/"+one.Name)
		}
	}
	return names
}

func TestChartRendersAlikeWithoutItsNewerValues(t *testing.T) {
	t.Parallel()
	old := chartWithFirstValues(t)
	for _, values := range []string{
		"", "action=uninstall", "agent.enabled=false", "metricsAddress=:9465", "startupTaint=a/b,podMonitor.enabled=true,prometheusRule.enabled=true",
	} {
		values = "image=i," + values
		if got, want := render(t, old, "r", values), render(t, chart, "r", values); !slices.EqualFunc(got, want, func(a, b manifest) bool { return a.text == b.text }) {
			t.Errorf("with %s:\n%v\nwant:\n%v", values, got, want)
		}
	}
}

func TestChartRefusesAndNamesBadValues(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"config.grace.max=banana":                               `config.grace.max: "banana" is not a duration`,
		"config.grase.max=1m":                                   "config.grase: unknown key",
		"config.rules.stop-ordre=off":                           "config.rules.stop-ordre: unknown key; use one of admission",
		"config.namespaces.shop.mode=on":                        "config.namespaces.shop.mode: ",
		"config.mode=enforce":                                   "To enforce, set mode=enforce. To observe, remove config.mode",
		"mode=enforce,config.Mode=Observe":                      "To observe, set mode=observe",
		"config.mode=banana":                                    `config.mode: "banana" is not a mode`,
		"metricsAddress=localhost":                              `metricsAddress: "localhost" is not HOST:PORT`,
		"metricsAddress=:65536":                                 "metricsAddress: ",
		"metricsAddress=$(NODE):9464":                           "metricsAddress: ",
		"metricsAddress=::1:9464":                               "metricsAddress: ",
		"podMonitor.enabled=true,metricsAddress=127.0.0.1:9464": "metricsAddress: Prometheus cannot reach",
		"podMonitor.enabled=true,metricsAddress=[::1]:9464":     "metricsAddress: Prometheus cannot reach",
		"podMonitor.enabled=true,metricsAddress=:9465":          "agent.metricsPort: ",
		"startupTaint=a/b:NoSchedule":                           "startupTaint: ",
		"startupTaint=node.kubernetes.io/not-ready":             "startupTaint: ",
		"nodeSelector.example.com/pool=web":                     `nodeSelector: "example"`,
		"podMonitor.interval=soon":                              "interval",
		"agent.enable=false":                                    "enable",
		"agent.resources.limits.memory=lots":                    "memory",
		"controller.replicas=0":                                 "replicas",
		"maxUnavailable=0":                                      "maxUnavailable",
		"mode=null":                                             "mode: it is null",
		"action=null":                                           "action: it is null",
		"image=null":                                            "image: it is null",
		"atOnce=null":                                           "atOnce: it is null",
	} {
		if out, err := helm("template", chart, "--set", values); err == nil || !strings.Contains(out, want) {
			t.Errorf("%s: %v, and no %q in\n%.1000s", values, err, want, out)
		}
	}
	if out, err := helm("lint", chart, "--set", "config.grace.max=banana"); err == nil || !strings.Contains(out, "config.grace.max") {
		t.Errorf("lint: %v\n%s", err, out)
	}
	outside(t, nil, tools.Bin("helm"), "lint", "--strict", chart, "--set", "startupTaint=a/b,podMonitor.enabled=true,prometheusRule.enabled=true")
	render(t, chart, "r", "action=uninstall,config.mode=enforce,config.grace.max=banana,metricsAddress=x") // the way out stays open

	if agreeing := render(t, chart, "r", "mode=enforce,config.Mode=Enforce,config.keepLogs=false").text("ConfigMap"); !strings.Contains(agreeing, `"keepLogs: false\nmode: enforce\n"`) {
		t.Errorf("the configuration is %s", agreeing)
	}
}

func TestChartAsksForNoMoreThanItUses(t *testing.T) {
	t.Parallel()
	bare := render(t, chart, "r", "agent.enabled=false")
	if pod := bare.pod(t, agentPod).Spec; pod.PriorityClassName != "" || *pod.AutomountServiceAccountToken || len(pod.Volumes) != 1 ||
		bare.text("CustomResourceDefinition") != "" || strings.Count(bare.text("ClusterRole"), "verbs:") != 1 {
		t.Errorf("without the agent: %+v\n%s", pod, bare.text("ClusterRole"))
	}
	if usual := render(t, chart, "r", ""); !strings.Contains(usual.text("PriorityClass"), "preemptionPolicy: Never") {
		t.Errorf("by default:\n%s", usual.text("PriorityClass"))
	}
	if old := render(t, chart, "r", "", "--kube-version", "1.29.0"); strings.Contains(old.text("Role"), "pods/exec") {
		t.Error("there is a right to exec, and no policy to narrow it")
	}
	for values, want := range map[string]string{
		"":                              "",
		"metricsAddress=127.0.0.1:9464": "--metrics-address=127.0.0.1:9465",
		"metricsAddress=10.0.0.1:9464":  "--metrics-address=:9465",
		"podMonitor.enabled=true":       "--metrics-address=:9465",
		"podMonitor.enabled=true,agent.metricsPort=0": "",
	} {
		if args := render(t, chart, "r", values).pod(t, agentPod).Spec.Containers[0].Args; strings.Join(args[2:], " ") != want {
			t.Errorf("with %q, the agent has %q", values, args)
		}
	}
}

func TestChartKeepsPrivilegeToTheInstaller(t *testing.T) {
	t.Parallel()
	for _, values := range []string{"", "agent.enabled=false", "action=uninstall", "mode=enforce,startupTaint=a/b,podMonitor.enabled=true"} {
		all := render(t, chart, "r", values)
		for _, name := range []string{agentPod, controllerPod, installerPod} {
			pod := all.pod(t, name).Spec
			if pod.HostPID || pod.HostIPC || pod.ShareProcessNamespace != nil || *pod.Containers[0].SecurityContext.AllowPrivilegeEscalation ||
				(pod.HostNetwork || len(pod.InitContainers) > 0) != (name == installerPod) {
				t.Errorf("with %q, the pod r%s has too much: %+v", values, name, pod)
			}
		}
	}
}

func TestChartChangesNoPodForAConfiguration(t *testing.T) {
	t.Parallel()
	before, after := render(t, chart, "r", ""), render(t, chart, "r", "mode=enforce,config.keepLogs=true")
	if before.text("DaemonSet")+before.text("Deployment") != after.text("DaemonSet")+after.text("Deployment") || before.text("ConfigMap") == after.text("ConfigMap") {
		t.Error("a change of configuration should change its ConfigMap, and no pod")
	}
}

func TestChartReleasesShareOnlyTheCRDs(t *testing.T) {
	t.Parallel()
	first, other := render(t, chart, "a", "startupTaint=t").clusterScoped(), render(t, chart, "a", "startupTaint=t,agent.crd=false", "--namespace", "other").clusterScoped()
	if shared := slices.DeleteFunc(first, func(name string) bool { return !slices.Contains(other, name) }); len(shared) > 0 {
		t.Errorf("both make %v", shared)
	}
	name, namespace := strings.Repeat("r", 53), strings.Repeat("n", 63)
	label := watch.Release(namespace + "." + name).Label()
	if long := render(t, chart, name, "action=uninstall", "--namespace", namespace); validation.IsValidLabelValue(label) != nil || !strings.Contains(long.text("DaemonSet"), label) {
		t.Errorf("a node's label %q is invalid, or not the chart's", label)
	}
}

func TestChartUninstallsFromItsOwnNodesAlone(t *testing.T) {
	t.Parallel()
	selects := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: render(t, chart, "r", "action=uninstall,nodeSelector.pool=1").pod(t, agentPod).Spec})
	for text, want := range map[string]bool{
		"crishim.io/install=true,pool=1": true, "crishim.io/release=default.r": true, "pool=1": false, "crishim.io/version=1,crishim.io/release=default.other": false,
	} {
		set, err := labels.ConvertSelectorToLabelsMap(text)
		must(t, err)
		if got, err := selects.Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: set}}); err != nil || got != want {
			t.Errorf("a node with %s: %v, %v", text, got, err)
		}
	}
}

func TestChartRuleHasTheAlerts(t *testing.T) {
	t.Parallel()
	var rule struct{ Spec any }
	must(t, yaml.Unmarshal([]byte(render(t, chart, "r", "prometheusRule.enabled=true").text("PrometheusRule")), &rule))
	dir := t.TempDir()
	alerts, err := yaml.Marshal(rule.Spec)
	tests, readErr := os.ReadFile(filepath.Join(tools.Checkout, "deploy/monitoring/alerts_test.yaml"))
	tests = bytes.Replace(tests, []byte("../helm/crishim/files/"), nil, 1)
	must(t, errors.Join(err, readErr, os.WriteFile(dir+"/alerts.yaml", alerts, 0o644), os.WriteFile(dir+"/test.yaml", tests, 0o644)))
	outside(t, nil, tools.Bin("promtool"), "test", "rules", dir+"/test.yaml")
}
