package runner

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/status"

	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/rules"
)

var errNoKernel = errors.New("crishim cannot read this system's kernel")

// pins keeps a handle on each running container's first process. It takes one
// call to the runtime when the container is first seen, and nothing more until
// its pod ends. By then it is too late to ask: whether PID 1 hears its signal must be read
// before the signal, and a runtime that is ending many pods is slow to answer.
// It is safe for concurrent use.
type pins struct {
	env    rules.Env
	kernel Kernel
	queue  chan *pin

	mu        sync.Mutex
	bySandbox map[string]map[string]*pin // and then by container
}

// pin is safe for concurrent use.
type pin struct {
	container string
	opening   sync.Mutex // held across the runtime's call
	// hadStop outlasts the machine's memory of a stop that its caller gave up.
	hadStop atomic.Bool

	mu      sync.Mutex
	process Process
	err     error // why there never will be one
}

var errUnpinned = errors.New("the container has exited")

func newPins(env rules.Env, kernel Kernel) *pins {
	return &pins{env: env, kernel: kernel, queue: make(chan *pin, pods.MaxContainers), bySandbox: map[string]map[string]*pin{}}
}

// follow pins a sandbox's running containers, and lets go of the others.
func (p *pins) follow(sandbox string) {
	if p.kernel == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	pod, _ := p.env.Pods.Pod(sandbox)
	old, now := p.bySandbox[sandbox], map[string]*pin{}
	for _, c := range pod.Containers {
		if !c.Running() {
			continue
		}
		if now[c.ID] = old[c.ID]; old[c.ID] == nil {
			now[c.ID] = &pin{container: c.ID}
			select {
			case p.queue <- now[c.ID]:
			default: // it is opened when it is needed
			}
		}
		delete(old, c.ID)
	}
	for _, gone := range old {
		gone.close()
	}
	if p.bySandbox[sandbox] = now; len(now) == 0 {
		delete(p.bySandbox, sandbox)
	}
}

// run opens the pins one at a time, and closes them all when ctx ends.
func (p *pins) run(ctx context.Context) {
	for {
		select {
		case next := <-p.queue:
			_, _ = p.openPin(ctx, next) // who needs it will ask again
		case <-ctx.Done():
			p.mu.Lock()
			defer p.mu.Unlock()
			for _, containers := range p.bySandbox {
				for _, pin := range containers {
					pin.close()
				}
			}
			return
		}
	}
}

func (p *pins) find(sandbox, container string) *pin {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.bySandbox[sandbox][container]
}

// noteStop is for each stop that goes to the runtime.
func (p *pins) noteStop(sandbox, container string) {
	if pin := p.find(sandbox, container); pin != nil {
		pin.hadStop.Store(true)
	}
}

// hasHadStop reports whether the runtime may have sent a container its stop signal, which it does only once.
func (p *pins) hasHadStop(sandbox, container string) bool {
	pin := p.find(sandbox, container)
	return pin != nil && pin.hadStop.Load()
}

// opened returns a container's process if that takes no call, and otherwise nil.
func (p *pins) opened(sandbox, container string) Process {
	if pin := p.find(sandbox, container); pin != nil {
		process, _ := pin.state()
		return process
	}
	return nil
}

// open returns a container's process, and asks the runtime for it if need be.
func (p *pins) open(ctx context.Context, sandbox, container string) (Process, error) {
	if p.kernel == nil {
		return nil, errNoKernel
	}
	p.follow(sandbox)
	if pin := p.find(sandbox, container); pin != nil {
		return p.openPin(ctx, pin)
	}
	return nil, errUnpinned
}

func (p *pins) openPin(ctx context.Context, pin *pin) (Process, error) {
	pin.opening.Lock()
	defer pin.opening.Unlock()
	if process, err := pin.state(); process != nil || err != nil {
		return process, err
	}
	process, err := p.kernel.OpenProcess(ctx, p.env.Runtime, pin.container)
	if isPassing(err) {
		return nil, err
	}
	pin.mu.Lock()
	defer pin.mu.Unlock()
	if pin.err == nil {
		pin.process, pin.err = process, err
	} else if process != nil { // it was closed meanwhile
		process.Close()
	}
	return pin.process, pin.err
}

// isPassing reports whether an error is the runtime's. Its text may hold secrets.
func isPassing(err error) bool {
	_, fromRuntime := status.FromError(err)
	return err != nil && fromRuntime
}

func (p *pin) state() (Process, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.process, p.err
}

func (p *pin) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.process != nil {
		p.process.Close()
	}
	p.process, p.err = nil, errUnpinned
}
