// Package poststart keeps a crash of crishim from restarting a container whose
// postStart hook was running.
//
// The crash cuts the hook off, and the kubelet answers a failed hook by stopping
// the container. When containerd crashes, that stop fails too and the container
// lives on. crishim's socket stays open, so the stop would get through. The next
// process therefore runs the hook again, and fails the stop if the hook succeeds.
package poststart

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/rule"
	"github.com/crishim/crishim/internal/wire"
)

// Name is the rule's name.
const Name = "poststart-guard"

const (
	// hookFollowsStart is how soon after StartContainer the kubelet sends the hook.
	hookFollowsStart = 5 * time.Second
	// stopFollowsCrash is how long the kubelet's stop waits for the next process
	// before it fails by itself. A later stop is for another reason.
	stopFollowsCrash = 5*time.Second + touchEvery
)

var errKept = status.Error(codes.Unavailable, "crishim: a restart of crishim cut the postStart hook off, so the container is kept")

// Rule is poststart-guard. It keeps the hooks that are running in dir, and does nothing if dir is "".
func Rule(dir string) rule.Rule {
	return rule.Rule{Name: Name, New: func(env rule.Env) proxy.Methods {
		if dir == "" {
			return nil
		}
		g := guard{env, openStore(dir)}
		return proxy.Methods{
			cri.RuntimeService_ExecSync_FullMethodName:      g.exec,
			cri.RuntimeService_StopContainer_FullMethodName: g.stop,
		}
	}}
}

type guard struct {
	rule.Env
	hooks *store
}

func (g guard) exec(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	id, ok := wire.ID(request)
	if _, isProbe := ctx.Deadline(); isProbe || !ok {
		return next(ctx, request)
	}
	// The kubelet runs the preStop hook before its stop, and that may end the app.
	if pod, c, _, ok := g.cutOff(ctx, id); ok && isPreStop(c, request) && g.Act(pod, record(c, journal.Answered, "ExecSync", "failed the preStop hook of a container that is kept")) {
		return proxy.Reply{Err: errKept}
	}
	pod, _ := g.Pods.PodOf(id)
	if c, _ := pod.Container(id); c.FromKubelet && time.Since(c.Started) < hookFollowsStart && !isPreStop(c, request) && g.Mode(Name, pod) != config.Off {
		defer g.hooks.keep(id, request)()
	}
	return next(ctx, request)
}

func (g guard) stop(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	id, _ := wire.ID(request)
	pod, c, hook, ok := g.cutOff(ctx, id)
	g.hooks.forgetCutOff(id)
	if !ok || !g.Act(pod, record(c, journal.Originated, "ExecSync", "ran the postStart hook again, which a crash of crishim had cut off")) {
		return next(ctx, request)
	}
	// A hook has no time limit, and a container whose hook fails must be stopped.
	ctx = context.WithoutCancel(ctx)
	reply := g.Runtime(ctx, cri.RuntimeService_ExecSync_FullMethodName, hook)
	defer reply.Body.Free()
	if _, _, exitCode := wire.ExecOutput(reply.Bytes()); reply.Err != nil || exitCode != 0 {
		return next(ctx, request)
	}
	g.Act(pod, record(c, journal.Answered, "StopContainer", "failed the stop, because the postStart hook succeeded when it ran again"))
	return proxy.Reply{Err: errKept}
}

// cutOff returns the container's hook if the last process died in it, and the
// kubelet's calls now can only be its answer to that.
func (g guard) cutOff(ctx context.Context, id string) (pod pods.Pod, c pods.Container, request []byte, ok bool) {
	hook, ok := g.hooks.cutOff(id)
	if !ok {
		return pod, c, nil, false
	}
	pod, _, _ = g.Pods.FindContainer(ctx, id, g.Enforced(Name))
	c, _ = pod.Container(id)
	late := time.Since(hook.lastAlive) - stopFollowsCrash
	if c.PreStop != nil && c.PreStop.Sleep != nil {
		return pod, c, hook.request, late.Seconds() < float64(c.PreStop.Sleep.Seconds) && !pod.Deleted()
	}
	return pod, c, hook.request, late < 0 && !pod.Deleted()
}

func isPreStop(c pods.Container, request []byte) bool {
	return c.PreStop != nil && c.PreStop.Exec != nil && slices.Equal(c.PreStop.Exec.Command, wire.ExecCommand(request))
}

func record(c pods.Container, event journal.Event, method, reason string) journal.Record {
	return journal.Record{Event: event, Rule: Name, Method: method, Container: c.Name, ContainerID: c.ID, Reason: reason}
}
