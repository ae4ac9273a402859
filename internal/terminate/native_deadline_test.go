package terminate_test

import (
	"context"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/pods"
	"github.com/crishim/crishim/internal/proxy"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

// The kubelet begins 2 s after the delete, which is punctual, and the runtime's reply trails the app's exit.
func TestANativeSidecarKeepsAPunctualKubeletsDeadline(t *testing.T) {
	for _, mode := range []string{"observe", "enforce"} {
		t.Run(mode, func(t *testing.T) {
			rig.Run(t, "mode: "+mode, func(r *rig.Rig) {
				r.WithKernel(&rig.Kernel{})
				pod := r.Pod(mem.Pod{Name: "web", Containers: containers{{Name: "app", Drain: 20 * s}, {Name: "ship", Drain: 9 * s}}})
				r.Tamper("StopContainer", func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
					defer time.Sleep(500 * ms)
					return next(ctx, request)
				})
				r.Sight(pod, pods.Object{Native: []string{"ship"}}, 30)
				r.Until(2 * s)
				r.Must(r.StopContainer(r.Context(), pod.IDs["app"], 30))
				r.Must(r.StopContainer(r.Context(), pod.IDs["ship"], 30-20))
				r.Until(time.Minute)
				r.Expect(times{"ship drained": 31500 * ms, "ship died": 31500 * ms})
			})
		})
	}
}
