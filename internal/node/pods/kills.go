package pods

import (
	"context"
	"maps"
	"time"
)

// OnKillDue adds a listener, which hears of each container that comes to have a time
// at which it will be killed. It must not block. Add it before calls flow.
func (r *Registry) OnKillDue(listener func(container string)) {
	r.killListeners = append(r.killListeners, listener)
}

// SetKills passes on the machine's word of when a pod's containers will be killed.
func (r *Registry) SetKills(sandbox string, kills map[string]time.Time) {
	var before map[string]time.Time
	r.mu.Lock()
	s := r.sandboxes[sandbox]
	if s != nil {
		before, s.Kills = s.Kills, kills
	}
	r.mu.Unlock()
	if s == nil || maps.Equal(before, kills) {
		return
	}
	r.waiters.wake(sandbox)
	for id := range kills {
		if _, known := before[id]; !known {
			for _, listener := range r.killListeners {
				listener(id)
			}
		}
	}
}

// AwaitKill returns a lead before a container is killed, with the time of that kill. It follows the
// time as it moves. It fails once the container has exited, or is no longer to be killed.
func (r *Registry) AwaitKill(ctx context.Context, container string, lead time.Duration) (at time.Time, due bool) {
	killIn := func(pod Pod) time.Time {
		if c, _ := pod.Container(container); c.Running() {
			return pod.Kills[container]
		}
		return time.Time{}
	}
	for ctx.Err() == nil {
		pod, _ := r.PodOf(container)
		if at = killIn(pod); at.IsZero() || time.Until(at) <= lead {
			return at, !at.IsZero()
		}
		waiting, cancel := context.WithDeadline(ctx, at.Add(-lead))
		r.AwaitPod(waiting, pod.Sandbox, func(now Pod) bool { return !killIn(now).Equal(at) })
		cancel()
	}
	return time.Time{}, false
}
