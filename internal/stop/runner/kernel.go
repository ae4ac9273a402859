package runner

import (
	"context"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/node/kernel"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/wire"
)

// Boot is one run of the kernel. At has a monotonic reading.
type Boot struct {
	ID string
	At time.Time
	// Kernel is nil where it cannot be read.
	Kernel Kernel
}

// Kernel opens what package kernel reads. An error with a gRPC status is the
// runtime's, and worth another try. Any other says why there is nothing to see.
type Kernel interface {
	OpenProcess(ctx context.Context, runtime proxy.Caller, container string) (Process, error)
	OpenNetwork(ctx context.Context, runtime proxy.Caller, sandbox string) (Network, error)
}

// Process is a container's first process: see kernel.Container.
type Process interface {
	AwaitExit(context.Context) error
	Hearing() kernel.Hearing
	Holds(sockets []uint32) (held []uint32, err error)
	Deliver() (processes int, err error)
	Reach() (processes int, err error)
	AwaitWorkers(context.Context) error
	Signal() error
	Close()
}

// Network is a pod's: see kernel.Network.
type Network interface {
	Look(kernel.Monitoring) (kernel.Traffic, error)
	Close()
}

// statusTimeout bounds the calls that find a process.
const statusTimeout = 10 * time.Second

// thisKernel finds processes through the runtime's verbose statuses.
type thisKernel struct{}

func (thisKernel) OpenProcess(ctx context.Context, runtime proxy.Caller, id string) (Process, error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	reply := runtime(ctx, cri.RuntimeService_ContainerStatus_FullMethodName, wire.Encode(&cri.ContainerStatusRequest{ContainerId: id, Verbose: true}))
	if reply.Err != nil {
		return nil, reply.Err
	}
	defer reply.Body.Free()
	process, err := kernel.OpenContainer(id, reply.Bytes())
	if err != nil {
		return nil, err
	}
	if image := process.ImageToAsk(); image != "" {
		request := wire.Encode(&cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: image}, Verbose: true})
		// If this fails, its exit is still heard, and Hearing says what is missing.
		_ = process.UseImage(runtime(ctx, cri.ImageService_ImageStatus_FullMethodName, request).Bytes())
	}
	return process, nil
}

func (thisKernel) OpenNetwork(ctx context.Context, runtime proxy.Caller, sandbox string) (Network, error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	reply := runtime(ctx, cri.RuntimeService_PodSandboxStatus_FullMethodName, wire.Encode(&cri.PodSandboxStatusRequest{PodSandboxId: sandbox, Verbose: true}))
	if reply.Err != nil {
		return nil, reply.Err
	}
	defer reply.Body.Free()
	network, err := kernel.OpenNetwork(sandbox, reply.Bytes())
	if err != nil {
		return nil, err
	}
	return network, nil
}
