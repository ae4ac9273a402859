package pods

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Await returns true once done does, and false if ctx ends first. It asks at
// once, and again after each change to the pod that key names: a sandbox's ID
// or, for what the API server says, a pod's UID.
func (r *Registry) Await(ctx context.Context, key string, done func() bool) bool {
	changed := make(chan struct{}, 1)
	defer r.waiters.add(key, changed)()
	for !done() {
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// AwaitPod is Await for a test of one sandbox. One that is not known is the zero Pod.
func (r *Registry) AwaitPod(ctx context.Context, sandbox string, done func(Pod) bool) bool {
	return r.Await(ctx, sandbox, func() bool {
		pod, _ := r.Pod(sandbox)
		return done(pod)
	})
}

// waiters is a set of channels for each key. It is safe for concurrent use.
type waiters struct {
	mu    sync.Mutex
	byKey map[string][]chan struct{}
}

func (w *waiters) add(key string, waiter chan struct{}) (remove func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byKey == nil {
		w.byKey = map[string][]chan struct{}{}
	}
	w.byKey[key] = append(w.byKey[key], waiter)
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.byKey[key] = slices.DeleteFunc(w.byKey[key], func(other chan struct{}) bool { return other == waiter }); len(w.byKey[key]) == 0 {
			delete(w.byKey, key)
		}
	}
}

func (w *waiters) wake(key string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, waiter := range w.byKey[key] {
		nudge(waiter)
	}
}

func (w *waiters) keys() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.byKey))
}

func nudge(waiter chan struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}

// Exited takes in the kernel's word that a container's process has ended,
// which on a busy node comes seconds before the runtime's.
func (r *Registry) Exited(container string) {
	r.writeContainer(container, func(*containerEntry) bool {
		return r.updateContainer(container, func(c *Container) { advance(c, cri.ContainerState_CONTAINER_EXITED) })
	})
}

// One poll serves all who ask. For several pods it lists the whole node, which costs more.
const (
	pollOneEvery = 100 * time.Millisecond
	pollAllEvery = 250 * time.Millisecond
	pollTimeout  = 2 * time.Second
)

// Poll has the registry list a sandbox's containers until stop is called. It
// is for exits of which neither a reply nor the kernel will tell.
func (r *Registry) Poll(sandbox string) (stop func()) {
	defer nudge(r.pollWanted)
	return r.polled.add(sandbox, nil)
}

// RunPoll serves Poll until ctx ends.
func (r *Registry) RunPoll(ctx context.Context) {
	for {
		var next <-chan time.Time
		wanted := r.pollWanted
		if sandboxes := r.polled.keys(); len(sandboxes) > 0 {
			scope, pause := sandboxes[0], pollOneEvery
			if len(sandboxes) > 1 {
				scope, pause = "", pollAllEvery
			}
			listing, cancel := context.WithTimeout(ctx, pollTimeout)
			_ = r.Refresh(listing, scope) // on failure what is known stands, and every wait has its own bound
			cancel()
			next, wanted = time.After(pause), nil
		}
		select {
		case <-ctx.Done():
			return
		case <-next:
		case <-wanted:
		}
	}
}
