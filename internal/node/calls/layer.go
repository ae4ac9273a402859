package calls

import (
	"context"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/wire"
)

// Methods returns the interceptor that decides. Put it before every layer that calls ExecOf.
func Methods(registry *pods.Registry) proxy.Methods {
	hooked, _ := lru.New[string, struct{}](pods.MaxContainers) // fails only for a size below 1
	decide := func(request []byte) Exec {
		if wire.ExecTimeout(request) != 0 {
			return Exec{Kind: Probe}
		}
		id, _ := wire.ID(request)
		command := wire.ExecCommand(request)
		pod, _ := registry.PodOf(id)
		if c, known := pod.Container(id); known {
			seen, _ := hooked.ContainsOrAdd(id, struct{}{})
			return judge(time.Now(), pod, c, command, !seen)
		}
		return Exec{Command: command}
	}
	return proxy.Methods{
		cri.RuntimeService_ExecSync_FullMethodName: func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
			return next(With(ctx, decide(request)), request)
		},
	}
}
