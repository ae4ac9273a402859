// Package exitstatus keeps the exit codes of an evicted pod.
//
// The kubelet removes such a pod's containers as they exit, before it reads
// the pod's final status, and then reports them as 137, ContainerStatusUnknown.
// This rule answers the removal at once, since the kubelet has one goroutine
// for all removals, and carries it out after that read. If crishim exits
// meanwhile, the kubelet's garbage collector removes what is still listed.
package exitstatus

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/rules"
	"github.com/crishim/crishim/internal/wire"
)

const (
	name = "exit-status"
	// settle is the time from the sandbox's stop to the removal. The kubelet
	// reads the status within milliseconds, in calls that look like any other.
	settle = 3 * time.Second
	// gap is how long a pod may show no sign of ending between two of the kubelet's calls.
	gap = 500 * time.Millisecond
	// maxDelay is how long a removal may be put off in all.
	maxDelay = 10 * time.Minute

	maxPending    = 1024
	removeTimeout = 2 * time.Minute
)

// Rule is exit-status.
var Rule = rules.Rule{Name: name, New: func(env rules.Env) proxy.Methods {
	k := &keeper{Env: env, pending: map[string]bool{}}
	return proxy.Methods{cri.RuntimeService_RemoveContainer_FullMethodName: k.remove}
}}

type keeper struct {
	rules.Env

	mu      sync.Mutex
	pending map[string]bool // by container
}

func (k *keeper) remove(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	id, _ := wire.ID(request)
	pod, _ := k.Pods.PodOf(id)
	c, _ := pod.Container(id)
	replaced := slices.ContainsFunc(pod.Containers, func(o pods.Container) bool { return o.Name == c.Name && o.Attempt > c.Attempt })
	if !c.FromKubelet || c.State != cri.ContainerState_CONTAINER_EXITED || replaced || !k.premature(pod, id) ||
		!k.Act(pod, journal.Record{
			Event: journal.Answered, Rule: name, Method: "RemoveContainer", ContainerID: id, Code: journal.RemovalPutOff,
			Reason: "put off until the pod has stopped, to keep the exit code",
		}) {
		return next(ctx, request)
	}
	if k.setPending(id, true) {
		k.Go(func(exiting context.Context) {
			defer k.setPending(id, false)
			began := time.Now()
			if k.awaitEnd(exiting, pod.Sandbox); exiting.Err() != nil {
				return // removing it now would give up the exit code
			}
			k.removeNow(context.WithoutCancel(ctx), pod, id, time.Since(began), func(ctx context.Context) proxy.Reply { return next(ctx, request) })
		})
	}
	return proxy.Answer(nil)
}

// premature reports whether a removal comes while its pod may be ending.
func (k *keeper) premature(pod pods.Pod, id string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.pending[id] || (pod.Sign != pods.NoSign && !pod.Stopped && len(k.pending) < maxPending)
}

// awaitEnd waits until the kubelet has read the pod's final status, or the pod
// has turned out not to be ending.
func (k *keeper) awaitEnd(exiting context.Context, sandbox string) {
	ctx, cancel := context.WithTimeout(exiting, maxDelay)
	defer cancel()
	await := func(limit time.Duration, done func(pods.Pod) bool) bool {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		return k.Pods.AwaitPod(ctx, sandbox, done)
	}
	for await(maxDelay, func(pod pods.Pod) bool { return pod.Sign == pods.NoSign }) &&
		await(gap, func(pod pods.Pod) bool { return pod.Sign != pods.NoSign || pod.Stopped }) {
		if pod, _ := k.Pods.Pod(sandbox); pod.Stopped {
			await(settle, func(pod pods.Pod) bool { return pod.Sandbox == "" })
			return
		}
	}
}

func (k *keeper) removeNow(ctx context.Context, pod pods.Pod, id string, delay time.Duration, remove func(context.Context) proxy.Reply) {
	if _, listed := k.Pods.PodOf(id); !listed { // it went with its sandbox
		return
	}
	ctx, cancel := context.WithTimeout(ctx, removeTimeout)
	defer cancel()
	record := pod.Stamp(journal.Record{
		Event: journal.Originated, Rule: name, Method: "RemoveContainer", ContainerID: id,
		HeldSeconds: journal.Seconds(delay), Code: journal.RemovalPutOff, Reason: "the removal that was put off",
	})
	k.Record(record)
	if err := remove(ctx).Err; err != nil {
		record.Event, record.Code = journal.Warning, ""
		record.Reason += " failed with " + status.Code(err).String() + "; the kubelet's garbage collector will retry it"
		k.Record(record)
	}
}

// setPending reports whether it changed anything.
func (k *keeper) setPending(id string, pending bool) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	was := k.pending[id]
	if delete(k.pending, id); pending {
		k.pending[id] = true
	}
	return was != pending
}
