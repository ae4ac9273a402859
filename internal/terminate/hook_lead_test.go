package terminate_test

import (
	"testing"

	"github.com/crishim/crishim/internal/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

func TestASleepThatMayNotRunIsNoLead(t *testing.T) {
	for _, text := range []string{"(sleep 20; kill -9 1) & nginx -s quit", "[ -f /slow ] && sleep 15; nginx -s quit"} {
		rig.Run(t, "drain: true", func(r *rig.Rig) {
			r.WithKernel(&rig.Kernel{RequestsUntil: 4 * s})
			pod := r.Pod(mem.Pod{Name: "web", Containers: containers{{Name: "app", PreStop: script(text, s)}}})
			r.Sight(pod, pods.Object{}, 30)
			r.Must(r.Kubelet.Kill(r.Context(), pod))
			r.Expect(times{"app hook": 6 * s})
		})
	}
}
