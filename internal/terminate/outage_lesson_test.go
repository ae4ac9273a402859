package terminate_test

import (
	"testing"

	"github.com/crishim/crishim/internal/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

func TestAnOutageTeachesNoReserve(t *testing.T) {
	rig.Run(t, "drain: true", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{RequestsUntil: 4 * s})
		spec := mem.Pod{Name: "web-0", UID: "1", Containers: containers{{Name: "app", Drain: 2 * s}}}
		pod := r.Pod(spec)
		r.Sight(pod, pods.Object{}, 30)
		kill(r, pod)
		r.Until(7 * s) // SIGTERM came at 6 s, and the app exits at 8 s
		r.Stop()
		r.Until(32 * s)
		r.Start()
		r.Must(r.Kubelet.Kill(r.Context(), pod))

		spec.UID = "2"
		pod = r.Pod(spec)
		r.Sight(pod, pods.Object{}, 30)
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		if ended := r.Now(); ended < 8*s {
			r.Errorf("the next pod had ended after %v, with requests arriving until 4 s", ended)
		}
	})
}
