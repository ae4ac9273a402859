package runner

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/calls"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/stop/machine"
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

func (t *Terminator) newCall() machine.CallID { return machine.CallID(t.lastCall.Add(1)) }

// mayWait reports whether any rule may delay a call, if only to look up an ID.
func (t *Terminator) mayWait() bool { return slices.ContainsFunc(machine.Rules, t.env.Enforced) }

func (t *Terminator) stopContainer(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	id, ok := wire.ID(request)
	if !ok {
		return t.inDoubt(ctx, "StopContainer", "the request cannot be read", request, next)
	}
	pod, id, ok := t.env.Pods.FindContainer(ctx, id, t.mayWait())
	if !ok {
		return t.inDoubt(ctx, "StopContainer", "the container is unknown", request, next)
	}
	came := time.Now()
	t.lookBeforeStop(ctx, pod.Sandbox, id, came)
	t.awaitProxysStop(ctx, pod, id, came)
	t.awaitTrafficWatch(ctx, pod.Sandbox, came) // that of a delete; otherwise this stop begins one
	stop := machine.Stop{Call: t.newCall(), Container: id, Timeout: wire.StopTimeout(request)}
	stop.CallerLeaves, _ = ctx.Deadline()
	reply := t.gate(ctx, pod.Sandbox, stop.Call, stop, func(v verdict) proxy.Reply {
		t.awaitTrafficWatch(ctx, pod.Sandbox, came)
		if v.timeout = v.workers.pass(ctx, v.timeout); v.workers != nil && ctx.Err() != nil {
			return proxy.Abandoned(ctx)
		}
		t.pins.noteStop(pod.Sandbox, id)
		if v.released && v.timeout != stop.Timeout {
			return next(ctx, wire.WithStopTimeout(request, v.timeout))
		}
		return next(ctx, request)
	})
	t.dispatch(pod.Sandbox, machine.Returned{Call: stop.Call, Code: status.Code(reply.Err)})
	return reply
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
	stop := machine.StopSandbox{Call: t.newCall()}
	reply := t.gate(ctx, pod.Sandbox, stop.Call, stop, func(verdict) proxy.Reply { return next(ctx, request) })
	t.dispatch(pod.Sandbox, machine.Returned{Call: stop.Call, Code: status.Code(reply.Err)})
	return reply
}

// exec tells the machine of the execs that have no timeout, as hooks do.
func (t *Terminator) exec(ctx context.Context, request []byte, next proxy.Next) (reply proxy.Reply) {
	id, ok := wire.ID(request)
	what := calls.ExecOf(ctx)
	if !ok || what.Kind == calls.Probe {
		return next(ctx, request)
	}
	pod, id, _ := t.env.Pods.FindListed(ctx, id, t.mayWait())
	c, known := pod.Container(id)
	exec := machine.Exec{Call: t.newCall(), Container: id, Kind: what.In(c)}
	if !known || c.Seeded {
		defer t.early.begin(exec, what)(&reply)
		return next(ctx, request)
	}
	reply = t.gate(ctx, pod.Sandbox, exec.Call, exec, func(v verdict) proxy.Reply {
		if v.shared != nil {
			return *v.shared
		}
		return next(ctx, request)
	})
	t.dispatch(pod.Sandbox, hookReturned(exec.Call, id, reply))
	return reply
}

func hookReturned(call machine.CallID, container string, reply proxy.Reply) machine.HookReturned {
	_, _, exitCode := wire.ExecOutput(reply.Bytes())
	return machine.HookReturned{Call: call, Container: container, Code: status.Code(reply.Err), ExitCode: exitCode}
}

func (t *Terminator) inDoubt(ctx context.Context, method, why string, request []byte, next proxy.Next) proxy.Reply {
	t.env.Record(journal.Record{Event: journal.Warning, Method: method, Code: journal.InDoubt, Reason: "forwarded untouched: " + why})
	return next(ctx, request)
}

// verdict is what the machine decided of a call. Its zero value forwards the call untouched.
type verdict struct {
	released bool
	timeout  int64
	workers  workersGate
	// shared, if set, is the reply to give in the runtime's place.
	shared *proxy.Reply
}

// gate shows a call to the pod's machine, and carries out its verdict.
func (t *Terminator) gate(ctx context.Context, sandbox string, call machine.CallID, event machine.Event, carryOut func(verdict) proxy.Reply) proxy.Reply {
	waiter := make(chan verdict, 1)
	t.with(sandbox, func(o *owner) {
		o.waiting[call] = waiter
		o.dispatch(event)
	})
	select {
	case v := <-waiter:
		return carryOut(v)
	case <-ctx.Done():
		t.with(sandbox, func(o *owner) { delete(o.waiting, call) })
		return proxy.Abandoned(ctx)
	}
}
