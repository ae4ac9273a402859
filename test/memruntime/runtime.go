// Package memruntime is a CRI runtime in memory that keeps containerd's
// semantics, its faults included: an overflowing timeout kills at once, and
// overlapping removals fail. It uses only the time package, so it runs on the
// fake clock of testing/synctest too.
package memruntime

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Runtime is safe for concurrent use. Set its fields before the first call.
type Runtime struct {
	cri.UnimplementedRuntimeServiceServer
	cri.UnimplementedImageServiceServer

	// ProxyDrainTakes is how long Istio's drain command takes. With 0, no container has it.
	ProxyDrainTakes time.Duration
	// Report, if set, hears of "start", "term", "drained", "died", "hook" and "hook-end".
	Report func(pod, container, event string)
	// RemovalTakes and PullTakes are how long those calls last.
	RemovalTakes, PullTakes time.Duration

	mu         sync.Mutex
	serial     int
	sandboxes  map[string]*sandbox
	containers map[string]*container
}

type sandbox struct {
	id         string
	config     *cri.PodSandboxConfig
	state      cri.PodSandboxState
	containers map[string]*container
}

// New returns an empty runtime.
func New() *Runtime {
	return &Runtime{sandboxes: map[string]*sandbox{}, containers: map[string]*container{}}
}

// newID needs mu.
func (r *Runtime) newID() string {
	r.serial++
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, r.serial)))
}

// find takes an ID or a unique prefix of one.
func find[T any](entries map[string]*T, id string) (found *T) {
	if found = entries[id]; found != nil || len(id) == sha256.Size*2 || id == "" {
		return found
	}
	for full, entry := range entries {
		if strings.HasPrefix(full, id) {
			if found != nil {
				return nil
			}
			found = entry
		}
	}
	return found
}

func notFound(kind, id string) error {
	return status.Errorf(codes.NotFound, "an error occurred when try to find %s %q: not found", kind, id)
}

func sleep(ctx context.Context, d time.Duration) error {
	if d == 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

// Version implements CRI.
func (*Runtime) Version(context.Context, *cri.VersionRequest) (*cri.VersionResponse, error) {
	return &cri.VersionResponse{Version: "0.1.0", RuntimeName: "memruntime", RuntimeVersion: "1", RuntimeApiVersion: "v1"}, nil
}

// PullImage implements CRI.
func (r *Runtime) PullImage(ctx context.Context, request *cri.PullImageRequest) (*cri.PullImageResponse, error) {
	return &cri.PullImageResponse{ImageRef: request.GetImage().GetImage()}, sleep(ctx, r.PullTakes)
}

// RunPodSandbox implements CRI.
func (r *Runtime) RunPodSandbox(_ context.Context, request *cri.RunPodSandboxRequest) (*cri.RunPodSandboxResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := &sandbox{id: r.newID(), config: request.GetConfig(), containers: map[string]*container{}}
	r.sandboxes[s.id] = s
	return &cri.RunPodSandboxResponse{PodSandboxId: s.id}, nil
}

// StopPodSandbox kills whatever runs.
func (r *Runtime) StopPodSandbox(_ context.Context, request *cri.StopPodSandboxRequest) (*cri.StopPodSandboxResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopSandbox(request.GetPodSandboxId())
	return &cri.StopPodSandboxResponse{}, nil
}

func (r *Runtime) stopSandbox(id string) *sandbox {
	s := find(r.sandboxes, id)
	if s != nil {
		s.state = cri.PodSandboxState_SANDBOX_NOTREADY
		for _, c := range s.containers {
			r.exit(c, killed)
		}
	}
	return s
}

// RemovePodSandbox removes the sandbox's containers too.
func (r *Runtime) RemovePodSandbox(_ context.Context, request *cri.RemovePodSandboxRequest) (*cri.RemovePodSandboxResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := r.stopSandbox(request.GetPodSandboxId()); s != nil {
		for id := range s.containers {
			delete(r.containers, id)
		}
		delete(r.sandboxes, s.id)
	}
	return &cri.RemovePodSandboxResponse{}, nil
}

// ListPodSandbox implements CRI, with no filter.
func (r *Runtime) ListPodSandbox(context.Context, *cri.ListPodSandboxRequest) (*cri.ListPodSandboxResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	reply := &cri.ListPodSandboxResponse{}
	for _, s := range r.sandboxes {
		reply.Items = append(reply.Items, &cri.PodSandbox{
			Id: s.id, Metadata: s.config.GetMetadata(), State: s.state, Labels: s.config.GetLabels(), Annotations: s.config.GetAnnotations(),
		})
	}
	return reply, nil
}

// ListContainers implements CRI, and filters by sandbox.
func (r *Runtime) ListContainers(_ context.Context, request *cri.ListContainersRequest) (*cri.ListContainersResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	containers, reply := r.containers, &cri.ListContainersResponse{}
	if id := request.GetFilter().GetPodSandboxId(); id != "" {
		s := find(r.sandboxes, id)
		if s == nil {
			return reply, nil
		}
		containers = s.containers
	}
	for _, c := range containers {
		reply.Containers = append(reply.Containers, &cri.Container{
			Id: c.id, PodSandboxId: c.sandbox.id, Metadata: c.config.GetMetadata(), State: c.state, CreatedAt: c.created.UnixNano(),
			Image: c.config.GetImage(), ImageRef: c.config.GetImage().GetImage(), ImageId: c.config.GetImage().GetImage(),
			Labels: c.config.GetLabels(), Annotations: c.config.GetAnnotations(),
		})
	}
	return reply, nil
}

// ContainerStatus implements CRI.
func (r *Runtime) ContainerStatus(_ context.Context, request *cri.ContainerStatusRequest) (*cri.ContainerStatusResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := find(r.containers, request.GetContainerId())
	if c == nil {
		return nil, notFound("container", request.GetContainerId())
	}
	reply := &cri.ContainerStatus{
		Id: c.id, Metadata: c.config.GetMetadata(), State: c.state, CreatedAt: c.created.UnixNano(), FinishedAt: c.finishedAt, ExitCode: c.code,
		Image: c.config.GetImage(), ImageRef: c.config.GetImage().GetImage(), Mounts: c.config.GetMounts(),
		Labels: c.config.GetLabels(), Annotations: c.config.GetAnnotations(),
	}
	if c.config.GetLogPath() != "" {
		reply.LogPath = path.Join(c.sandbox.config.GetLogDirectory(), c.config.GetLogPath())
	}
	return &cri.ContainerStatusResponse{Status: reply}, nil
}
