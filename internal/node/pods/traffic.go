package pods

import (
	"context"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/wire"
)

// Layer returns the interceptors through which the registry learns. They
// change nothing. Lists are not among them: the kubelet follows each change
// in a list with a ContainerStatus.
func (r *Registry) Layer() proxy.Layer {
	return proxy.Layer{Breaker: r.breaker, Methods: proxy.Methods{
		cri.RuntimeService_RunPodSandbox_FullMethodName:    tap(r.sandboxRan),
		cri.RuntimeService_StopPodSandbox_FullMethodName:   tap(r.sandboxStopped),
		cri.RuntimeService_RemovePodSandbox_FullMethodName: tap(r.sandboxRemoved),
		cri.RuntimeService_CreateContainer_FullMethodName:  tap(r.containerCreated),
		cri.RuntimeService_StartContainer_FullMethodName:   tap(r.containerStarted),
		cri.RuntimeService_RemoveContainer_FullMethodName:  tap(r.containerRemoved),
		cri.RuntimeService_ContainerStatus_FullMethodName:  tap(r.statusRead),
	}}
}

func tap(learn func(request, reply []byte)) proxy.Interceptor {
	return func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
		reply := next(ctx, request)
		if reply.Err == nil {
			learn(request, reply.Bytes())
		}
		return reply
	}
}

// ToRun returns the pod that a RunPodSandbox request is for.
func (r *Registry) ToRun(request []byte) (Pod, bool) { return r.describe(wire.SandboxToRun(request)) }

// Of returns the pod that a PullImage or CreateContainer request is for,
// without its sandbox and containers.
func (r *Registry) Of(request []byte) (Pod, bool) { return r.describe(wire.SandboxOf(request)) }

func (r *Registry) describe(config wire.Sandbox, ok bool) (Pod, bool) {
	pod := newPod(config)
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.withObject(pod), ok
}

// write runs change under the lock, and tells the listener and the waiters
// of the sandboxes that it returns.
func (r *Registry) write(change func() (sandboxes []string)) {
	changed := func() []string {
		r.mu.Lock()
		defer r.mu.Unlock()
		return change()
	}()
	for _, sandbox := range changed {
		r.changed(sandbox)
		r.waiters.wake(sandbox)
	}
}

// writeContainer is write for a change to one known container.
func (r *Registry) writeContainer(id string, change func(*containerEntry) bool) {
	r.write(func() []string {
		if entry := r.containers[id]; entry != nil && change(entry) {
			return []string{entry.sandbox.Sandbox}
		}
		return nil
	})
}

func (r *Registry) sandboxRan(request, reply []byte) {
	if config, ok := wire.SandboxToRun(request); ok {
		config.ID, _ = wire.ID(reply)
		pod := newPod(config)
		r.write(func() []string { r.addSandbox(pod); return nil })
	}
}

func (r *Registry) sandboxStopped(request, _ []byte) {
	id, _ := wire.ID(request)
	r.write(func() []string {
		s := r.sandboxes[id]
		if s == nil || s.Stopped {
			return nil
		}
		s.Stopped = true
		return []string{id}
	})
}

func (r *Registry) sandboxRemoved(request, _ []byte) {
	id, _ := wire.ID(request)
	r.write(func() []string { r.dropSandbox(id); return []string{id} })
}

func (r *Registry) containerCreated(request, reply []byte) {
	if config, ok := wire.ContainerToCreate(request); ok {
		config.ID, _ = wire.ID(reply)
		c := newContainer(config)
		r.write(func() []string { r.addContainer(config.Sandbox, c); return nil })
	}
}

func (r *Registry) containerStarted(request, _ []byte) {
	id, _ := wire.ID(request)
	if _, known := r.PodOf(id); !known {
		r.syncSoon()
	}
	r.writeContainer(id, func(*containerEntry) bool {
		return r.updateContainer(id, func(c *Container) {
			advance(c, cri.ContainerState_CONTAINER_RUNNING)
			c.Started = time.Now()
		})
	})
}

func (r *Registry) containerRemoved(request, _ []byte) {
	id, _ := wire.ID(request)
	r.writeContainer(id, func(*containerEntry) bool { r.dropContainer(id); return true })
}

func (r *Registry) statusRead(_, reply []byte) {
	if !r.isNews(wire.StatusState(reply)) {
		return
	}
	status, ok := wire.Status(reply)
	if !ok {
		return
	}
	r.writeContainer(status.ID, func(entry *containerEntry) bool {
		if status.State == cri.ContainerState_CONTAINER_EXITED && !entry.exitRecorded {
			entry.exitRecorded = true
			r.record(entry.sandbox.Stamp(exitRecord(status)))
		}
		return r.updateContainer(status.ID, func(c *Container) {
			const sigkill = 137
			statusRead := c.StatusRead
			if advance(c, status.State); status.State == cri.ContainerState_CONTAINER_EXITED {
				c.StatusRead, c.Killed = true, status.ExitCode == sigkill && exitRecord(status).Code != journal.ExitOOM
				if status.FinishedAt > 0 && !statusRead { // on the monotonic clock
					c.Finished = grace.Earliest(c.Finished, time.Now().Add(-time.Since(time.Unix(0, status.FinishedAt))))
				}
			}
		})
	})
}

// isNews lets the kubelet's polling pass with only a read lock.
func (r *Registry) isNews(id []byte, state cri.ContainerState) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	entry := r.containers[string(id)]
	if entry == nil || entry.exitRecorded {
		return false
	}
	for i := range entry.sandbox.Containers {
		if c := &entry.sandbox.Containers[i]; c.ID == string(id) {
			return state != c.State || state == cri.ContainerState_CONTAINER_EXITED
		}
	}
	return false
}
