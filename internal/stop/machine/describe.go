package machine

import (
	"cmp"
	"time"
)

// Status is the progress of one pod.
type Status struct {
	Namespace  string            `json:"namespace"`
	Pod        string            `json:"pod"`
	UID        string            `json:"uid"`
	Containers []ContainerStatus `json:"containers"`
}

// ContainerStatus says what one container is waiting for.
type ContainerStatus struct {
	Name     string    `json:"name"`
	WaitsFor string    `json:"waitsFor"`
	Deadline time.Time `json:"deadline,omitzero"`
}

// Describe tells what each running container that is ending waits for.
func (m *Machine) Describe(facts Facts) Status {
	v := m.viewOf(facts)
	status := Status{Namespace: v.Pod.Namespace, Pod: v.Pod.Name, UID: v.Pod.UID}
	for c := range v.containers {
		if waitsFor := v.waitsFor(c); c.alive() && waitsFor != "" {
			status.Containers = append(status.Containers, ContainerStatus{c.Name, waitsFor, cmp.Or(v.deadline(c).at, v.deletionDeadline())})
		}
	}
	return status
}

func (v view) waitsFor(c container) string {
	h := c.hold
	if c.preStop.outcome == owed {
		h = c.preStop.hold
	}
	switch {
	case c.phase == signalled:
		return "its own exit, after SIGTERM"
	case h.on != "":
		return v.container(h.on).Name + " to exit"
	case h.kind == forTraffic, h.kind == forFloor:
		return "requests to cease"
	case c.awaitsHook():
		return "its preStop hook"
	case v.Pod.Deleted():
		return "the kubelet's stop"
	}
	return ""
}
