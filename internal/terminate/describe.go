package terminate

import "time"

// Ending is the progress of one pod.
type Ending struct {
	Namespace  string     `json:"namespace"`
	Pod        string     `json:"pod"`
	UID        string     `json:"uid"`
	Containers []Progress `json:"containers"`
}

// Progress says what one container is waiting for.
type Progress struct {
	Name     string    `json:"name"`
	WaitsFor string    `json:"waitsFor"`
	Deadline time.Time `json:"deadline,omitzero"`
}

// Describe tells what each running container that is ending waits for.
func (m *Machine) Describe(facts Facts) Ending {
	s := &step{Machine: m, Facts: facts}
	ending := Ending{Namespace: s.Pod.Namespace, Pod: s.Pod.Name, UID: s.Pod.UID}
	for _, c := range s.Pod.Containers {
		t := m.tracks[c.ID]
		if t == nil || !s.alive(c) {
			continue
		}
		progress := Progress{Name: c.Name, Deadline: s.deadline(c).at}
		switch {
		case !t.signalled.IsZero():
			progress.WaitsFor = "its own exit, after SIGTERM"
		case t.held.on.ID != "":
			progress.WaitsFor = t.held.on.Name + " to exit"
		case t.hook.kind == PreStop && t.hook.running():
			progress.WaitsFor = "its preStop hook"
		case s.Pod.Deleted():
			progress.WaitsFor = "the kubelet's stop"
		default:
			continue
		}
		if progress.Deadline.IsZero() {
			progress.Deadline = s.deletionDeadline()
		}
		ending.Containers = append(ending.Containers, progress)
	}
	return ending
}
