package memruntime

import (
	"context"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const killed = 137

// container's process is its command: how long it drains after SIGTERM, which
// it ignores if that is negative, and its exit code.
type container struct {
	id      string
	sandbox *sandbox
	config  *cri.ContainerConfig
	created time.Time
	exited  chan struct{}

	state               cri.ContainerState
	code                int32
	finishedAt          int64
	signalled, removing bool
	draining            *time.Timer
}

// report needs mu, and so does exit.
func (r *Runtime) report(c *container, event string) {
	if r.Report != nil {
		r.Report(c.sandbox.config.GetMetadata().GetName(), c.config.GetMetadata().GetName(), event)
	}
}

func (r *Runtime) exit(c *container, code int32) {
	if c.state != cri.ContainerState_CONTAINER_RUNNING {
		return
	}
	if c.draining != nil {
		c.draining.Stop()
	}
	if code != killed {
		r.report(c, "drained")
	}
	c.state, c.code, c.finishedAt = cri.ContainerState_CONTAINER_EXITED, code, time.Now().UnixNano()
	r.report(c, "died")
	close(c.exited)
}

// with runs f under the lock if the container exists, and returns it.
func (r *Runtime) with(id string, f func(*container)) *container {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := find(r.containers, id)
	if c != nil {
		f(c)
	}
	return c
}

// Exit makes a container exit by itself.
func (r *Runtime) Exit(id string, code int32) { r.with(id, func(c *container) { r.exit(c, code) }) }

// CreateContainer implements CRI.
func (r *Runtime) CreateContainer(_ context.Context, request *cri.CreateContainerRequest) (*cri.CreateContainerResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := find(r.sandboxes, request.GetPodSandboxId())
	if s == nil {
		return nil, notFound("sandbox", request.GetPodSandboxId())
	}
	c := &container{id: r.newID(), sandbox: s, config: request.GetConfig(), created: time.Now(), exited: make(chan struct{})}
	r.containers[c.id], s.containers[c.id] = c, c
	return &cri.CreateContainerResponse{ContainerId: c.id}, nil
}

// StartContainer implements CRI.
func (r *Runtime) StartContainer(_ context.Context, request *cri.StartContainerRequest) (*cri.StartContainerResponse, error) {
	err := notFound("container", request.GetContainerId())
	r.with(request.GetContainerId(), func(c *container) {
		if err = status.Error(codes.Unknown, "container is not in created state"); c.state == cri.ContainerState_CONTAINER_CREATED {
			c.state, err = cri.ContainerState_CONTAINER_RUNNING, nil
			r.report(c, "start")
		}
	})
	return &cri.StartContainerResponse{}, err
}

// StopContainer sends one SIGTERM for all stops with a timeout, and SIGKILL for
// the first of them to run out. One that is cancelled kills nothing.
func (r *Runtime) StopContainer(ctx context.Context, request *cri.StopContainerRequest) (*cri.StopContainerResponse, error) {
	timeout, running := time.Duration(request.GetTimeout())*time.Second, false
	c := r.with(request.GetContainerId(), func(c *container) {
		if running = c.state == cri.ContainerState_CONTAINER_RUNNING; running && timeout > 0 && !c.signalled {
			c.signalled = true
			r.signal(c)
		}
	})
	if running && timeout > 0 {
		timer := time.NewTimer(timeout)
		defer timer.Stop()
		select {
		case <-c.exited:
		case <-timer.C:
		case <-ctx.Done():
			return nil, status.FromContextError(ctx.Err()).Err()
		}
	}
	r.Exit(request.GetContainerId(), killed)
	return &cri.StopContainerResponse{}, nil
}

// Signal is a stop signal through the kernel, of which the runtime knows nothing.
func (r *Runtime) Signal(id string) { r.with(id, r.signal) }

func (r *Runtime) signal(c *container) {
	r.report(c, "term")
	command := slices.Concat(c.config.GetCommand(), []string{"", ""})
	drain, _ := time.ParseDuration(command[0])
	code, _ := strconv.ParseInt(command[1], 10, 32)
	if drain >= 0 {
		c.draining = time.AfterFunc(max(drain, time.Millisecond), func() { r.Exit(c.id, int32(code)) })
	}
}

// RemoveContainer fails while another removal of the container is under way.
func (r *Runtime) RemoveContainer(ctx context.Context, request *cri.RemoveContainerRequest) (*cri.RemoveContainerResponse, error) {
	busy := false
	c := r.with(request.GetContainerId(), func(c *container) {
		busy, c.removing = c.removing, true
		r.exit(c, killed)
	})
	if c == nil {
		return &cri.RemoveContainerResponse{}, nil
	}
	if busy {
		return nil, status.Error(codes.Unknown, "container is already in removing state")
	}
	err := sleep(ctx, r.RemovalTakes)
	r.with(c.id, func(c *container) {
		if c.removing = false; err == nil {
			delete(r.containers, c.id)
			delete(c.sandbox.containers, c.id)
		}
	})
	return &cri.RemoveContainerResponse{}, err
}

// ExecSync runs for as long as the last word of its command says, or the container lives.
func (r *Runtime) ExecSync(ctx context.Context, request *cri.ExecSyncRequest) (*cri.ExecSyncResponse, error) {
	if slices.Contains(request.GetCmd(), "pilot-agent") && request.GetTimeout() > 0 { // which no hook has
		return r.drainProxy()
	}
	running := false
	c := r.with(request.GetContainerId(), func(c *container) {
		if running = c.state == cri.ContainerState_CONTAINER_RUNNING; running {
			r.report(c, "hook")
		}
	})
	if !running || len(request.GetCmd()) == 0 {
		return nil, status.Error(codes.Unknown, "failed to exec in container: container is not running")
	}
	takes, _ := time.ParseDuration(request.GetCmd()[len(request.GetCmd())-1])
	select {
	case <-time.After(takes):
		r.with(c.id, func(c *container) { r.report(c, "hook-end") })
		return &cri.ExecSyncResponse{Stdout: []byte(request.GetCmd()[0])}, nil
	case <-c.exited:
		return &cri.ExecSyncResponse{ExitCode: killed}, nil
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	}
}

func (r *Runtime) drainProxy() (*cri.ExecSyncResponse, error) {
	if r.ProxyDrainTakes == 0 {
		return nil, status.Error(codes.Unknown, "failed to exec in container: executable file not found")
	}
	time.Sleep(r.ProxyDrainTakes)
	return &cri.ExecSyncResponse{}, nil
}

// Exited returns a channel that is closed once a container's process has ended.
func (r *Runtime) Exited(id string) (exited <-chan struct{}) {
	r.with(id, func(c *container) { exited = c.exited })
	return exited
}
