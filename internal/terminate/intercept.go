package terminate

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/wire"
)

// Layer returns the interceptors that turn calls into events.
func (t *Terminator) Layer() proxy.Layer {
	return proxy.Layer{Breaker: t.breaker, Methods: proxy.Methods{
		cri.RuntimeService_StopContainer_FullMethodName:  t.stopContainer,
		cri.RuntimeService_StopPodSandbox_FullMethodName: t.stopSandbox,
		cri.RuntimeService_ExecSync_FullMethodName:       t.exec,
	}}
}

func (t *Terminator) newCall() CallID { return CallID(t.lastCall.Add(1)) }

// mayWait reports whether any rule may delay a call, if only to look up an ID.
func (t *Terminator) mayWait() bool { return slices.ContainsFunc(Rules, t.env.Enforced) }

func (t *Terminator) stopContainer(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	id, ok := wire.ID(request)
	if !ok {
		return t.inDoubt(ctx, "StopContainer", "the request cannot be read", request, next)
	}
	pod, id, ok := t.env.Pods.FindContainer(ctx, id, t.mayWait())
	if !ok {
		return t.inDoubt(ctx, "StopContainer", "the container is unknown", request, next)
	}
	stop := Stop{Call: t.newCall(), Container: id, Timeout: wire.StopTimeout(request)}
	return t.gate(ctx, pod.Sandbox, stop.Call, stop, func(release Release, released bool) proxy.Reply {
		if released && release.Timeout != stop.Timeout {
			return next(ctx, wire.WithStopTimeout(request, release.Timeout))
		}
		return next(ctx, request)
	})
}

func (t *Terminator) stopSandbox(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	id, ok := wire.ID(request)
	if !ok {
		return t.inDoubt(ctx, "StopPodSandbox", "the request cannot be read", request, next)
	}
	pod, ok := t.env.Pods.FindSandbox(ctx, id, t.mayWait())
	if !ok {
		return t.inDoubt(ctx, "StopPodSandbox", "the sandbox is unknown", request, next)
	}
	stop := StopSandbox{t.newCall()}
	return t.gate(ctx, pod.Sandbox, stop.Call, stop, func(Release, bool) proxy.Reply { return next(ctx, request) })
}

func (t *Terminator) inDoubt(ctx context.Context, method, why string, request []byte, next proxy.Next) proxy.Reply {
	t.env.Record(journal.Record{Event: journal.Warning, Method: method, Reason: "forwarded untouched: " + why})
	return next(ctx, request)
}

// gate shows a call to the pod's machine, and forwards it when it is let go.
func (t *Terminator) gate(ctx context.Context, sandbox string, call CallID, event Event, forward func(Release, bool) proxy.Reply) proxy.Reply {
	waiter := make(chan Release, 1)
	t.with(sandbox, func(o *owner) {
		o.waiting[call] = waiter
		o.dispatch(event)
	})
	var reply proxy.Reply
	select {
	case release, released := <-waiter:
		reply = forward(release, released)
	case <-ctx.Done():
		reply = proxy.Abandoned(ctx)
	}
	t.with(sandbox, func(o *owner) {
		delete(o.waiting, call)
		o.dispatch(Returned{call, status.Code(reply.Err)})
	})
	return reply
}

// exec tells the machine of hooks, which are the execs with no timeout.
func (t *Terminator) exec(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	if wire.ExecTimeout(request) != 0 {
		return next(ctx, request)
	}
	id, _ := wire.ID(request)
	pod, ok := t.env.Pods.PodOf(id)
	if !ok {
		return next(ctx, request)
	}
	c, _ := pod.Container(id)
	began := HookBegan{Call: t.newCall(), Container: id, Kind: hookKind(pod, c, wire.ExecCommand(request))}
	var own *hookRun
	t.with(pod.Sandbox, func(o *owner) {
		if began.Kind == PreStop {
			own = o.hooks[id]
		}
		if own == nil {
			o.dispatch(began)
		}
	})
	if own != nil {
		return t.shareHook(ctx, pod, id, own)
	}
	defer t.dispatch(pod.Sandbox, HookEnded{began.Call, id})
	return next(ctx, request)
}

// hookKind tells hooks apart by their command and their time. A container's
// two hooks may have one command, but postStart follows its start at once.
func hookKind(pod pods.Pod, c pods.Container, command []string) HookKind {
	age := time.Since(c.Started)
	switch matches := c.PreStop != nil && c.PreStop.Exec != nil && slices.Equal(c.PreStop.Exec.Command, command); {
	case matches && (pod.Deleted() || age > gather):
		return PreStop
	case age < patience:
		return PostStart
	}
	return UnknownExec
}
