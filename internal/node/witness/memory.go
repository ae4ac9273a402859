package witness

import (
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/kernel"
)

// memoryWatch finds the processes that are killed for memory in containers that live on.
type memoryWatch struct {
	// total is the kernel's count at the last round.
	total int64
	// suspects had lost a process by the last round, which was at found. One
	// whose PID 1 was the victim is gone by the next.
	suspects map[string]int64
	found    time.Time
}

// checkMemory reads one small file, unless the kernel has killed something.
func (w *Witness) checkMemory() {
	m := &w.memory
	total, _ := kernel.OOMKills(w.root)
	if total == m.total && len(m.suspects) == 0 {
		return
	}
	suspects := map[string]int64{}
	for id, kills := range kernel.OOMKillsByContainer(w.root) {
		w.with(id, func(s subject) {
			if !s.Running() {
				return
			}
			if confirmed := m.suspects[id]; confirmed > s.oomKills {
				s.oomKills, s.troubled = confirmed, true
				w.profile(s, "")
				w.record(s.pod, journal.Record{Event: journal.ChildKilled, Time: m.found, ContainerID: id, Count: confirmed, LimitBytes: s.memoryLimit})
			}
			if kills > s.oomKills {
				suspects[id] = kills
			}
		})
	}
	m.total, m.suspects, m.found = total, suspects, time.Now()
}
