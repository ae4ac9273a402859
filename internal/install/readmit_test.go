package install

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func parse[T any](t *testing.T, text string) (object T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte("{"+text+"}"), &object); err != nil {
		t.Fatal(err)
	}
	return object
}

// parsePods names the pods n/a, n/b and so on.
func parsePods(t *testing.T, texts ...string) (pods []corev1.Pod) {
	for i, text := range texts {
		pod := parse[corev1.Pod](t, text)
		pod.Namespace, pod.Name = "n", string(rune('a'+i))
		pods = append(pods, pod)
	}
	return pods
}

const (
	selective = `spec: {nodeSelector: {pool: web}}`
	static    = `metadata: {annotations: {kubernetes.io/config.mirror: x}, creationTimestamp: "2026-03-01T00:00:00Z"}`
	older     = `metadata: {creationTimestamp: "2026-01-01T00:00:00Z"}`
	newer     = `metadata: {creationTimestamp: "2026-02-01T00:00:00Z"}`
	oneCPU    = `spec: {containers: [{name: c, resources: {requests: {cpu: 1}}}]}`
	ready     = `status: {conditions: [{type: Ready, status: "True"}]}`
	probed    = `spec: {containers: [{readinessProbe: {}}]}, ` + ready
)

func TestReadmit(t *testing.T) {
	for name, test := range map[string]struct {
		node string
		pods []string
		// want is the rejected, the unready and the ending pods.
		want string
	}{
		"a label that is there": {`metadata: {labels: {pool: web}}`, []string{selective}, "[] [] []"},
		"a label that has gone": {``, []string{selective, ``}, "[n/a] [] []"},
		"required, not preferred affinity": {``, []string{
			`spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}]}}}}`,
			`spec: {affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {matchExpressions: [{key: pool, operator: Exists}]}}]}}}`,
		}, "[n/a] [] []"},
		"another system's label": {``, []string{`metadata: {labels: {kubernetes.io/os: windows}}`, `metadata: {labels: {kubernetes.io/os: linux}}`}, "[n/a] [] []"},
		"a cordon":               {`spec: {unschedulable: true, taints: [{key: k, effect: NoSchedule}]}`, []string{``}, "[] [] []"},
		"a NoExecute taint":      {`spec: {taints: [{key: k, effect: NoExecute}]}`, []string{``, `spec: {tolerations: [{operator: Exists}]}`, static}, "[n/a] [] []"},
		"the newest does not fit": {`status: {allocatable: {cpu: 2500m}}`,
			[]string{newer + "," + oneCPU, older + "," + oneCPU, static + "," + oneCPU, newer}, "[n/a] [] []"},
		"too many pods":                {`status: {allocatable: {pods: 1}}`, []string{newer, older}, "[n/a] [] []"},
		"finished pods take nothing":   {`status: {allocatable: {cpu: 1}}`, []string{oneCPU + ", status: {phase: Succeeded}", oneCPU}, "[] [] []"},
		"rejected pods take nothing":   {`status: {allocatable: {pods: 1}}`, []string{selective, ``}, "[n/a] [] []"},
		"a resize that waits":          {`status: {allocatable: {cpu: 500m}}`, []string{oneCPU + `, status: {containerStatuses: [{name: c, allocatedResources: {cpu: 100m}}]}`}, "[] [] []"},
		"a device that is not healthy": {`status: {allocatable: {example.com/gpu: 0}}`, []string{`spec: {containers: [{resources: {requests: {example.com/gpu: 1}}}]}`}, "[] [] []"},
		"disk pressure":                {`status: {conditions: [{type: DiskPressure, status: "True"}]}`, []string{``, `spec: {priority: 2000000000}`, static}, "[n/a] [] []"},
		"memory pressure": {`status: {conditions: [{type: MemoryPressure, status: "True"}, {type: DiskPressure, status: "False"}]}`,
			[]string{`status: {qosClass: BestEffort}`, `status: {qosClass: Burstable}`, `spec: {tolerations: [{operator: Exists}]}, status: {qosClass: BestEffort}`}, "[n/a] [] []"},
		"probes before 1.35": {`status: {nodeInfo: {kubeletVersion: v1.34.3-eks-1}}`, []string{
			probed, `spec: {initContainers: [{startupProbe: {}}]}, ` + ready, `spec: {containers: [{livenessProbe: {}}]}, ` + ready, `spec: {containers: [{readinessProbe: {}}]}`,
		}, "[] [n/a n/b] []"},
		"probes from 1.35":     {`status: {nodeInfo: {kubeletVersion: v1.35.0}}`, []string{probed}, "[] [] []"},
		"a pod that is ending": {``, []string{selective + `, metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}`}, "[] [] [n/a]"},
	} {
		t.Run(name, func(t *testing.T) {
			f := readmit(new(parse[corev1.Node](t, test.node)), parsePods(t, test.pods...))
			var rejected []string
			for _, line := range f.rejected {
				pod, _, _ := strings.Cut(line, ":")
				rejected = append(rejected, pod)
			}
			if got := fmt.Sprint(rejected, f.unready, f.ending); got != test.want {
				t.Errorf("got %s, want %s: %q", got, test.want, f.rejected)
			}
		})
	}
}

var joined = files{"/etc/kubernetes/kubelet.conf": "credentials"}

func TestInstallGoesPastARiskOnlyWhenTold(t *testing.T) {
	for said, arrange := range map[string]func(*node){
		"reject and kill n/a: its nodeSelector": func(n *node) { n.pods = parsePods(n.T, selective) },
		"cannot tell which pods":                func(n *node) { n.apiErr = errors.New("connection refused") },
	} {
		onNode(t, func(n *node) {
			original := n.snapshot()
			arrange(n)
			for _, options := range []Options{{DryRun: true}, {}} {
				n.said.Reset()
				err := n.do(n.Install, options, 0)
				if n.expect(containerd, original); !errors.As(err, new(*Refusal)) || n.starts != 1 || !strings.Contains(n.said.String(), said) {
					n.Errorf("%v, after %d starts and:\n%s", err, n.starts, &n.said)
				}
			}
			if problems := n.problems(); len(problems) != 1 || !strings.Contains(problems[0].Text, said) {
				n.Errorf("doctor: %v", problems)
			}
			n.must(n.do(n.Install, Options{AllowRejections: true}, 0))

			// Nothing stands in the way of what restarts no kubelet, or of the way out.
			n.must(n.install("observe"))
			if n.expect(endpoint, nil); n.starts != 2 || len(n.problems()) > 0 {
				n.Errorf("%d starts, doctor: %v", n.starts, n.problems())
			}
			n.said.Reset()
			n.must(errors.Join(n.remove(), n.prepare()))
			if strings.Count(n.said.String(), said) != 1 {
				n.Errorf("the uninstall alone should have warned:\n%s", &n.said)
			}
		}, plain, joined)
	}
}

func TestARefusalEndsWithThePod(t *testing.T) {
	onNode(t, func(n *node) {
		n.pods = parsePods(n.T, selective)
		refused := n.install("")
		n.must(n.do(n.Install, Options{AllowRejections: true}, 0))
		installed := n.snapshot()
		for _, err := range []error{refused, n.do(n.Uninstall, Options{SparePods: true}, 0)} {
			lines := strings.Split(fmt.Sprint(err), "\n")
			if !errors.Is(err, ErrUnchanged) || !strings.Contains(lines[len(lines)-1], "n/a: its nodeSelector") {
				n.Error(err)
			}
		}
		n.expect(endpoint, installed)

		n.apiErr = errors.New("connection refused") // which must not bar the way out
		n.must(n.do(n.Uninstall, Options{SparePods: true}, 0))
		n.expect(containerd, nil)
	}, plain, joined)
}

func TestInstallNamesThePodsThatLeaveTheirServices(t *testing.T) {
	onNode(t, func(n *node) {
		n.pods = parsePods(n.T, ``, probed)
		if n.must(n.install("")); !strings.Contains(n.said.String(), "probes pass again: n/b\n") {
			n.Errorf("it said:\n%s", &n.said)
		}
	}, plain, joined)
}
