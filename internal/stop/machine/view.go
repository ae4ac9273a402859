package machine

import (
	"slices"
	"time"

	"github.com/crishim/crishim/internal/node/pods"
)

// view is what rules ask their questions of. None of its methods changes anything.
type view struct {
	machine *Machine
	Facts
}

// container is a copy of all that is known of one container.
type container struct {
	pods.Container
	progress
}

func (c container) alive() bool { return c.Running() && c.phase != stopped }

// driven reports whether anyone is seeing the container's stop through.
func (c container) driven() bool { return c.driver == caller || c.driver == crishim }

// hasSilentHook reports whether its preStop hook is a sleep or an HTTP request, which make no CRI call.
func (c container) hasSilentHook() bool { return c.PreStop != nil && c.PreStop.Exec == nil }

func (c container) hasSleepHook() bool { return c.PreStop != nil && c.PreStop.Sleep != nil }

// container returns one that is not running if the pod no longer has it.
func (v view) container(id string) container {
	c, _ := v.Pod.Container(id)
	c.ID = id
	return v.withProgress(c)
}

func (v view) withProgress(c pods.Container) container {
	if p := v.machine.progress[c.ID]; p != nil {
		return container{c, *p}
	}
	return container{Container: c}
}

// containers yields the pod's containers.
func (v view) containers(yield func(container) bool) {
	for _, c := range v.Pod.Containers {
		if !yield(v.withProgress(c)) {
			return
		}
	}
}

// any reports whether a test holds for one of the pod's containers.
func (v view) any(test func(container) bool) bool {
	return slices.ContainsFunc(v.Pod.Containers, func(c pods.Container) bool { return test(v.withProgress(c)) })
}

// before reports whether a time is still to come.
func (v view) before(t time.Time) bool { return v.Now.Before(t) }

func (v view) isLivingApp(c container) bool {
	return c.alive() && v.Plan.TakesPart(c.Name) && !v.Plan.Sidecar(c.Name)
}
