package exitstatus_test

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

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
		rig.Run(t, "", func(r *rig.Rig) {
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
	t.Run("crishim exits", func(t *testing.T) {
		rig.Run(t, "", func(r *rig.Rig) {
			evict(r.Context(), r, stuck)
			if r.Stop(); r.Calls("RemoveContainer") != 1 {
				r.Error("the removal was lost")
			}
		})
	})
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

func TestASilentHookPutsARemovalOffForNoMoreThanTheGrace(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		sleeps := &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 5}}
		id := r.Pod(mem.Pod{Name: "web", Containers: []mem.Container{{Name: "app"}, {Name: "other", PreStop: sleeps}}}).IDs["app"]
		r.Must(r.StopContainer(r.Context(), id, 30))
		r.Must(r.Kubelet.Remove(r.Context(), id))
		removedBetween(r, 29*time.Second, 31*time.Second)
	})
}
