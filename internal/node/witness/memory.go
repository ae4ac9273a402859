package witness

import (
	"context"
	"regexp"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/kernel"
	"github.com/crishim/crishim/internal/wire"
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

// emptyDir matches where the kubelet keeps such a volume, or mounts a subPath of any. The group is its name.
var emptyDir = regexp.MustCompile(`/(?:volumes/kubernetes\.io~empty-dir|volume-subpaths)/([-a-z0-9]+)(?:/|$)`)

// noteMemoryVolume records the largest memory-backed volume of a container that has ended badly, if
// its files take half of the container's limit. They count against that, and outlast a restart. It needs mu.
func (w *Witness) noteMemoryVolume(s subject, status wire.Container, mounts []wire.Mount) {
	record := journal.Record{Event: journal.MemoryVolume, ContainerID: s.ID, LimitBytes: s.memoryLimit}
	if record.LimitBytes == 0 || (status.ExitCode == 0 && status.Reason != "OOMKilled") {
		return
	}
	w.env.Go(func(context.Context) {
		for _, mount := range mounts {
			if name := emptyDir.FindStringSubmatch(mount.HostPath); name != nil {
				if used := kernel.MemoryUsedBy(mount.HostPath); used > record.UsedBytes {
					record.Volume, record.UsedBytes = name[1], used
				}
			}
		}
		if record.UsedBytes >= record.LimitBytes/2 {
			w.record(s.pod, record)
		}
	})
}
