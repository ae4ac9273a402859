package terminate_test

import (
	"testing"

	"github.com/crishim/crishim/internal/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

// The first pod takes 12 s, all of it in its hook. That calls for a reserve of 17 s, which leaves 13 s to drain.
func TestAHooksSleepIsReservedOnce(t *testing.T) {
	rig.Run(t, "drain: true", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{RequestsUntil: 4 * s})
		for _, uid := range []string{"first", "second"} {
			pod := r.Pod(mem.Pod{Name: "web-0", UID: uid, Containers: containers{{Name: "app", PreStop: script("kill -USR1 1; sleep 12", 12*s)}}})
			r.Sight(pod, pods.Object{}, 30)
			r.Must(r.Kubelet.Kill(r.Context(), pod))
			if hookAt := r.Now() - 12*s; hookAt < 6*s {
				r.Errorf("the %s pod's hook ran after %v, with requests arriving until 4 s", uid, hookAt)
			}
		}
	})
}

// docs/rollouts.md says to take such a sleep out once the pod drains.
func TestASleepThatWasTakenOutIsNotReserved(t *testing.T) {
	rig.Run(t, "drain: true", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{RequestsUntil: 8 * s})
		end := func(uid string, app mem.Container) {
			spec := meshed(app)
			spec.Name, spec.UID = "web-0", uid
			pod := r.Pod(spec)
			r.Sight(pod, pods.Object{}, 30)
			r.Must(r.Kubelet.Kill(r.Context(), pod))
		}
		end("before", mem.Container{PreStop: script("sleep 15; nginx -s quit", 15*s)})
		end("after", mem.Container{PreStop: script("nginx -s quit", 0)})
		if r.Now() < 10*s {
			r.Errorf("the pod was gone after %v, with requests arriving until 8 s", r.Now())
		}
	})
}
