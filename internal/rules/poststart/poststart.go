// Package poststart keeps a crash of crishim from restarting a container whose
// postStart hook was running.
//
// The crash cuts the hook off, and the kubelet answers a failed hook by stopping
// the container. When containerd crashes, that stop fails too and the container
// lives on. crishim's socket stays open, so the stop would get through. The next
// process therefore runs the hook again, and fails the stop if the hook succeeds.
package poststart

import (
	"bytes"
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/calls"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/rules"
	"github.com/crishim/crishim/internal/wire"
)

// Name is the rule's name.
const Name = "poststart-guard"

const (
	// stopFollowsCrash is how long the kubelet's stop waits for the next process
	// before it fails by itself. A later stop is for another reason.
	stopFollowsCrash = 5*time.Second + touchEvery
	// listingTries gives a new process on a busy node 2 s for its first listing.
	listingTries = 10
	// leastGrace is the kubelet's, in seconds, after a preStop hook that took all of it.
	leastGrace = 2
)

var errKept = status.Error(codes.Unavailable, "crishim: a restart of crishim cut the postStart hook off, so the container is kept")

// Rule is poststart-guard. It keeps the hooks that are running in dir, and does nothing if dir is "".
func Rule(dir string) rules.Rule {
	return rules.Rule{Name: Name, New: func(env rules.Env) proxy.Methods {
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
	rules.Env
	hooks *store
}

func (g guard) exec(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	id, ok := wire.ID(request)
	exec := calls.ExecOf(ctx)
	if exec.Kind == calls.Probe || !ok {
		return next(ctx, request)
	}
	// The kubelet runs the preStop hook before its stop, and that may end the app.
	if pod, c, _, ok := g.cutOff(ctx, id); ok && exec.In(c) == calls.PreStop && g.Act(pod, record(c, journal.Answered, "ExecSync", "failed the preStop hook of a container that is kept")) {
		g.hooks.owePreStop(id, request)
		return proxy.Reply{Err: errKept}
	}
	if hook, ok := g.hooks.cutOff(id); ok && bytes.Equal(hook.request, request) {
		g.hooks.forgetCutOff(id) // the call was passed to an old process that died, and is being repeated
	}
	pod, _ := g.Pods.PodOf(id)
	// To fail the stop that follows a preStop hook would have the kubelet kill the pod.
	if c, _ := pod.Container(id); c.FromKubelet && exec.Kind == calls.PostStart && !exec.MayBePreStop && g.Mode(Name, pod) != config.Off {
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
	// So the hook may outlast the call, but then it no longer delays an exit.
	result := make(chan proxy.Reply, 1)
	g.Go(func(exiting context.Context) {
		reply := proxy.Reply{Err: errKept}
		defer func() { result <- reply }()
		switch {
		case g.succeeds(exiting, hook.request):
			g.Act(pod, record(c, journal.Answered, "StopContainer", "failed the stop, because the postStart hook succeeded when it ran again"))
		case exiting.Err() == nil:
			reply = next(exiting, g.afterPreStop(exiting, pod, c, hook.preStop, request))
		}
	})
	select {
	case reply := <-result:
		return reply
	case <-ctx.Done():
		return proxy.Reply{Err: status.FromContextError(ctx.Err()).Err()}
	}
}

func (g guard) succeeds(ctx context.Context, hook []byte) bool {
	reply := g.Runtime(ctx, cri.RuntimeService_ExecSync_FullMethodName, hook)
	defer reply.Body.Free()
	_, _, exitCode := wire.ExecOutput(reply.Bytes())
	return reply.Err == nil && exitCode == 0
}

// afterPreStop makes up for a preStop hook that exec failed, as the kubelet
// would have run it, and returns the stop with the grace that is left.
func (g guard) afterPreStop(ctx context.Context, pod pods.Pod, c pods.Container, preStop, stop []byte) []byte {
	if preStop == nil {
		return stop
	}
	g.Act(pod, record(c, journal.Originated, "ExecSync", "ran the preStop hook after all, because the postStart hook failed when it ran again"))
	began, timeout := time.Now(), wire.StopTimeout(stop)
	ctx, cancel := context.WithTimeout(ctx, grace.Duration(timeout))
	defer cancel()
	g.succeeds(ctx, preStop)
	return wire.WithStopTimeout(stop, max(timeout-int64(time.Since(began).Seconds()), min(timeout, leastGrace)))
}

// cutOff returns the container's hook if the last process died in it, and the
// kubelet's calls now can only be its answer to that.
func (g guard) cutOff(ctx context.Context, id string) (pod pods.Pod, c pods.Container, hook leftHook, ok bool) {
	if hook, ok = g.hooks.cutOff(id); !ok {
		return pod, c, hook, false
	}
	late := time.Since(hook.lastAlive) - stopFollowsCrash
	for range listingTries {
		if pod, _, ok = g.Pods.FindContainer(ctx, id, g.Enforced(Name)); ok {
			break
		}
	}
	if c, ok = pod.Container(id); !ok { // its namespace or its pod may ask only to observe
		return pod, c, hook, false
	}
	if c.PreStop != nil && c.PreStop.Sleep != nil {
		return pod, c, hook, late.Seconds() < float64(c.PreStop.Sleep.Seconds) && !pod.Deleted()
	}
	return pod, c, hook, late < 0 && !pod.Deleted()
}

func record(c pods.Container, event journal.Event, method, reason string) journal.Record {
	return journal.Record{Event: event, Rule: Name, Method: method, Container: c.Name, ContainerID: c.ID, Reason: reason}
}
