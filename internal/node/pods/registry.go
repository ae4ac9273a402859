package pods

import (
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/proxy"
)

// Past these limits, new pods and containers stay unknown and their calls are forwarded.
const (
	MaxPods       = 4096
	MaxContainers = 16384
)

// Registry is what is known of the node. It is safe for concurrent use, and
// holds no lock across a call to the runtime or to its listener.
type Registry struct {
	// These do not change once calls flow.
	runtime proxy.Caller
	breaker *proxy.Breaker
	record  func(journal.Record)
	changed func(sandbox string)

	killListeners []func(container string)

	listing singleflight.Group
	// waiters are those in Await, and polled the sandboxes in Poll.
	waiters, polled waiters
	pollWanted      chan struct{}

	mu         sync.RWMutex
	sandboxes  map[string]*sandboxEntry
	containers map[string]*containerEntry
	named      map[podName][]*sandboxEntry
	objects    map[string]*objectEntry // by UID
	forced     map[string]podName      // by UID: seen with a grace of 0, and still with a sandbox
	disrupted  bool
}

type podName struct{ namespace, name string }

type sandboxEntry struct {
	Pod     // its Containers are copied on write
	learned time.Time
}

type containerEntry struct {
	sandbox      *sandboxEntry
	learned      time.Time
	exitRecorded bool
}

// NewRegistry returns an empty registry, which lists runtime when it must and
// records deletions and exits.
func NewRegistry(runtime proxy.Caller, breaker *proxy.Breaker, record func(journal.Record)) *Registry {
	return &Registry{
		runtime: runtime, breaker: breaker, record: record, changed: func(string) {}, pollWanted: make(chan struct{}, 1),
		sandboxes: map[string]*sandboxEntry{}, containers: map[string]*containerEntry{},
		named: map[podName][]*sandboxEntry{}, objects: map[string]*objectEntry{}, forced: map[string]podName{},
	}
}

// OnChange sets the one listener, which hears of each sandbox whose snapshot
// has changed. Call it before any other method.
func (r *Registry) OnChange(changed func(sandbox string)) { r.changed = changed }

// Pod returns the pod of a sandbox, by its full ID.
func (r *Registry) Pod(sandbox string) (Pod, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.snapshot(r.sandboxes[sandbox])
}

// PodOf returns the pod of a container, by its full ID.
func (r *Registry) PodOf(container string) (Pod, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if c := r.containers[container]; c != nil {
		return r.snapshot(c.sandbox)
	}
	return Pod{}, false
}

// Named returns the sandboxes of all pods that have had one name.
func (r *Registry) Named(namespace, name string) (found []Pod) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, s := range r.named[podName{namespace, name}] {
		pod, _ := r.snapshot(s)
		found = append(found, pod)
	}
	return found
}

// Sandboxes returns the IDs of all that are known.
func (r *Registry) Sandboxes() []string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Collect(maps.Keys(r.sandboxes))
}

// Size returns how many sandboxes and containers are known.
func (r *Registry) Size() (sandboxes, containers int) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return len(r.sandboxes), len(r.containers)
}

// Seed adds a pod that an earlier process knew, so that its deadlines hold
// before the runtime and the API server have been heard from.
func (r *Registry) Seed(pod Pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	containers, object := pod.Containers, pod.API
	pod.Containers, pod.API = nil, Object{}
	r.addSandbox(pod)
	for _, c := range containers {
		r.addContainer(pod.Sandbox, c)
	}
	switch watched := r.objects[pod.UID]; {
	case watched != nil && !object.Deletion.Seen.IsZero(): // that process saw the deletion first
		watched.Deletion = object.Deletion
	case watched == nil && object.Regular != nil:
		object.Annotations = pod.Annotations
		r.setObject(pod.UID, &objectEntry{Object: object, name: podName{pod.Namespace, pod.Name}, gone: time.Now()})
	}
}

// The methods below need mu.

func (r *Registry) snapshot(s *sandboxEntry) (Pod, bool) {
	if s == nil {
		return Pod{}, false
	}
	return r.withObject(s.Pod), true
}

func (r *Registry) withObject(pod Pod) Pod {
	if object := r.objects[pod.UID]; object != nil {
		return pod.With(object.Object)
	}
	return pod
}

func (r *Registry) addSandbox(pod Pod) {
	if pod.Sandbox == "" || r.sandboxes[pod.Sandbox] != nil || len(r.sandboxes) >= MaxPods {
		return
	}
	s, name := &sandboxEntry{Pod: pod, learned: time.Now()}, podName{pod.Namespace, pod.Name}
	r.sandboxes[pod.Sandbox], r.named[name] = s, append(r.named[name], s)
}

func (r *Registry) dropSandbox(id string) {
	s := r.sandboxes[id]
	if s == nil {
		return
	}
	for _, c := range s.Containers {
		delete(r.containers, c.ID)
	}
	delete(r.sandboxes, id)
	name := podName{s.Namespace, s.Name}
	if r.named[name] = slices.DeleteFunc(r.named[name], func(other *sandboxEntry) bool { return other == s }); len(r.named[name]) == 0 {
		delete(r.named, name)
	}
	if r.sandboxesOf(s.UID, name) == nil {
		delete(r.forced, s.UID)
	}
}

// addContainer adds or updates a container, and reports whether that was news.
func (r *Registry) addContainer(sandbox string, c Container) bool {
	if r.containers[c.ID] != nil {
		return r.updateContainer(c.ID, func(known *Container) {
			advance(known, c.State)
			if known.Seeded {
				c.State, c.Started, c.Finished, c.StatusRead, c.Killed = known.State, known.Started, known.Finished, known.StatusRead, known.Killed
				*known = c
			}
		})
	}
	s := r.sandboxes[sandbox]
	if s == nil || c.ID == "" || len(r.containers) >= MaxContainers {
		return false
	}
	s.Containers = append(slices.Clip(s.Containers), c)
	r.containers[c.ID] = &containerEntry{sandbox: s, learned: time.Now()}
	return true
}

func (r *Registry) updateContainer(id string, update func(*Container)) bool {
	entry := r.containers[id]
	if entry == nil {
		return false
	}
	s := entry.sandbox
	i := s.index(id)
	c := s.Containers[i]
	if update(&c); c == s.Containers[i] {
		return false
	}
	s.Containers = slices.Clone(s.Containers)
	s.Containers[i] = c
	return true
}

func (r *Registry) dropContainer(id string) {
	if entry := r.containers[id]; entry != nil {
		s := entry.sandbox
		s.Containers = slices.DeleteFunc(slices.Clone(s.Containers), func(c Container) bool { return c.ID == id })
		delete(r.containers, id)
	}
}

// advance moves a state only forwards, because replies overtake each other.
func advance(c *Container, state cri.ContainerState) {
	if c.State != cri.ContainerState_CONTAINER_EXITED && state != cri.ContainerState_CONTAINER_CREATED {
		if c.State = state; state == cri.ContainerState_CONTAINER_EXITED {
			c.Finished = time.Now()
		}
	}
}
