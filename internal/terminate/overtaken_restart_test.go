package terminate_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

// The sidecar's restart is in its hook when the delete comes. The kubelet cannot begin the pod's end until that stop returns,
// so it waits only the 0.3 s that any restart of a sidecar does.
func TestARestartThatADeleteOvertakesIsNotHeld(t *testing.T) {
	http := &corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/quit"}}
	sleep := &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 5}}
	for name, hooks := range map[string]struct{ app, sidecar *corev1.LifecycleHandler }{
		"HTTP beside exec": {http, mem.ExecHook(5 * s)}, "HTTP beside sleep": {http, sleep}, "HTTP beside HTTP": {http, http},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				r.WithKernel(&rig.Kernel{})
				pod := r.Pod(mem.Pod{Name: "web", Containers: containers{{Name: "app", Drain: 10 * s, PreStop: hooks.app}, {Name: "istio-proxy", PreStop: hooks.sidecar}}})
				r.Sight(pod, pods.Object{})
				time.AfterFunc(4*s, func() { r.Sight(pod, pods.Object{}, 30) })
				if hooks.sidecar.Exec != nil {
					r.Must(execIn(r.Context(), r, pod.IDs["istio-proxy"], "sleep", "5s"))
				}
				r.Until(5 * s)
				r.Must(r.StopContainer(r.Context(), pod.IDs["istio-proxy"], 25))
				time.Sleep(s)
				r.Must(r.StopContainer(r.Context(), pod.IDs["app"], 29))
				r.Expect(times{"app drained": 16300 * ms, "istio-proxy term": 5300 * ms})
			})
		})
	}
}
