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

// The hook tells the app to quit and exits with 0. The kernel tells of the app's exit before the runtime's reply comes.
func TestAHookThatEndsItsContainerIsSharedAsItEnded(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{})
		hook := script("nginx -s quit", s)
		pod := r.Pod(mem.Pod{Containers: containers{{Name: "app", PreStop: hook}}})
		r.Tamper("ExecSync", func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
			reply := next(ctx, request)
			r.Runtime.Exit(pod.IDs["app"], 0)
			select {
			case <-time.After(50 * ms):
				return reply
			case <-ctx.Done():
				return proxy.Abandoned(ctx)
			}
		})
		r.Sight(pod, pods.Object{}, 30)
		r.Until(time.Minute)
		r.Expect(times{"app hook-end": 4 * s})
		r.Must(execIn(r.Context(), r, pod.IDs["app"], hook.Exec.Command...))
	})
}
