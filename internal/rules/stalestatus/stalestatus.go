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
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/rules"
	"github.com/crishim/crishim/internal/wire"
)

const (
	name     = "stale-status"
	maxExits = pods.MaxContainers
	// maxTries bounds the calls for one reply, while containers keep exiting.
	maxTries = 5
	// staleFor is how long after a container's removal an older reply may still come.
	staleFor = 2 * time.Minute
)

// Rule is stale-status.
var Rule = rules.Rule{Name: name, New: func(env rules.Env) proxy.Methods {
	g := &guard{Env: env, seed: maphash.MakeSeed()}
	g.exited, _ = lru.New[uint64, struct{}](maxExits) // these fail only for a size below 1
	g.removed, _ = lru.New[uint64, time.Time](maxExits)
	methods := proxy.Methods{cri.RuntimeService_RemoveContainer_FullMethodName: g.remove}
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
	rules.Env
	// exited has the hashes of IDs, so that a list is checked without an
	// allocation. A collision costs one more call to the runtime.
	seed   maphash.Seed
	exited *lru.Cache[uint64, struct{}]
	// removed has when each container was removed, the earliest first.
	removed *lru.Cache[uint64, time.Time]
}

func (g *guard) intercept(method string, layout wire.Layout) proxy.Interceptor {
	return func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
		g.forgetRemoved()
		var doubted []string
		for try := 1; ; try++ {
			reply := next(ctx, request)
			if g.Config().ModeOf(name) == config.Off {
				return reply
			}
			if doubted = g.doubt(method, g.revived(layout, reply), doubted); doubted == nil || try == maxTries {
				return reply
			}
		}
	}
}

func (g *guard) remove(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	reply := next(ctx, request)
	if id, ok := wire.ID(request); ok && reply.Err == nil {
		g.removed.Add(maphash.String(g.seed, id), time.Now())
	}
	return reply
}

// forgetRemoved keeps memory from growing with the pods that have been.
func (g *guard) forgetRemoved() {
	for key, at, found := g.removed.GetOldest(); found && time.Since(at) >= staleFor; key, at, found = g.removed.GetOldest() {
		g.removed.Remove(key)
		g.exited.Remove(key)
	}
}

// doubt returns the revived containers that are worth asking again for. One
// that was doubted before this reply was asked for is no overtaking: the
// runtime means it, and is believed, or every later list would be fetched twice.
func (g *guard) doubt(method string, revived, doubted []string) (again []string) {
	for _, id := range revived {
		pod, _ := g.Pods.PodOf(id)
		record := journal.Record{
			Event: journal.Originated, Rule: name, Method: method, ContainerID: id,
			Reason: "asked again, because the reply had an exited container running",
		}
		if slices.Contains(doubted, id) {
			record.Event, record.Reason = journal.Warning, "the runtime insists that an exited container is running"
			g.Record(pod.Stamp(record))
		} else if g.Act(pod, record) {
			again = append(again, id)
			continue
		}
		g.exited.Remove(maphash.String(g.seed, id))
	}
	return again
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
