package pods

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/wire"
)

const (
	// lookupWait is how long a call with an unknown ID waits for a listing.
	lookupWait  = 200 * time.Millisecond
	listTimeout = 10 * time.Second
	// syncEvery bounds how long a removal that bypassed crishim goes unnoticed.
	syncEvery = time.Minute
	syncRetry = 250 * time.Millisecond
)

// Run lists the runtime at once, or as soon as it is there, and then now and
// again until ctx ends.
func (r *Registry) Run(ctx context.Context) {
	for {
		pause := syncEvery
		select {
		case result := <-r.syncSoon():
			if result.Err != nil {
				pause = syncRetry
			}
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// FindContainer resolves an ID, or a unique prefix of one, to a pod and a full
// ID. It lists the runtime for one that is not known, and with wait set it
// waits briefly for the result.
func (r *Registry) FindContainer(ctx context.Context, id string, wait bool) (Pod, string, bool) {
	if pod, ok := r.PodOf(id); ok {
		return pod, id, true
	}
	if r.syncWithin(ctx, wait) {
		id = complete(r, r.containers, id)
	}
	pod, ok := r.PodOf(id)
	return pod, id, ok
}

// FindListed is FindContainer, and also lists the runtime for a container that only saved state tells of.
func (r *Registry) FindListed(ctx context.Context, id string, wait bool) (Pod, string, bool) {
	pod, _ := r.PodOf(id)
	if c, _ := pod.Container(id); c.Seeded {
		r.syncWithin(ctx, wait)
	}
	return r.FindContainer(ctx, id, wait)
}

// FindSandbox is FindContainer for a sandbox's ID.
func (r *Registry) FindSandbox(ctx context.Context, id string, wait bool) (Pod, bool) {
	if pod, ok := r.Pod(id); ok {
		return pod, true
	}
	if r.syncWithin(ctx, wait) {
		id = complete(r, r.sandboxes, id)
	}
	return r.Pod(id)
}

func complete[V any](r *Registry, entries map[string]V, prefix string) string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var matches []string
	for id := range entries {
		if strings.HasPrefix(id, prefix) {
			matches = append(matches, id)
		}
	}
	if len(matches) != 1 {
		return prefix
	}
	return matches[0]
}

// Sync lists everything, and returns once the registry has all that the runtime had at the call.
func (r *Registry) Sync(ctx context.Context) (err error) {
	for range 2 { // the first may join a listing that began earlier
		select {
		case result := <-r.syncSoon():
			if err = result.Err; !result.Shared {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}

func (r *Registry) syncWithin(ctx context.Context, wait bool) bool {
	done := r.syncSoon()
	if !wait {
		return false
	}
	select {
	case result := <-done:
		return result.Err == nil
	case <-time.After(lookupWait):
	case <-ctx.Done():
	}
	return false
}

// syncSoon starts a listing of everything, or joins the one under way.
func (r *Registry) syncSoon() <-chan singleflight.Result {
	return r.listing.DoChan("", func() (_ any, err error) {
		err = errors.New("the listing panicked")
		r.breaker.Do(func() { err = r.sync() })
		return nil, err
	})
}

func (r *Registry) sync() error {
	ctx, cancel := context.WithTimeout(context.Background(), listTimeout)
	defer cancel()
	began := time.Now()
	listed := map[string]Pod{}
	err := r.list(ctx, cri.RuntimeService_ListPodSandbox_FullMethodName, &cri.ListPodSandboxRequest{}, func(entry []byte) {
		pod := newPod(wire.ListedSandbox(entry))
		listed[pod.Sandbox] = pod
	})
	if err != nil {
		return err
	}
	r.write(func() (dropped []string) {
		for id, s := range r.sandboxes {
			if _, ok := listed[id]; !ok && s.learned.Before(began) {
				r.dropSandbox(id)
				dropped = append(dropped, id)
			}
		}
		for _, pod := range listed {
			if s := r.sandboxes[pod.Sandbox]; s != nil { // saved state lacks these
				s.BeforeKill, s.FirstBeforeKill = pod.BeforeKill, pod.FirstBeforeKill
			}
			r.addSandbox(pod)
		}
		r.pruneObjects(keepGone)
		return dropped
	})
	return r.Refresh(ctx, "")
}

// Refresh lists the containers of one sandbox, or of all for "". crishim does not
// use GetContainerEvents, which would steal the kubelet's events on containerd
// 1.7, and whose slow reader stalls containerd 2.
func (r *Registry) Refresh(ctx context.Context, sandbox string) error {
	type listing struct {
		sandbox string
		Container
	}
	began := time.Now()
	var listed []listing
	present := map[string]bool{}
	request := &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: sandbox}}
	err := r.list(ctx, cri.RuntimeService_ListContainers_FullMethodName, request, func(entry []byte) {
		c := wire.ListedContainer(entry)
		listed, present[c.ID] = append(listed, listing{c.Sandbox, newContainer(c)}), true
	})
	if err != nil {
		return err
	}
	r.write(func() []string {
		changed := map[string]bool{}
		for _, s := range r.scope(sandbox) {
			for _, c := range s.Containers {
				if !present[c.ID] && r.containers[c.ID].learned.Before(began) {
					r.dropContainer(c.ID)
					changed[s.Sandbox] = true
				}
			}
		}
		for _, c := range listed {
			if r.addContainer(c.sandbox, c.Container) {
				changed[c.sandbox] = true
			}
		}
		return slices.Collect(maps.Keys(changed))
	})
	return nil
}

// scope needs mu.
func (r *Registry) scope(sandbox string) []*sandboxEntry {
	if sandbox == "" {
		return slices.Collect(maps.Values(r.sandboxes))
	}
	if s := r.sandboxes[sandbox]; s != nil {
		return []*sandboxEntry{s}
	}
	return nil
}

func (r *Registry) list(ctx context.Context, method string, request proto.Message, visit func(entry []byte)) error {
	reply := r.runtime(ctx, method, wire.Encode(request))
	if reply.Err != nil {
		return reply.Err
	}
	defer reply.Body.Free()
	if !wire.Entries(reply.Body, visit) {
		return errors.New("the runtime's list is damaged")
	}
	return nil
}
