package terminate

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/ending"
	"github.com/crishim/crishim/internal/journal"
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

func (t *Terminator) newCall() ending.CallID { return ending.CallID(t.lastCall.Add(1)) }

// mayWait reports whether any rule may delay a call, if only to look up an ID.
func (t *Terminator) mayWait() bool { return slices.ContainsFunc(ending.Rules, t.env.Enforced) }

func (t *Terminator) stopContainer(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	id, ok := wire.ID(request)
	if !ok {
		return t.inDoubt(ctx, "StopContainer", "the request cannot be read", request, next)
	}
	pod, id, ok := t.env.Pods.FindContainer(ctx, id, t.mayWait())
	if !ok {
		return t.inDoubt(ctx, "StopContainer", "the container is unknown", request, next)
	}
	stop := ending.Stop{Call: t.newCall(), Container: id, Timeout: wire.StopTimeout(request)}
	return t.gate(ctx, pod.Sandbox, stop.Call, stop, func(release ending.Release, released bool) proxy.Reply {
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
	stop := ending.StopSandbox{Call: t.newCall()}
	return t.gate(ctx, pod.Sandbox, stop.Call, stop, func(ending.Release, bool) proxy.Reply { return next(ctx, request) })
}

func (t *Terminator) inDoubt(ctx context.Context, method, why string, request []byte, next proxy.Next) proxy.Reply {
	t.env.Record(journal.Record{Event: journal.Warning, Method: method, Reason: "forwarded untouched: " + why})
	return next(ctx, request)
}

// gate shows a call to the pod's machine, and forwards it when it is let go.
func (t *Terminator) gate(ctx context.Context, sandbox string, call ending.CallID, event ending.Event, forward func(ending.Release, bool) proxy.Reply) proxy.Reply {
	waiter := make(chan ending.Release, 1)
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
		o.dispatch(ending.Returned{Call: call, Code: status.Code(reply.Err)})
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
	began := ending.HookBegan{Call: t.newCall(), Container: id, Command: wire.ExecCommand(request)}
	var own *hookRun
	t.with(pod.Sandbox, func(o *owner) {
		if began.IsPreStop(ending.Facts{Now: time.Now(), Pod: pod}) {
			own = o.hooks[id]
		}
		if own == nil {
			o.dispatch(began)
		}
	})
	if own != nil {
		return t.shareHook(ctx, pod, id, own)
	}
	defer t.dispatch(pod.Sandbox, ending.HookEnded{Call: began.Call, Container: id})
	return next(ctx, request)
}
