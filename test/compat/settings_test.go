//go:build linux

package compat

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	mem "github.com/crishim/crishim/test/memruntime"
)

type modes struct {
	Mode  string
	Rules map[string]string
}

func oldRules(t *testing.T) []string {
	return slices.Sorted(maps.Keys(decode[modes](t, read(t, fixtures+"status.json"))[0].Rules))
}

func TestEachRuleCanBeSet(t *testing.T) {
	want, config := map[string]string{}, "mode: observe\nrules:\n"
	for i, rule := range oldRules(t) {
		want[rule] = []string{"enforce", "off"}[i%2]
		config += fmt.Sprintf("  %s: %s\n", rule, want[rule])
		output(t, "logs", "--state-dir", oldStateDir(t), "--rule", rule)
	}
	n := newNode(t)
	n.serve(config)
	got := decode[modes](t, n.status())[0]
	for rule, mode := range want {
		if got.Rules[rule] != mode || got.Mode != "observe" {
			t.Errorf("%s is %q under %q, not %s under observe", rule, got.Rules[rule], got.Mode, mode)
		}
	}
}

func TestOldConfigurationsAreTaken(t *testing.T) {
	for name, config := range map[string]string{
		"empty":               "",
		"the example":         read(t, fixtures+"config.example.yaml"),
		"the installer's":     read(t, fixtures+"installed/etc/crishim/config.yaml"),
		"JSON":                `{"mode": "enforce", "sidecars": "none", "grace": {"max": "none"}}`,
		"other case and keys": "Mode: Enforce\nrules: {stopOrder: enforce}\njournal: {max-size: 10MiB}\ngrace: {max: 30}\n",
		"a BOM and CRLF":      "\ufeffmode: enforce\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.serve(config)
			if got := decode[modes](t, n.status())[0]; got.Mode != "enforce" || got.Rules["stop-order"] != "enforce" {
				t.Errorf("the modes are %v", got)
			}
		})
	}
}

func TestGraceKeys(t *testing.T) {
	n := newNode(t)
	n.serve("grace:\n  max: 100s\n  namespaces: {ci: 20s, databases: none}\n")
	for namespace, want := range map[string]float64{"shop": 100, "ci": 20, "databases": 1000} {
		must(t, n.kubelet.Kill(t.Context(), n.start(mem.Pod{Namespace: namespace, Name: "web", Grace: 1000, Containers: []mem.Container{{Name: "app"}}})))
		var sent float64
		await(t, "the record of the stop", func() bool {
			log, _, _ := run(t, "logs", "--state-dir", n.dir+"/state", "-n", namespace, "--method", "StopContainer", "-o", "json")
			for _, record := range decode[struct{ Sent float64 }](t, log) {
				sent = max(sent, record.Sent)
			}
			return sent > 0
		})
		if sent > want || sent <= want/2 { // what a slow machine has used up is not sent
			t.Errorf("in %s the runtime got a timeout of %g, not %g", namespace, sent, want)
		}
	}
}

func TestOrderKeysAndAnnotations(t *testing.T) {
	for name, test := range map[string]struct {
		config, annotation, value string
		// first, which drains, and second are in the pod. held says that second waits for first.
		first, second string
		held          bool
	}{
		"a known sidecar": {first: "app", second: "istio-proxy", held: true},
		"sidecars":        {config: "sidecars: [ship + agent]", first: "app", second: "agent", held: true},
		"sidecars: none":  {config: "sidecars: none", first: "app", second: "istio-proxy"},
		"stop-order":      {annotation: "crishim.io/stop-order", value: "db, ship+agent", first: "db", second: "ship", held: true},
		"stop-order none": {annotation: "crishim.io/stop-order", value: "none", first: "app", second: "istio-proxy"},
		"stop-first":      {annotation: "crishim.io/stop-first", value: "daprd", first: "daprd", second: "app", held: true},
		"mode":            {annotation: "crishim.io/mode", value: "observe", first: "app", second: "istio-proxy"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.serve(test.config)
			drain := mem.Ignores // until the second has its SIGTERM
			if test.held {
				drain = 500 * time.Millisecond
			}
			pod := n.start(mem.Pod{
				Name: "web", Grace: 300, Annotations: map[string]string{test.annotation: test.value},
				Containers: []mem.Container{{Name: test.second}, {Name: test.first, Drain: drain}},
			})
			killed := make(chan error, 1)
			go func() { killed <- n.kubelet.Kill(t.Context(), pod) }()
			if test.held {
				n.inOrder("web/"+test.first+" died", "web/"+test.second+" term")
			} else {
				n.inOrder("web/" + test.second + " term")
				n.runtime.Exit(pod.IDs[test.first], 0)
			}
			must(t, <-killed)
		})
	}
}

func TestStopOnCompletionAnnotation(t *testing.T) {
	n := newNode(t)
	n.serve("", n.watchFlags()...)
	pod := n.start(mem.Pod{
		Name: "job", Annotations: map[string]string{"crishim.io/stop-on-completion": "true"},
		Containers: []mem.Container{{Name: "app"}, {Name: "istio-proxy"}},
	})
	n.runtime.Exit(pod.IDs["app"], 0)
	_, err := n.kubelet.ContainerStatus(t.Context(), &cri.ContainerStatusRequest{ContainerId: pod.IDs["app"]})
	must(t, err)
	finished := object(pod)
	finished.Spec.RestartPolicy = corev1.RestartPolicyNever
	finished.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}}}
	n.api.Send(watch.Added, finished)
	n.inOrder("job/istio-proxy term")
}
