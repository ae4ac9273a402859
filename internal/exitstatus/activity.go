package exitstatus

import (
	"context"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/wire"
)

// activity is the recent stopping of one pod. Only CRI shows an eviction.
type activity struct {
	inFlight int
	last     time.Time // when a call last ended
	stopped  bool      // the sandbox is
}

func (k *keeper) stopContainer(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	id, _ := wire.ID(request)
	pod, _ := k.Pods.PodOf(id)
	defer k.begin(pod.Sandbox)(false)
	return next(ctx, request)
}

func (k *keeper) exec(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	if wire.ExecTimeout(request) != 0 { // a probe, not a hook
		return next(ctx, request)
	}
	return k.stopContainer(ctx, request, next)
}

func (k *keeper) stopSandbox(ctx context.Context, request []byte, next proxy.Next) (reply proxy.Reply) {
	id, _ := wire.ID(request)
	pod, _ := k.Pods.Pod(id)
	end := k.begin(pod.Sandbox)
	defer func() { end(reply.Err == nil) }()
	return next(ctx, request)
}

func (k *keeper) begin(sandbox string) (end func(stopped bool)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	a := k.stopping[sandbox]
	if a == nil {
		a = &activity{}
		k.stopping[sandbox] = a
	}
	a.inFlight++
	return func(stopped bool) {
		k.mu.Lock()
		defer k.mu.Unlock()
		a.inFlight, a.last, a.stopped = a.inFlight-1, time.Now(), a.stopped || stopped
		time.AfterFunc(quiet, func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			if k.stopping[sandbox] == a && a.inFlight == 0 && time.Since(a.last) >= quiet {
				delete(k.stopping, sandbox)
			}
		})
	}
}

// premature reports whether a removal comes while its pod is still stopping.
func (k *keeper) premature(pod pods.Pod, id string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	a := k.stopping[pod.Sandbox]
	return k.pending[id] || (a != nil && !a.stopped && len(k.pending) < maxPending && (a.inFlight > 0 || inSilentHook(pod, 0)))
}

// over reports whether the kubelet has read the pod's final status, or has
// given up stopping it.
func (k *keeper) over(sandbox string, waited time.Duration) bool {
	pod, _ := k.Pods.Pod(sandbox)
	k.mu.Lock()
	defer k.mu.Unlock()
	if a := k.stopping[sandbox]; a != nil {
		return a.stopped && time.Since(a.last) >= settle
	}
	return !inSilentHook(pod, waited)
}

// inSilentHook reports whether a container may still be in a sleep or HTTP
// hook, during which the kubelet makes no call.
func inSilentHook(pod pods.Pod, after time.Duration) bool {
	return slices.ContainsFunc(pod.Containers, func(c pods.Container) bool {
		return c.Running() && c.PreStop != nil && c.PreStop.Exec == nil && after < grace.Duration(c.Grace)
	})
}
