package terminate_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

// The sidecar's restart is in its hook when the delete comes. The kubelet cannot begin the pod's end until that stop returns.
func TestARestartThatADeleteOvertakesIsNotHeld(t *testing.T) {
	for _, mode := range []string{"observe", "enforce"} {
		t.Run(mode, func(t *testing.T) {
			rig.Run(t, "mode: "+mode, func(r *rig.Rig) {
				r.WithKernel(&rig.Kernel{})
				pod := r.Pod(mem.Pod{Name: "web", Containers: containers{
					{Name: "app", Drain: 10 * s, PreStop: &corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/quit"}}}, {Name: "istio-proxy", PreStop: mem.ExecHook(5 * s)},
				}})
				r.Sight(pod, pods.Object{})
				time.AfterFunc(4*s, func() { r.Sight(pod, pods.Object{}, 30) })
				r.Must(execIn(r.Context(), r, pod.IDs["istio-proxy"], "sleep", "5s"))
				r.Must(r.StopContainer(r.Context(), pod.IDs["istio-proxy"], 25))
				time.Sleep(2 * s) // the app's hook
				r.Must(r.StopContainer(r.Context(), pod.IDs["app"], 28))
				r.Expect(times{"app drained": 17 * s, "app died": 17 * s, "istio-proxy term": 5 * s})
			})
		})
	}
}
