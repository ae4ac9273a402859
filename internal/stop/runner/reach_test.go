package runner_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/kernel"
	"github.com/crishim/crishim/internal/node/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

// launched is a pod whose PID 1 is a launcher. It returns the count of the signals that its worker gets.
func launched(r *rig.Rig, launcher mem.Container, workerTakes time.Duration) (*mem.Pod, *atomic.Int32) {
	var signals atomic.Int32
	r.WithKernel(&rig.Kernel{WorkerTakes: workerTakes, Delivered: func(string) { signals.Add(1) }})
	launcher.Name = "app"
	return r.Pod(annotated(mem.Pod{Name: "web", Containers: containers{launcher}}, "deliver-sigterm", "true")), &signals
}

func TestALauncherGetsItsSignalAfterItsWorker(t *testing.T) {
	for name, test := range map[string]struct {
		launcher    mem.Container
		workerTakes time.Duration
		want        times
	}{
		"and exits":                    {mem.Container{}, 4 * s, times{"app term": 4 * s, "app died": 4 * s}},
		"or is killed on time":         {mem.Container{Drain: mem.Ignores}, 4500 * ms, times{"app term": 4500 * ms, "app died": 30 * s}},
		"unless the worker never ends": {mem.Container{}, time.Hour, times{"app term": rig.Never, "app died": 30 * s}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				pod, signals := launched(r, test.launcher, test.workerTakes)
				r.Must(r.Kubelet.Kill(r.Context(), pod))
				if r.Expect(test.want); signals.Load() != 1 {
					r.Errorf("the worker got %d signals", signals.Load())
				}
			})
		})
	}
}

func TestTheWaitForAWorkerSurvives(t *testing.T) {
	for name, test := range map[string]struct {
		trouble func(*rig.Rig, *mem.Pod, context.CancelFunc)
		want    times
	}{
		"a restart of crishim": {func(r *rig.Rig, _ *mem.Pod, _ context.CancelFunc) { r.Stop(); r.Start() }, times{"app term": 10 * s}},
		"a restart of the kubelet": {func(r *rig.Rig, pod *mem.Pod, leave context.CancelFunc) {
			leave()
			r.Until(3 * s)
			stop(r.Context(), r, pod.IDs["app"], 30)
		}, times{"app term": 10 * s}},
		"but not a shorter grace": {func(r *rig.Rig, pod *mem.Pod, _ context.CancelFunc) { r.Sight(pod, pods.Object{}, 5) }, times{"app term": rig.Never, "app died": 5 * s}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				pod, signals := launched(r, mem.Container{}, 10*s)
				r.Sight(pod, pods.Object{}, 30)
				ctx, leave := context.WithCancel(r.Context())
				defer leave()
				stop(ctx, r, pod.IDs["app"], 30)
				r.Until(2 * s)
				test.trouble(r, pod, leave)
				r.Until(time.Minute)
				if r.Expect(test.want); signals.Load() != 1 {
					r.Errorf("the worker got %d signals", signals.Load())
				}
			})
		})
	}
}

// crishim makes this stop itself, as soon as it sees the delete.
func TestADeafPID1IsFoundAtAForceDelete(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{Delivered: func(id string) { r.Runtime.Exit(id, 0) }, Hearing: func(string) kernel.Hearing {
			time.Sleep(ms)
			return kernel.Hearing{Deaf: true}
		}})
		pod := r.Pod(annotated(stubborn(), "deliver-sigterm", "true"))
		r.Sight(pod, pods.Object{}, 0)
		r.Until(5 * s)
		r.Expect(times{"app died": 0})
	})
}

func TestATrapIsOnRecordOnlyIfItGoesOnWaiting(t *testing.T) {
	for waits, want := range map[time.Duration]int{300 * ms: 0, 5 * s: 1} {
		rig.Run(t, "", func(r *rig.Rig) {
			r.WithKernel(&rig.Kernel{Hearing: func(string) kernel.Hearing {
				hearing := kernel.Hearing{Handles: true, Obstacle: kernel.BehindTrap, Worker: "sleep", WorkerPID: 7}
				if r.Now() > waits { // the trap runs, and has a sleep of its own
					hearing.WorkerPID++
				}
				return hearing
			}})
			r.Must(r.Kubelet.Kill(r.Context(), r.Pod(stubborn())))
			if got := r.Records(journal.Unreached); len(got) != want {
				r.Errorf("after %v: %+v", waits, got)
			}
		})
	}
}
