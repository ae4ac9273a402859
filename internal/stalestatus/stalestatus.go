// Package stalestatus keeps the kubelet from seeing an ended container run
// again, as it does when an older reply overtakes a newer one.
//
// EXITED to RUNNING is the only change that is never right: after a runtime
// restart, a container may go from EXITED to UNKNOWN, or UNKNOWN to RUNNING.
package stalestatus

import (
	"context"
	"hash/maphash"
	"path"

	lru "github.com/hashicorp/golang-lru/v2"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/rule"
	"github.com/crishim/crishim/internal/wire"
)

const (
	name     = "stale-status"
	maxExits = pods.MaxContainers
)

// Rule is stale-status.
var Rule = rule.Rule{Name: name, New: func(env rule.Env) proxy.Methods {
	exited, _ := lru.New[uint64, struct{}](maxExits) // fails only for a size below 1
	g := &guard{Env: env, seed: maphash.MakeSeed(), exited: exited}
	methods := proxy.Methods{}
	for method, layout := range map[string]wire.Layout{
		cri.RuntimeService_ListContainers_FullMethodName:   wire.InList,
		cri.RuntimeService_ContainerStatus_FullMethodName:  wire.InStatus,
		cri.RuntimeService_PodSandboxStatus_FullMethodName: wire.InSandboxStatus,
	} {
		methods[method] = g.intercept(path.Base(method), layout)
	}
	return methods
}}

type guard struct {
	rule.Env
	// exited has the hashes of IDs, so that a list is checked without an
	// allocation. A collision costs one more call to the runtime.
	seed   maphash.Seed
	exited *lru.Cache[uint64, struct{}]
}

func (g *guard) intercept(method string, layout wire.Layout) proxy.Interceptor {
	return func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
		reply := next(ctx, request)
		if g.Config().ModeOf(name) == config.Off {
			return reply
		}
		again := false
		for _, id := range g.revived(layout, reply) {
			pod, _ := g.Pods.PodOf(id)
			record := journal.Record{
				Event: journal.Originated, Rule: name, Method: method, ContainerID: id,
				Reason: "asked again, because the reply had an exited container running",
			}
			if g.Act(pod, record) {
				again = true
			} else {
				g.forget(id)
			}
		}
		if !again {
			return reply
		}
		reply = next(ctx, request)
		for _, id := range g.revived(layout, reply) {
			g.forget(id) // or every later list would be fetched twice
			pod, _ := g.Pods.PodOf(id)
			g.Record(pod.Stamp(journal.Record{
				Event: journal.Warning, Rule: name, Method: method, ContainerID: id,
				Reason: "the runtime insists that an exited container is running",
			}))
		}
		return reply
	}
}

// revived notes the exits in a reply, and returns the IDs that it has running
// although they were seen to exit.
func (g *guard) revived(layout wire.Layout, reply proxy.Reply) (ids []string) {
	layout.States(reply.Body, func(id []byte, state cri.ContainerState) {
		key := maphash.Bytes(g.seed, id)
		switch seen := g.exited.Contains(key); {
		case !seen && state == cri.ContainerState_CONTAINER_EXITED:
			g.exited.Add(key, struct{}{})
		case seen && state == cri.ContainerState_CONTAINER_RUNNING:
			ids = append(ids, string(id))
		}
	})
	return ids
}

func (g *guard) forget(id string) { g.exited.Remove(maphash.String(g.seed, id)) }
