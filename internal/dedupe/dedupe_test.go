package dedupe_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/proxy"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

func stopped(r *rig.Rig, c mem.Container) (*mem.Pod, string) {
	pod := r.Pod(mem.Pod{Name: "web", Containers: []mem.Container{c}})
	r.Must(r.Kubelet.Kill(r.Context(), pod))
	return pod, pod.IDs[c.Name]
}

func remove(ctx context.Context, r *rig.Rig, id string) error {
	_, err := r.Kubelet.RemoveContainer(ctx, &cri.RemoveContainerRequest{ContainerId: id})
	return err
}

func statusCode(r *rig.Rig, id string) codes.Code {
	_, err := r.Kubelet.ContainerStatus(r.Context(), &cri.ContainerStatusRequest{ContainerId: id})
	return status.Code(err)
}

func expectRemovals(r *rig.Rig, want int) {
	r.Helper()
	if got := r.Calls("RemoveContainer"); got != want {
		r.Errorf("%d removals reached the runtime, want %d", got, want)
	}
}

func TestConcurrentRemovalsShareOneCall(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.Runtime.RemovalTakes = time.Second
		_, id := stopped(r, mem.Container{Name: "app"})
		var callers sync.WaitGroup
		for i := range 1000 {
			callers.Go(func() {
				if err := remove(r.Context(), r, id[:64-i%2*50]); err != nil {
					r.Error(err)
				}
			})
		}
		callers.Wait()
		expectRemovals(r, 1)
		if answered := len(r.Records(journal.Answered)); answered != 999 {
			r.Errorf("%d answers are on record, want 999", answered)
		}
	})
}

func TestACallerThatGivesUpFailsNoOther(t *testing.T) {
	for name, giveUp := range map[string]func(context.Context) (context.Context, context.CancelFunc){
		"cancelled": func(ctx context.Context) (context.Context, context.CancelFunc) {
			ctx, cancel := context.WithCancel(ctx)
			time.AfterFunc(time.Second, cancel)
			return ctx, cancel
		},
		"timed out": func(ctx context.Context) (context.Context, context.CancelFunc) {
			return context.WithTimeout(ctx, time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				r.Runtime.RemovalTakes = 3 * time.Second
				_, id := stopped(r, mem.Container{Name: "app"})
				ctx, cancel := giveUp(r.Context())
				defer cancel()
				go remove(ctx, r, id) //nolint:errcheck // it gives up
				r.Until(time.Millisecond)
				r.Must(remove(r.Context(), r, id))
				expectRemovals(r, 1)
			})
		})
	}
}

func TestARunningContainersRemovalKeepsItsDeadline(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := r.Pod(mem.Pod{Name: "web", Containers: []mem.Container{{Name: "app"}}})
		r.Tamper("RemoveContainer", func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
			if deadline, _ := ctx.Deadline(); time.Until(deadline) != 7*time.Second {
				r.Errorf("the runtime got %v, want 7s", time.Until(deadline))
			}
			return next(ctx, request)
		})
		ctx, cancel := context.WithTimeout(r.Context(), 7*time.Second)
		defer cancel()
		r.Must(remove(ctx, r, pod.IDs["app"]))
		expectRemovals(r, 1)
	})
}

func TestAFailureIsNotRemembered(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		_, id := stopped(r, mem.Container{Name: "app"})
		r.Tamper("RemoveContainer", rig.Unavailable)
		if err := remove(r.Context(), r, id); status.Convert(err).Message() != "connection refused" {
			r.Errorf("got %v, want the runtime's error", err)
		}
		r.Tamper("RemoveContainer", nil)
		r.Must(remove(r.Context(), r, id))
		expectRemovals(r, 2)
	})
}

func TestTheKubeletsRepeatsAreAnsweredForAWhile(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		_, id := stopped(r, mem.Container{Name: "app", Code: 42})
		request := &cri.ContainerStatusRequest{ContainerId: id}
		last, err := r.Direct.ContainerStatus(r.Context(), request)
		r.Must(err)
		for range 5 {
			r.Must(r.Kubelet.Remove(r.Context(), id))
		}
		expectRemovals(r, 1)
		if replayed, _ := r.Kubelet.ContainerStatus(r.Context(), request); !proto.Equal(replayed, last) {
			r.Errorf("replayed %v, want %v", replayed, last)
		}
		if _, err := r.Kubelet.ContainerStatus(r.Context(), &cri.ContainerStatusRequest{ContainerId: id, Verbose: true}); status.Code(err) != codes.NotFound {
			r.Errorf("a verbose status got %v, want NotFound", err)
		}

		r.Until(31 * time.Second)
		if code := statusCode(r, id); code != codes.NotFound {
			r.Errorf("after 31 s the status is %v, want NotFound", code)
		}
		r.Until(3 * time.Minute)
		r.Must(remove(r.Context(), r, id))
		expectRemovals(r, 2)
	})
}

func TestContainersThatGoWithTheirSandboxAreAnswered(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod, id := stopped(r, mem.Container{Name: "app"})
		_, err := r.Kubelet.RemovePodSandbox(r.Context(), &cri.RemovePodSandboxRequest{PodSandboxId: pod.Sandbox})
		r.Must(err)
		r.Must(r.Kubelet.Remove(r.Context(), id))
		expectRemovals(r, 0)
	})
}

// The kubelet deletes every file that matches a status's LogPath + "*".
func TestADangerousStatusIsNeverReplayed(t *testing.T) {
	for name, prepare := range map[string]func(*rig.Rig) string{
		"no log path": func(r *rig.Rig) string {
			_, id := stopped(r, mem.Container{Name: "app", Edit: func(c *cri.ContainerConfig) { c.LogPath = "" }})
			r.Must(r.Kubelet.Remove(r.Context(), id))
			return id
		},
		"not the kubelet's": func(r *rig.Rig) string {
			_, id := stopped(r, mem.Container{Name: "app", Edit: func(c *cri.ContainerConfig) { c.Labels = nil }})
			r.Must(r.Kubelet.Remove(r.Context(), id))
			return id
		},
		"last seen running": func(r *rig.Rig) string {
			id := r.Pod(mem.Pod{Name: "web", Containers: []mem.Container{{Name: "app"}}}).IDs["app"]
			r.Must(r.Kubelet.Remove(r.Context(), id))
			return id
		},
		"static pod recreated after the removal": func(r *rig.Rig) string {
			pod, id := stopped(r, mem.Container{Name: "app"})
			r.Must(r.Kubelet.Remove(r.Context(), id))
			r.Pod(*pod)
			return id
		},
		"static pod recreated before the removal": func(r *rig.Rig) string {
			pod, id := stopped(r, mem.Container{Name: "app"})
			r.Pod(*pod)
			r.Must(r.Kubelet.Remove(r.Context(), id))
			return id
		},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				if code := statusCode(r, prepare(r)); code != codes.NotFound {
					r.Errorf("the status is %v, want NotFound", code)
				}
			})
		})
	}
}

func TestObserveOnlyRecords(t *testing.T) {
	rig.Run(t, "rules: {remove-once: observe}", func(r *rig.Rig) {
		pod, _ := stopped(r, mem.Container{Name: "app"})
		failures, records := r.Kubelet.Clean(r.Context(), pod), r.Records(journal.Answered)
		if failures != 1 || len(records) != 1 || !records[0].Observed {
			r.Errorf("%d failures and %+v, want one of each, observed", failures, records)
		}
	})
}
