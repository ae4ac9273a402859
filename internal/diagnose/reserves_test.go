package diagnose_test

import (
	"testing"

	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

func TestAnAdvisedReserveKeepsThoseThatThePodHas(t *testing.T) {
	for config, want := range map[string]string{hardGrace: "app=1.5s, ship=9s", "mode: observe\n" + hardGrace: "app=1.5s, ship=7s"} {
		rig.Run(t, config, func(r *rig.Rig) {
			pod := r.Pod(mem.Pod{
				Name: "web", Annotations: map[string]string{"crishim.io/stop-order": "ship", "crishim.io/reserve": "ship=2s, app=1500ms"},
				Containers: containers{{Name: "app", Drain: 27 * s}, {Name: "ship", Drain: 5 * s}},
			})
			deleted(r, pod)
			r.Must(r.Kubelet.Kill(r.Context(), pod))
			expectWords(r.T, told(endings(r)), words{"crishim.io/reserve: " + want, `crishim.io/reserve: "` + want}, words{`reserve: "ship=`, "reserve: ship="})
		})
	}
}
