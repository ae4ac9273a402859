package terminate_test

import (
	"testing"
	"time"

	"github.com/crishim/crishim/internal/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

// The kubelet's calls wait on the socket, so they reach the new process before its watch has listed the pods.
func TestAPodDeletedDuringARestartDrains(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{RequestsUntil: 4 * s})
		pod := r.Pod(asking(mem.Container{}, "drain", "true"))
		r.Sight(pod, pods.Object{})
		r.Stop()
		r.Start()
		time.AfterFunc(50*ms, func() { r.Sight(pod, pods.Object{}, 30) })
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		r.Until(time.Minute)
		r.Expect(times{"app term": 6050 * ms})
	})
}
