package machine

import (
	"slices"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/node/pods"
)

// stopOnCompletion stops the sidecars of a pod that asks for it, once its other
// containers have all finished for good.
func stopOnCompletion(v view, c container) takeover {
	if c.Seeded || !v.completed() || !slices.Contains(v.Pod.API.Regular, c.Name) || !v.Plan.Sidecar(c.Name) {
		return takeover{}
	}
	return takeover{at: v.Now, deadline: v.Now.Add(grace.Duration(c.Grace))}
}

func (v view) completed() bool {
	api := v.Pod.API
	if asks, _ := v.Pod.Asks(pods.StopOnCompletion, false); !asks || v.Pod.Deleted() {
		return false
	}
	apps := slices.DeleteFunc(slices.Clone(api.Regular), v.Plan.Sidecar)
	return len(apps) > 0 &&
		!slices.ContainsFunc(apps, func(app string) bool { return !slices.Contains(api.Finished, app) }) &&
		!v.any(func(c container) bool { return c.alive() && slices.Contains(apps, c.Name) })
}
