//go:build e2e && linux

package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/yaml"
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

func (all manifests) pod(t *testing.T) corev1.PodSpec {
	t.Helper()
	var set appsv1.DaemonSet
	must(t, yaml.UnmarshalStrict([]byte(all.text("DaemonSet")), &set))
	return set.Spec.Template.Spec
}

func (all manifests) clusterScoped() (names []string) {
	for _, one := range all {
		if one.Namespace == "" {
			names = append(names, one.Kind+"/"+one.Name)
		}
	}
	return names
}

func variable(container corev1.Container, name string) string {
	return container.Env[slices.IndexFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == name })].Value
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
		"maxUnavailable=0":                                      "maxUnavailable",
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

	agreeing := render(t, chart, "r", "mode=enforce,config.Mode=Enforce,config.keepLogs=false").pod(t)
	if got := variable(agreeing.InitContainers[0], "CRISHIM_CONFIG"); got != "keepLogs: false\nmode: enforce\n" {
		t.Errorf("the configuration is %q", got)
	}
}

func TestChartAsksForNoMoreThanItUses(t *testing.T) {
	t.Parallel()
	bare := render(t, chart, "r", "agent.enabled=false")
	if pod := bare.pod(t); bare.clusterScoped() != nil || pod.PriorityClassName != "" || pod.Containers[0].Env != nil {
		t.Errorf("without the agent: %v, and %v", bare.clusterScoped(), pod.Containers[0].Env)
	}
	usual := render(t, chart, "r", "")
	if strings.Contains(usual.text("ClusterRole"), "nodes") || !strings.Contains(usual.text("PriorityClass"), "preemptionPolicy: Never") {
		t.Errorf("by default:\n%s%s", usual.text("ClusterRole"), usual.text("PriorityClass"))
	}
	for values, want := range map[string]string{
		"":                              "",
		"metricsAddress=127.0.0.1:9464": "--metrics-address=127.0.0.1:9465",
		"metricsAddress=[::]:9464":      "--metrics-address=[::]:9465",
		"podMonitor.enabled=true":       "--metrics-address=:9465",
		"podMonitor.enabled=true,agent.metricsPort=0": "",
	} {
		if args := strings.Fields(render(t, chart, "r", values).pod(t).Containers[0].Env[0].Value); strings.Join(args[1:], " ") != want {
			t.Errorf("with %q, the agent has %q", values, args)
		}
	}
}

func TestChartNeverSharesProcesses(t *testing.T) {
	t.Parallel()
	for _, values := range []string{"", "agent.enabled=false", "action=uninstall", "mode=enforce,startupTaint=a/b,podMonitor.enabled=true"} {
		if pod := render(t, chart, "r", values).pod(t); pod.HostPID || pod.HostIPC || pod.ShareProcessNamespace != nil {
			t.Errorf("with %q, the chart's pod shares processes", values)
		}
	}
}

func TestChartReleasesShareOnlyTheCRD(t *testing.T) {
	t.Parallel()
	first, other := render(t, chart, "a", "startupTaint=t").clusterScoped(), render(t, chart, "a", "startupTaint=t", "--namespace", "other").clusterScoped()
	if shared := slices.DeleteFunc(first, func(name string) bool { return !slices.Contains(other, name) }); !slices.Equal(shared, []string{"CustomResourceDefinition/podendings.crishim.io"}) {
		t.Errorf("both make %v", shared)
	}
	long := render(t, chart, strings.Repeat("r", 53), "", "--namespace", strings.Repeat("n", 63)).pod(t)
	if label := variable(long.InitContainers[0], "CRISHIM_RELEASE"); validation.IsValidLabelValue(label) != nil {
		t.Errorf("%q cannot be a label", label)
	}
}

func TestChartUninstallsFromItsOwnNodesAlone(t *testing.T) {
	t.Parallel()
	selects := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: render(t, chart, "r", "action=uninstall,nodeSelector.pool=1").pod(t)})
	release := "crishim.io/release=" + variable(render(t, chart, "r", "").pod(t).InitContainers[0], "CRISHIM_RELEASE")
	for text, want := range map[string]bool{
		"crishim.io/install=true,pool=1": true, release: true, "pool=1": false, "crishim.io/version=1,crishim.io/release=default.other": false,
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
	must(t, errors.Join(err, readErr, os.WriteFile(dir+"/alerts.yaml", alerts, 0o644), os.WriteFile(dir+"/test.yaml", tests, 0o644)))
	outside(t, nil, tools.Bin("promtool"), "test", "rules", dir+"/test.yaml")
}
