// Package cancelpull keeps a deleted pod from starting. The kubelet does not
// interrupt a pod's start: it finishes the pull, starts the container, and
// only then stops it.
package cancelpull

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/rules"
)

const name = "cancel-pull"

var errDeleted = status.Error(codes.Aborted, "crishim: the pod is deleted")

// Rule is cancel-pull. It leaves alone a create or start that is under way,
// since cancelling one does harm.
var Rule = rules.Rule{Name: name, New: func(env rules.Env) proxy.Methods {
	g := gate{env}
	return proxy.Methods{
		cri.ImageService_PullImage_FullMethodName:         g.pull,
		cri.RuntimeService_CreateContainer_FullMethodName: g.create,
	}
}}

type gate struct{ rules.Env }

func (g gate) refuse(pod pods.Pod, method string) bool {
	return g.Act(pod, journal.Record{Event: journal.Answered, Rule: name, Method: method, Code: journal.PodDeleted, Reason: "aborted, because the pod is deleted"})
}

func (g gate) create(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	if pod, _ := g.Pods.Of(request); pod.Deleted() && g.refuse(pod, "CreateContainer") {
		return proxy.Reply{Err: errDeleted}
	}
	return next(ctx, request)
}

func (g gate) pull(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	pod, ok := g.Pods.Of(request)
	if pod.Deleted() && g.refuse(pod, "PullImage") {
		return proxy.Reply{Err: errDeleted}
	}
	if !ok || pod.Deleted() {
		return next(ctx, request)
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	g.Go(func(context.Context) {
		deleted := func() bool {
			pod, _ = g.Pods.Of(request)
			return pod.Deleted()
		}
		if g.Pods.Await(ctx, pod.UID, deleted) && g.refuse(pod, "PullImage") {
			cancel(errDeleted)
		}
	})
	reply := next(ctx, request)
	if cause := context.Cause(ctx); reply.Err != nil && status.Code(cause) == codes.Aborted {
		reply.Err = cause
	}
	return reply
}
