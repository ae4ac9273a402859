package stalestatus_test

import (
	"context"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/proxy"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

var readers = map[string]func(r *rig.Rig, id string) cri.ContainerState{
	"ListContainers": func(r *rig.Rig, _ string) cri.ContainerState {
		reply, _ := r.Kubelet.ListContainers(r.Context(), &cri.ListContainersRequest{})
		return reply.GetContainers()[0].GetState()
	},
	"ContainerStatus": func(r *rig.Rig, id string) cri.ContainerState {
		reply, _ := r.Kubelet.ContainerStatus(r.Context(), &cri.ContainerStatusRequest{ContainerId: id})
		return reply.GetStatus().GetState()
	},
}

// overtaken reads a state in a reply that a later one, of the exit, overtakes.
func overtaken(r *rig.Rig, slow, fast string) cri.ContainerState {
	id := r.Pod(mem.Pod{Name: "web", Containers: []mem.Container{{Name: "app"}}}).IDs["app"]
	r.Tamper(slow, func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
		r.Tamper(slow, nil)
		defer time.Sleep(2 * time.Second)
		return next(ctx, request)
	})
	time.AfterFunc(time.Second, func() {
		r.Runtime.Exit(id, 0)
		readers[fast](r, id)
	})
	return readers[slow](r, id)
}

func TestAnOvertakenReplyIsFetchedAgain(t *testing.T) {
	for slow := range readers {
		for fast := range readers {
			for mode, want := range map[string]cri.ContainerState{
				"enforce": cri.ContainerState_CONTAINER_EXITED, "observe": cri.ContainerState_CONTAINER_RUNNING,
			} {
				rig.Run(t, "rules: {stale-status: "+mode+"}", func(r *rig.Rig) {
					got, records := overtaken(r, slow, fast), r.Records(journal.Originated)
					if got != want || len(records) != 1 || records[0].Pod != "web" {
						r.Errorf("%s: %s overtaken by %s says %v, want %v; records: %+v", mode, slow, fast, got, want, records)
					}
				})
			}
		}
	}
}

func TestARuntimeThatInsistsIsBelievedAndAskedTwiceOnlyOnce(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		id := r.Pod(mem.Pod{Name: "web", Containers: []mem.Container{{Name: "app"}}}).IDs["app"]
		running := r.Call(r.Context(), cri.RuntimeService_ListContainers_FullMethodName, nil)
		r.Runtime.Exit(id, 0)
		readers["ContainerStatus"](r, id)
		r.Tamper("ListContainers", func(context.Context, []byte, proxy.Next) proxy.Reply { return running })

		before := r.Calls("ListContainers")
		for range 3 {
			if state := readers["ListContainers"](r, id); state != cri.ContainerState_CONTAINER_RUNNING {
				r.Errorf("got %v, which the runtime never said", state)
			}
		}
		if calls, warnings := r.Calls("ListContainers")-before, len(r.Records(journal.Warning)); calls != 4 || warnings != 1 {
			r.Errorf("%d calls and %d warnings, want 4 and 1", calls, warnings)
		}
	})
}

func TestTheFreshReplyIsCheckedToo(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := r.Pod(mem.Pod{Name: "web", Containers: []mem.Container{{Name: "a"}, {Name: "b"}}})
		exiting := []string{pod.IDs["a"], pod.IDs["b"]}
		r.Tamper("ListContainers", func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
			reply := next(ctx, request)
			if len(exiting) > 0 {
				r.Runtime.Exit(exiting[0], 0)
				readers["ContainerStatus"](r, exiting[0])
				exiting = exiting[1:]
			}
			return reply
		})
		list, err := r.Kubelet.ListContainers(r.Context(), &cri.ListContainersRequest{})
		r.Must(err)
		for _, c := range list.GetContainers() {
			if c.GetState() != cri.ContainerState_CONTAINER_EXITED {
				r.Errorf("%s is %v", c.GetMetadata().GetName(), c.GetState())
			}
		}
	})
}

func TestARemovedContainerIsForgottenOnceNoOlderReplyCanCome(t *testing.T) {
	for wait, want := range map[time.Duration]int{119 * time.Second: 1, 121 * time.Second: 0} {
		rig.Run(t, "", func(r *rig.Rig) {
			id := r.Pod(mem.Pod{Name: "web", Containers: []mem.Container{{Name: "app"}}}).IDs["app"]
			running := r.Call(r.Context(), cri.RuntimeService_ListContainers_FullMethodName, nil)
			r.Runtime.Exit(id, 0)
			readers["ContainerStatus"](r, id)
			_, err := r.Kubelet.RemoveContainer(r.Context(), &cri.RemoveContainerRequest{ContainerId: id})
			r.Must(err)
			time.Sleep(wait)
			r.Tamper("ListContainers", func(context.Context, []byte, proxy.Next) proxy.Reply { return running })
			readers["ListContainers"](r, id)
			if doubted := len(r.Records(journal.Originated)); doubted != want {
				r.Errorf("after %v, the reply was doubted %d times", wait, doubted)
			}
		})
	}
}
