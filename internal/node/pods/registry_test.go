package pods_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

var web = mem.Pod{Name: "web", Containers: []mem.Container{{Name: "app"}}}

func TestWhatBypassedCrishimIsLearnedAndForgotten(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod, err := r.Direct.Run(r.Context(), web)
		r.Must(err)
		registry := r.Daemon().Pods()
		if found, id, _ := registry.FindContainer(r.Context(), pod.IDs["app"][:8], true); id != pod.IDs["app"] || found.Name != "web" {
			r.Errorf("a prefix gave %s of %+v", id, found)
		}
		_, err = r.Direct.RemovePodSandbox(r.Context(), &cri.RemovePodSandboxRequest{PodSandboxId: pod.Sandbox})
		r.Must(err)
		r.Until(61 * time.Second)
		if sandboxes, containers := registry.Size(); sandboxes+containers > 0 {
			r.Errorf("%d sandboxes and %d containers are left", sandboxes, containers)
		}
	})
}

func TestASlowListNeitherDropsANewPodNorRevivesAnExit(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		old, registry := r.Pod(web), r.Daemon().Pods()
		r.Tamper("ListContainers", func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
			defer time.Sleep(8 * time.Second)
			return next(ctx, request)
		})
		go func() { _ = registry.Refresh(r.Context(), "") }()
		r.Until(time.Second)
		r.Must(r.Kubelet.Kill(r.Context(), old))
		fresh := r.Pod(mem.Pod{Name: "fresh", Containers: web.Containers})
		r.Until(5 * time.Second)
		was, _ := registry.Pod(old.Sandbox)
		if is, _ := registry.Pod(fresh.Sandbox); was.Running() || !is.Running() {
			r.Errorf("old: %+v, fresh: %+v", was, is)
		}
	})
}

func TestPodsThatAreGoneMakeRoomForNewOnes(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		for i := range 2 * pods.MaxPods {
			r.Daemon().Pods().Sight(pods.Sighting{UID: fmt.Sprint(i), Gone: true})
		}
		pod := r.Pod(web)
		r.Sight(pod, pods.Object{})
		if got, _ := r.Daemon().Pods().Pod(pod.Sandbox); got.API.Regular == nil {
			r.Error("the new pod's spec was not kept")
		}
	})
}

func TestANamesakesDeletionIsNotThisPods(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		mirror := *r.Pod(web)
		mirror.UID = "mirror"
		r.Sight(&mirror, pods.Object{}, 0)
		r.Until(time.Minute)
		r.Expect(rig.Times{"app term": rig.Never, "app died": rig.Never})
	})
}
