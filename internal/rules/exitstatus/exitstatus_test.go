package exitstatus_test

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/journal"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

// evict stops a pod, and removes its first container a second in, as the kubelet does.
func evict(ctx context.Context, r *rig.Rig, slow mem.Container) (finalStatus <-chan error) {
	pod := r.Pod(mem.Pod{Name: "web", Grace: 3600, Containers: []mem.Container{{Name: "app", Code: 42}, slow}})
	done := make(chan error, 1)
	go func() { done <- r.Kubelet.Kill(ctx, pod) }()
	r.Until(time.Second)
	if r.Must(r.Kubelet.Remove(r.Context(), pod.IDs["app"])); r.Now() != time.Second {
		r.Error("the kubelet's one goroutine for removals was blocked")
	}
	return done
}

func removedBetween(r *rig.Rig, from, to time.Duration) {
	r.Helper()
	if r.Until(from); r.Calls("RemoveContainer") != 0 {
		r.Errorf("removed before %v", from)
	}
	if r.Until(to); r.Calls("RemoveContainer") != 1 {
		r.Errorf("%d removals by %v, want 1", r.Calls("RemoveContainer"), to)
	}
}

func TestTheRemovalFollowsTheFinalStatus(t *testing.T) {
	for name, slow := range map[string]mem.Container{
		"draining":   {Name: "slow", Drain: 20 * time.Second},
		"exec hook":  {Name: "slow", PreStop: mem.ExecHook(20 * time.Second)},
		"sleep hook": {Name: "slow", PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 20}}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				r.Must(<-evict(r.Context(), r, slow))
				removedBetween(r, 22*time.Second, 24*time.Second)
			})
		})
	}
}

func TestWithoutTheRuleTheStatusIsLost(t *testing.T) {
	rig.Run(t, "rules: {exit-status: observe, remove-once: off}", func(r *rig.Rig) {
		if <-evict(r.Context(), r, mem.Container{Name: "slow", Drain: 5 * time.Second}) == nil {
			r.Error("the final status was read")
		}
	})
}

func TestTheRemovalHappensWhateverComesNext(t *testing.T) {
	stuck := mem.Container{Name: "slow", Drain: mem.Ignores}
	t.Run("the kubelet goes away", func(t *testing.T) {
		rig.Run(t, "rules: {sandbox-guard: off}", func(r *rig.Rig) {
			ctx, cancel := context.WithCancel(r.Context())
			evict(ctx, r, stuck)
			cancel()
			removedBetween(r, 10*time.Second, 12*time.Second)
		})
	})
	t.Run("the pod never stops", func(t *testing.T) {
		rig.Run(t, "", func(r *rig.Rig) {
			evict(r.Context(), r, stuck)
			removedBetween(r, 10*time.Minute, 11*time.Minute)
		})
	})
}

func TestAnUpgradeKeepsTheExitCode(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		evict(r.Context(), r, mem.Container{Name: "slow", Drain: mem.Ignores})
		id := r.Records(journal.Answered)[0].ContainerID
		r.Stop()
		r.Start()
		r.Must(r.Kubelet.Remove(r.Context(), id)) // the kubelet tries again at each exit
		r.Until(time.Minute)
		if reply, err := r.Direct.ContainerStatus(r.Context(), &cri.ContainerStatusRequest{ContainerId: id}); reply.GetStatus().GetExitCode() != 42 {
			r.Errorf("the status is %v, %v", reply, err)
		}
	})
}

// Kubelet 1.36 restarts all of a pod's containers by stopping and removing each in turn.
func TestStopsAndRemovalsInTurnHoldNoRestartUp(t *testing.T) {
	sleeps := &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 20}}
	for hook, gone := range map[*corev1.LifecycleHandler]time.Duration{nil: time.Second, sleeps: 1500 * time.Millisecond} {
		rig.Run(t, "", func(r *rig.Rig) {
			pod := r.Pod(mem.Pod{Name: "web", Containers: []mem.Container{{Name: "app"}, {Name: "other", Drain: time.Second, PreStop: hook}}})
			for _, name := range []string{"app", "other"} {
				r.Must(r.StopContainer(r.Context(), pod.IDs[name], 2))
				r.Must(r.Kubelet.Remove(r.Context(), pod.IDs[name]))
			}
			if r.Until(gone + 10*time.Millisecond); r.Calls("RemoveContainer") != 2 {
				r.Errorf("%d removals by %v, want 2", r.Calls("RemoveContainer"), gone)
			}
		})
	}
}

func TestARemovalAfterALoneStopIsNotPutOff(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		id := r.Pod(mem.Pod{Name: "web", Containers: []mem.Container{{Name: "app"}, {Name: "other"}}}).IDs["app"]
		r.Must(r.StopContainer(r.Context(), id, 30))
		r.Must(r.Kubelet.Remove(r.Context(), id))
		if _, err := r.Direct.ContainerStatus(r.Context(), &cri.ContainerStatusRequest{ContainerId: id}); err == nil {
			r.Error("the container is still there")
		}
	})
}

func TestASilentHookPutsARemovalOffForNoLongerThanItTakes(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		sleeps := &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 5}}
		id := r.Pod(mem.Pod{Name: "web", Containers: []mem.Container{{Name: "app"}, {Name: "other", PreStop: sleeps}}}).IDs["app"]
		r.Must(r.StopContainer(r.Context(), id, 30))
		r.Must(r.Kubelet.Remove(r.Context(), id))
		removedBetween(r, 6*time.Second, 7*time.Second)
	})
}
