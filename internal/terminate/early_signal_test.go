package terminate_test

import (
	"testing"

	"github.com/crishim/crishim/internal/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

func TestADebugContainerEndsNoDrain(t *testing.T) {
	rig.Run(t, "drain: true", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{RequestsUntil: 6 * s})
		spec := asking(mem.Container{}, "stop-order", "none")
		spec.Containers = append(spec.Containers, mem.Container{Name: "debugger-abcde"})
		pod := r.Pod(spec)
		r.Sight(pod, pods.Object{Regular: []string{"app", "istio-proxy"}}, 30)
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		r.Expect(times{"debugger-abcde term": 0, "app term": 8 * s, "istio-proxy term": 8 * s})
	})
}

func TestAHelperThatCannotWaitEndsNoDrain(t *testing.T) {
	rig.Run(t, "drain: true", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{RequestsUntil: 6 * s})
		spec := asking(mem.Container{}, "stop-order", "none", "reserve", "worker=30s")
		spec.Containers = append(spec.Containers, mem.Container{Name: "worker"})
		pod := r.Pod(spec)
		r.Sight(pod, pods.Object{}, 30)
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		r.Expect(times{"worker term": 0, "app term": 8 * s, "istio-proxy term": 8 * s})
	})
}
