package rig

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/crishim/crishim/internal/node/kernel"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/stop/runner"
	"github.com/crishim/crishim/test/memruntime"
)

// Kernel is a model of what package kernel reads. Set its fields before pods end.
type Kernel struct {
	// Hearing says what a container's PID 1 does with its signal. Without it, each has a handler.
	Hearing func(id string) kernel.Hearing
	// Delivered and Repeated hear of the signals that crishim sends itself.
	Delivered, Repeated func(id string)
	// RefusesSignals fails each that crishim sends to a PID 1.
	RefusesSignals bool
	// ProcessesFrom is the time since the zero up to which the runtime is too busy to name a process.
	ProcessesFrom time.Duration
	// WorkerTakes, if set, makes PID 1 a launcher, whose worker exits so long after Delivered has heard of its signal.
	WorkerTakes time.Duration
	// RequestsUntil is the time since the zero up to which one arrives every 100 ms.
	RequestsUntil time.Duration
	// KeptAlive says that they come on connections from before the delete.
	KeptAlive bool
	// Proxy, if set, is the ID of the container that takes them.
	Proxy string
	// PortCloses, if set, is the time since the zero from which the app refuses them.
	PortCloses time.Duration
	// LookTakes is how long it takes to count them, from the second time on.
	LookTakes time.Duration
	// OpenTakes is how long it takes to begin.
	OpenTakes time.Duration
	// HostNetwork hides them.
	HostNetwork bool

	rig *Rig
	// workerExits is the time since the zero, once the worker has had its signal.
	workerExits *atomic.Int64
}

// WithKernel restarts crishim on a kernel that it can read.
func (r *Rig) WithKernel(k *Kernel) {
	r.Stop()
	k.rig, k.workerExits, r.Options.Boot.Kernel = r, new(atomic.Int64), k
	r.Start()
}

// OpenProcess implements terminate.Kernel.
func (k *Kernel) OpenProcess(_ context.Context, _ proxy.Caller, id string) (runner.Process, error) {
	if k.rig.Now() < k.ProcessesFrom {
		return nil, status.Error(codes.DeadlineExceeded, "the runtime is busy")
	}
	return process{k, k.rig.Runtime, id}, nil
}

// OpenNetwork implements terminate.Kernel.
func (k *Kernel) OpenNetwork(context.Context, proxy.Caller, string) (runner.Network, error) {
	if time.Sleep(k.OpenTakes); k.HostNetwork {
		return nil, errors.New("the pod uses the host's network")
	}
	return &network{kernel: k, lookedAt: k.rig.Now()}, nil
}

type process struct {
	kernel  *Kernel
	runtime *memruntime.Runtime
	id      string
}

func (p process) AwaitExit(ctx context.Context) error {
	select {
	case <-p.runtime.Exited(p.id):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p process) Hearing() kernel.Hearing {
	if p.kernel.Hearing == nil {
		return kernel.Hearing{Handles: true}
	}
	return p.kernel.Hearing(p.id)
}

func (p process) Deliver() (int, error) {
	if p.kernel.Delivered == nil {
		return 0, nil
	}
	p.kernel.Delivered(p.id)
	return 1, nil
}

func (p process) Reach() (int, error) {
	if p.kernel.WorkerTakes == 0 {
		return 0, nil
	}
	p.kernel.workerExits.Store(int64(p.kernel.rig.Now() + p.kernel.WorkerTakes))
	return p.Deliver()
}

func (p process) AwaitWorkers(ctx context.Context) error {
	if p.kernel.WorkerTakes > 0 && p.kernel.workerExits.Load() == 0 { // it has had no signal
		<-ctx.Done()
	}
	select {
	case <-time.After(time.Duration(p.kernel.workerExits.Load()) - p.kernel.rig.Now()):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (p process) Signal() error {
	switch {
	case p.kernel.RefusesSignals:
		return syscall.EPERM
	case p.kernel.Repeated != nil:
		p.kernel.Repeated(p.id)
	default:
		p.runtime.Signal(p.id)
	}
	return nil
}

func (p process) Holds(sockets []uint32) ([]uint32, error) {
	if p.id == p.kernel.Proxy {
		return sockets, nil
	}
	return nil, nil
}

func (process) Close() {}

type network struct {
	kernel *Kernel
	looked atomic.Bool

	mu       sync.Mutex
	lookedAt time.Duration
}

func (n *network) Look(kernel.Monitoring) (kernel.Traffic, error) {
	k := n.kernel
	if n.looked.Swap(true) {
		time.Sleep(k.LookTakes)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	arrivedBy := func(t time.Duration) int64 { return int64(min(t, k.RequestsUntil) / (100 * time.Millisecond)) }
	since := n.lookedAt
	n.lookedAt = k.rig.Now()
	arrived := arrivedBy(n.lookedAt) > arrivedBy(since)
	found, closed := kernel.Traffic{Arrived: arrived, Work: arrived && !k.KeptAlive, Chatter: arrived && k.KeptAlive}, k.PortCloses > 0 && n.lookedAt >= k.PortCloses
	if closed {
		found.Refused = arrivedBy(n.lookedAt) - arrivedBy(max(since, k.PortCloses))
	}
	if k.Proxy != "" {
		found.Ports = []kernel.Port{{HasClients: k.RequestsUntil > 0, Stranded: closed && k.RequestsUntil > k.PortCloses, Failed: found.Refused}}
		found.Refused = 0
	}
	return found, nil
}

func (*network) Close() {}
