package dedupe

import (
	"bytes"
	"path"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/wire"
)

const (
	maxRemovals    = 4096
	maxStatuses    = 1024
	maxStatusBytes = 32 << 10
	// rememberFor is how long removals are absorbed, and replayFor how long
	// statuses are replayed. The kubelet's repeats come within seconds.
	rememberFor = 2 * time.Minute
	replayFor   = 30 * time.Second
	sweepEvery  = 15 * time.Second
)

// memory is what is known of removed containers. It is safe for concurrent use.
//
// The kubelet deletes every file that matches a status's LogPath + "*". With
// no LogPath that is its working directory, and with a stale one the log of a
// recreated static pod. So replayable is strict.
type memory struct {
	statuses  *lru.Cache[string, lastStatus] // by container
	logOwners *lru.Cache[string, string]     // by log path; "" while one is created

	mu       sync.Mutex // orders the changes to one removal, and to a log's owner
	removals *lru.Cache[string, removal]
	// sweeps says that a sweep is due, which it is for as long as there are removals.
	sweeps bool
}

type lastStatus struct {
	body    []byte
	logPath string
}

type removal struct {
	pod  pods.Pod // as it was before
	done bool     // or else in flight
	at   time.Time
}

func newMemory() *memory {
	// New fails only for a size below 1.
	statuses, _ := lru.New[string, lastStatus](maxStatuses)
	logOwners, _ := lru.New[string, string](maxRemovals)
	removals, _ := lru.New[string, removal](maxRemovals)
	return &memory{statuses: statuses, logOwners: logOwners, removals: removals}
}

func (m *memory) removal(id string) (removal, bool) {
	r, ok := m.removals.Peek(id)
	if !ok || time.Since(r.at) > rememberFor {
		return removal{}, false
	}
	return r, true
}

// beginRemoval notes a removal in flight. A failure is never remembered.
func (m *memory) beginRemoval(id string, pod pods.Pod) (end func(succeeded bool)) {
	unlessDone := func(change func()) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if r, _ := m.removal(id); !r.done {
			change()
		}
	}
	unlessDone(func() {
		if m.removals.Add(id, removal{pod: pod, at: time.Now()}); !m.sweeps {
			m.sweeps = true
			time.AfterFunc(sweepEvery, m.sweep)
		}
	})
	return func(succeeded bool) {
		unlessDone(func() {
			if succeeded {
				m.removals.Add(id, removal{pod: pod, done: true, at: time.Now()})
			} else {
				m.removals.Remove(id)
			}
		})
	}
}

// sweep lets go of what has expired. The bounds alone would keep thousands of pods that are long gone.
func (m *memory) sweep() {
	m.mu.Lock()
	defer m.mu.Unlock()
	unreplayed := map[string]bool{}
	for _, id := range m.removals.Keys() {
		r, _ := m.removals.Peek(id)
		if unreplayed[id] = time.Since(r.at) > replayFor; unreplayed[id] {
			m.statuses.Remove(id)
		}
		if time.Since(r.at) > rememberFor {
			m.removals.Remove(id)
		}
	}
	for _, logPath := range m.logOwners.Keys() {
		if owner, _ := m.logOwners.Peek(logPath); unreplayed[owner] {
			m.logOwners.Remove(logPath)
		}
	}
	if m.sweeps = m.removals.Len() > 0; m.sweeps {
		time.AfterFunc(sweepEvery, m.sweep)
	}
}

// keep stores a ContainerStatusResponse if it may be replayed later.
func (m *memory) keep(reply []byte) {
	if _, state := wire.StatusState(reply); state != cri.ContainerState_CONTAINER_EXITED {
		return
	}
	status, ok := wire.Status(reply)
	if ok && path.IsAbs(status.LogPath) && status.FromKubelet() && len(reply) <= maxStatusBytes {
		m.statuses.Add(status.ID, lastStatus{bytes.Clone(reply), path.Clean(status.LogPath)})
	}
}

func (m *memory) claim(logPath, id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.logOwners.Add(logPath, id)
}

// replayable returns the last status of a container whose removal has begun.
func (m *memory) replayable(id string) ([]byte, pods.Pod, bool) {
	r, removed := m.removal(id)
	last, kept := m.statuses.Peek(id)
	owner, claimed := m.logOwners.Peek(last.logPath)
	return last.body, r.pod, removed && kept && time.Since(r.at) <= replayFor && (!claimed || owner == id)
}
