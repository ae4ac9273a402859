// Package admission keeps a new pod from starting beside one that the kubelet
// no longer counts: a force-deleted pod, which still holds its memory, ports
// and volumes, or an earlier pod of the same name.
//
// The kubelet admits a pod before any CRI call, so this can only delay it.
package admission

import (
	"context"
	"fmt"
	"slices"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/rules"
)

const (
	name    = "admission"
	maxWait = 30 * time.Second
)

// Rule is admission.
var Rule = rules.Rule{Name: name, New: func(env rules.Env) proxy.Methods {
	return proxy.Methods{cri.RuntimeService_RunPodSandbox_FullMethodName: gate{env}.run}
}}

type gate struct{ rules.Env }

func (g gate) run(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	pod, ok := g.Pods.ToRun(request)
	blockers := g.predecessors(pod)
	if !ok || len(blockers) == 0 {
		return next(ctx, request)
	}
	first := blockers[0]
	record := journal.Record{
		Event: journal.Held, Rule: name, Method: "RunPodSandbox", Code: journal.AwaitedPod,
		Reason: fmt.Sprintf("waited for %s/%s (UID %s) to stop", first.Namespace, first.Name, first.UID),
	}
	if g.Mode(name, pod) == config.Enforce {
		began := time.Now()
		if !g.await(ctx, pod) {
			record.Code, record.Reason = journal.GaveUpOnPod, record.Reason+", and gave up"
		}
		record.HeldSeconds = journal.Seconds(time.Since(began))
	}
	g.Act(pod, record)
	if ctx.Err() != nil {
		return proxy.Abandoned(ctx)
	}
	return next(ctx, request)
}

// await reports whether the predecessors stopped in time. It leaves the runtime
// half of the call's time, because a cancelled RunPodSandbox can leave its name reserved.
func (g gate) await(ctx context.Context, pod pods.Pod) bool {
	wait := maxWait
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	for blockers := g.predecessors(pod); len(blockers) > 0; blockers = g.predecessors(pod) {
		if g.awaitStop(ctx, pod, blockers[0]); ctx.Err() != nil {
			return false
		}
	}
	return true
}

// awaitStop waits until one predecessor no longer counts.
func (g gate) awaitStop(ctx context.Context, pod, blocker pods.Pod) {
	defer g.Pods.Poll(blocker.Sandbox)()
	if blocker.Namespace != pod.Namespace || blocker.Name != pod.Name {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, blocker.API.Deletion.Forced.Add(maxWait))
		defer cancel()
	}
	g.Pods.Await(ctx, blocker.Sandbox, func() bool {
		return !slices.ContainsFunc(g.predecessors(pod), func(p pods.Pod) bool { return p.Sandbox == blocker.Sandbox })
	})
}

// predecessors returns the pods that must stop before pod may start. One that
// cannot be killed must not slow every start on the node, so a force delete
// holds other names only for maxWait, and not at all if it asked to be left alone.
func (g gate) predecessors(pod pods.Pod) []pods.Pod {
	forced := slices.DeleteFunc(g.Pods.Forced(), func(p pods.Pod) bool {
		return time.Since(p.API.Deletion.Forced) >= maxWait || rules.AskedMode(p) != config.Enforce
	})
	return slices.DeleteFunc(append(g.Pods.Named(pod.Namespace, pod.Name), forced...), func(p pods.Pod) bool {
		return p.UID == pod.UID || !p.Running()
	})
}
