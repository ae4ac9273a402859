package pods

import (
	"maps"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
)

const (
	maxObjects = 2 * MaxPods
	// keepGone covers a RunPodSandbox that is in flight when its pod is deleted.
	keepGone = 5 * time.Minute
)

// Sighting is the API server's word on one pod.
type Sighting struct {
	Namespace, Name, UID string
	// Object's Deletion is ignored: the registry times deletions.
	Object
	// Grace is the deletion's grace in seconds, and nil if the pod is not deleted.
	Grace *int64
	// SpecGrace is the spec's terminationGracePeriodSeconds.
	SpecGrace int64
	// Gone says that no more will be heard of the pod. That alone stops nothing.
	Gone bool
}

type objectEntry struct {
	Object
	name podName
	gone time.Time
}

// Sight takes in one event of the watch.
func (r *Registry) Sight(s Sighting) {
	defer r.waiters.wake(s.UID)
	r.write(func() (changed []string) {
		entry := &objectEntry{Object: s.Object, name: podName{s.Namespace, s.Name}}
		var before Deletion
		if known := r.objects[s.UID]; known != nil {
			before = known.Deletion
		}
		if entry.Deletion = before; s.Grace != nil {
			before.Lenient = before.Lenient || r.disrupted
			entry.Deletion = before.With(time.Now(), grace.Clamp(*s.Grace))
			if d := &entry.Deletion; d.Lenient && before.Seen.IsZero() && d.Grace != 0 {
				d.Grace = max(d.Grace, grace.Clamp(s.SpecGrace)) // this may be a second delete, and the first one missed
			}
		}
		if s.Gone {
			entry.gone = time.Now()
		}
		r.setObject(s.UID, entry)

		for _, sandbox := range r.sandboxesOf(s.UID, entry.name) {
			changed = append(changed, sandbox.Sandbox)
			// The kubelet ends every deletion with a grace of 0, which is no news.
			if entry.Deletion != before && sandbox.Running() {
				r.record(sandbox.Stamp(journal.Record{
					Event: journal.Deleted, Asked: s.Grace, Deadline: entry.Deletion.Seen.Add(grace.Duration(*s.Grace)),
				}))
			}
		}
		return changed
	})
}

// Relisted notes that the API server has only the pods with these UIDs.
func (r *Registry) Relisted(present map[string]bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for uid, entry := range r.objects {
		if !present[uid] && entry.gone.IsZero() {
			entry.gone = time.Now()
		}
	}
}

// NodeDisrupted notes whether Karpenter is taking this node out of service.
func (r *Registry) NodeDisrupted(disrupted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.disrupted = disrupted
	for _, entry := range r.objects {
		if disrupted && !entry.Deletion.Seen.IsZero() {
			entry.Deletion.Lenient = true
		}
	}
}

// Forced returns the force-deleted pods that still have running containers.
func (r *Registry) Forced() (found []Pod) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for uid, name := range r.forced {
		for _, s := range r.sandboxesOf(uid, name) {
			if s.Running() {
				found = append(found, r.withObject(s.Pod))
			}
		}
	}
	return found
}

// The methods below need mu.

func (r *Registry) setObject(uid string, entry *objectEntry) {
	if r.objects[uid] == nil && len(r.objects) >= maxObjects {
		if r.pruneObjects(0); len(r.objects) >= maxObjects {
			return
		}
	}
	r.objects[uid] = entry
	if !entry.Deletion.Forced.IsZero() && r.sandboxesOf(uid, entry.name) != nil {
		r.forced[uid] = entry.name
	}
}

func (r *Registry) sandboxesOf(uid string, name podName) (found []*sandboxEntry) {
	for _, s := range r.named[name] {
		if s.UID == uid {
			found = append(found, s)
		}
	}
	return found
}

func (r *Registry) pruneObjects(goneFor time.Duration) {
	maps.DeleteFunc(r.objects, func(uid string, entry *objectEntry) bool {
		return !entry.gone.IsZero() && time.Since(entry.gone) >= goneFor && r.sandboxesOf(uid, entry.name) == nil
	})
}
