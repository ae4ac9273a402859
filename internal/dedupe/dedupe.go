// Package dedupe removes each container once.
//
// Deleting a pod makes the kubelet try to remove each container several times.
// A try begins with ContainerStatus and gives up, with an error, on NotFound,
// so the duplicates never arrive as RemoveContainer. This rule replays the
// container's last real status, and then absorbs the removal that follows.
package dedupe

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/rules"
	"github.com/crishim/crishim/internal/wire"
)

const (
	name = "remove-once"
	// removalTimeout is what the kubelet gives a removal by default.
	removalTimeout = 2 * time.Minute
	fullIDLength   = 64
)

// Rule is remove-once.
var Rule = rules.Rule{Name: name, New: func(env rules.Env) proxy.Methods {
	d := &dedupe{Env: env, memory: newMemory()}
	return proxy.Methods{
		cri.RuntimeService_RemoveContainer_FullMethodName:  d.remove,
		cri.RuntimeService_RemovePodSandbox_FullMethodName: d.removeSandbox,
		cri.RuntimeService_ContainerStatus_FullMethodName:  d.status,
		cri.RuntimeService_CreateContainer_FullMethodName:  d.create,
	}
}}

type dedupe struct {
	rules.Env
	*memory
	flights sync.Map // of *flight, by container
}

// answer records an answer of crishim's own, and reports whether to give it.
func (d *dedupe) answer(pod pods.Pod, method, id, reason string) bool {
	return d.Act(pod, journal.Record{Event: journal.Answered, Rule: name, Method: method, ContainerID: id, Reason: reason})
}

func (d *dedupe) remove(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	id, ok := wire.ID(request)
	if !ok || d.Mode(name, pods.Pod{}) == config.Off {
		return next(ctx, request)
	}
	// The registry forgets a container before the memory hears of its removal.
	past, known := d.removal(id)
	pod := past.pod
	if !known {
		pod, id, known = d.Pods.FindContainer(ctx, id, d.Enforced(name))
	}
	once := func(ctx context.Context) proxy.Reply {
		if past, _ := d.removal(id); past.done && d.answer(pod, "RemoveContainer", id, "already removed") {
			return proxy.Answer(nil)
		}
		if !known && len(id) != fullIDLength { // a prefix may come to mean another container
			return next(ctx, request)
		}
		end := d.beginRemoval(id, pod)
		reply := next(ctx, request)
		end(reply.Err == nil)
		return reply
	}
	if d.Mode(name, pod) != config.Enforce {
		return once(ctx)
	}
	return d.share(ctx, pod, id, once)
}

// share lets the callers that overlap have one run of remove, which outlives
// any of them.
func (d *dedupe) share(ctx context.Context, pod pods.Pod, id string, remove func(context.Context) proxy.Reply) proxy.Reply {
	c, _ := pod.Container(id)
	for {
		f, led := d.join(id)
		if led {
			d.Go(func(context.Context) {
				defer d.land(id, f)
				ctx, cancel := outlive(ctx, c.Running())
				defer cancel()
				f.reply = new(remove(ctx).Detached())
			})
		}
		select {
		case <-ctx.Done():
			return proxy.Abandoned(ctx)
		case <-f.done:
		}
		switch {
		case f.reply == nil: // it panicked
			return remove(ctx)
		case led:
			return *f.reply
		case status.Code(f.reply.Err) != codes.DeadlineExceeded: // the leader's deadline is not ours
			d.answer(pod, "RemoveContainer", id, "shared a removal in flight")
			return *f.reply
		}
	}
}

// flight is one shared removal. Its reply may be read once done is closed.
// singleflight will not do here: a panic in its goroutine ends the process.
type flight struct {
	done  chan struct{}
	reply *proxy.Reply
}

func (d *dedupe) join(id string) (f *flight, led bool) {
	value, joined := d.flights.LoadOrStore(id, &flight{done: make(chan struct{})})
	f, _ = value.(*flight)
	return f, !joined
}

func (d *dedupe) land(id string, f *flight) {
	d.flights.Delete(id)
	close(f.done)
}

// outlive drops a caller's cancellation and lengthens a short deadline, but not
// for a container that still runs: CRI-O takes its grace from the deadline.
func outlive(ctx context.Context, running bool) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok || (!running && time.Until(deadline) < removalTimeout) {
		deadline = time.Now().Add(removalTimeout)
	}
	return context.WithDeadline(context.WithoutCancel(ctx), deadline)
}

// removeSandbox notes the containers that the runtime removes with their sandbox.
func (d *dedupe) removeSandbox(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	id, _ := wire.ID(request)
	pod, _ := d.Pods.Pod(id)
	var ends []func(bool)
	for _, c := range pod.Containers {
		ends = append(ends, d.beginRemoval(c.ID, pod))
	}
	reply := next(ctx, request)
	for _, end := range ends {
		end(reply.Err == nil)
	}
	return reply
}

func (d *dedupe) status(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	id, ok := wire.ID(request)
	if !ok || wire.Verbose(request) {
		return next(ctx, request)
	}
	replay := func() (proxy.Reply, bool) {
		body, pod, ok := d.replayable(id)
		return proxy.Answer(body), ok && d.answer(pod, "ContainerStatus", id, "replayed the last status of a removed container")
	}
	past, _ := d.removal(id)
	if past.done {
		if reply, ok := replay(); ok {
			return reply
		}
	}
	reply := next(ctx, request)
	switch {
	case reply.Err == nil:
		d.keep(reply.Bytes())
	case status.Code(reply.Err) == codes.NotFound && !past.done: // a removal overtook it
		if replayed, ok := replay(); ok {
			return replayed
		}
	}
	return reply
}

// create takes a log path from its last owner before the new log can exist.
func (d *dedupe) create(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	container, _ := wire.ContainerToCreate(request)
	d.claim(container.LogPath, "")
	reply := next(ctx, request)
	if id, ok := wire.ID(reply.Bytes()); ok {
		d.claim(container.LogPath, id)
	}
	return reply
}
