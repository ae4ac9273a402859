package runner_test

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/node/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

// The kubelet would make it wait too, so that wait is no time to give back, and no hard limit ends it.
func TestANativeSidecarThatCrishimStopsOutlivesTheApp(t *testing.T) {
	for name, test := range map[string]struct {
		config string
		app    time.Duration
	}{
		"an app of five minutes": {app: 300 * s},
		"under a ceiling":        {config: "grace: {max: 60s}", app: 40 * s},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, test.config, func(r *rig.Rig) {
				pod := r.Pod(mem.Pod{Name: "web", Grace: 600, Containers: containers{{Name: "app", Drain: test.app}, {Name: "mesh"}}})
				r.Sight(pod, pods.Object{Native: []string{"mesh"}}, 600)
				ctx, kubeletRestarts := context.WithCancel(r.Context())
				stop(ctx, r, pod.IDs["app"], 600)
				r.Until(5 * s)
				kubeletRestarts()
				r.Until(8 * s)
				r.Must(r.StopContainer(r.Context(), pod.IDs["app"], 600))
				r.Must(r.StopContainer(r.Context(), pod.IDs["mesh"], 300))
				r.Expect(times{"mesh term": test.app})
			})
		})
	}
}

func TestTimeThatWasTakenIsGivenBackAfterAChangeOfMode(t *testing.T) {
	t.Run("of the pod", func(t *testing.T) {
		rig.Run(t, "", func(r *rig.Rig) {
			pod := r.Pod(slowProxy(12 * s))
			r.Sight(pod, pods.Object{}, 15)
			observed := annotated(*pod, "mode", "observe")
			time.AfterFunc(5*s, func() { r.Sight(&observed, pods.Object{}, 15) })
			r.Must(r.Kubelet.Kill(r.Context(), pod))
			r.Expect(times{"istio-proxy term": 5 * s, "istio-proxy drained": 17 * s})
		})
	})
	t.Run("of the node, at a restart", func(t *testing.T) {
		rig.Run(t, "", func(r *rig.Rig) {
			pod := r.Pod(slowProxy(12 * s))
			kill(r, pod)
			r.Until(8 * s)
			r.Stop()
			r.Configure("rules: {overtime: off}")
			r.Start()
			_, _ = r.Kubelet.StopPodSandbox(r.Context(), &cri.StopPodSandboxRequest{PodSandboxId: pod.Sandbox})
			r.Expect(times{"istio-proxy drained": 18 * s})
		})
	})
}

// The hook ends when the shipper has closed its port. Without crishim that is after the app's 20 s, and the proxy exits at 28 s.
func TestAHookThatWaitsForAHeldContainerGetsThatTimeBack(t *testing.T) {
	const awaitPorts = "while [ $(netstat -plunt | grep tcp | grep -v envoy | wc -l) -ne 0 ]; do sleep 1; done"
	for name, shipper := range map[string]time.Duration{"within the grace": 5 * s, "past it": 14 * s} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				closes := 20*s + shipper
				pod := r.Pod(mem.Pod{Name: "web", Containers: containers{
					{Name: "app", Drain: 20 * s}, {Name: "fluent-bit", Drain: shipper}, {Name: "istio-proxy", Drain: 8 * s, PreStop: script(awaitPorts, closes)},
				}})
				r.Sight(pod, pods.Object{}, 30)
				r.Must(r.Kubelet.Kill(r.Context(), pod))
				r.Expect(times{"fluent-bit drained": closes, "istio-proxy term": closes, "istio-proxy drained": closes + 8*s})
			})
		})
	}
}

// Without the watch its stop comes as late as a native sidecar's, but with time left.
func TestAnAppBehindAnHTTPHookDoesNotWaitForItsSidecar(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		hook := &corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/leave"}}
		pod := r.Pod(mem.Pod{Name: "web", Grace: 60, Containers: containers{{Name: "app", Drain: s, PreStop: hook}, {Name: "worker", Drain: 12 * s}, {Name: "istio-proxy"}}})
		stop(r.Context(), r, pod.IDs["worker"], 60)
		stop(r.Context(), r, pod.IDs["istio-proxy"], 60)
		r.Until(10 * s)
		r.Must(r.StopContainer(r.Context(), pod.IDs["app"], 50))
		r.Until(30 * s)
		r.Expect(times{"app term": 10 * s, "istio-proxy term": 12 * s})
	})
}

// A hook's call has no deadline, but the stop that follows it has that of its siblings.
func TestAHookIsHeldNoLongerThanAnImpatientKubeletAllows(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		const patience = 30 * s
		flush := script("flush", 55*s)
		pod := r.Pod(mem.Pod{Name: "web", Grace: 60, Containers: containers{{Name: "app", Drain: 50 * s}, {Name: "fluent-bit", PreStop: flush}}})
		r.Sight(pod, pods.Object{}, 60)
		ctx, cancel := context.WithTimeout(r.Context(), 60*s+patience)
		defer cancel()
		stop(ctx, r, pod.IDs["app"], 60)
		background(func() error {
			_, err := r.Kubelet.ExecSync(r.Context(), &cri.ExecSyncRequest{ContainerId: pod.IDs["fluent-bit"], Cmd: flush.Exec.Command})
			return err
		})
		r.Until(60 * s)
		ctx, cancel = context.WithTimeout(r.Context(), 2*s+patience)
		defer cancel()
		r.Must(r.StopContainer(ctx, pod.IDs["fluent-bit"], 2))
		r.Expect(times{"fluent-bit hook": 20 * s, "fluent-bit hook-end": 75 * s, "fluent-bit term": 75 * s})
	})
}
