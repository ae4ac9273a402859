package poststart

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"github.com/crishim/crishim/internal/wire"
)

const (
	// suffix has the version of a hook's file, which holds its ExecSync request.
	suffix = ".v1"
	// touchEvery is how often a running hook's file is touched, so that its time tells when the process died.
	touchEvery = time.Second
)

// store has a file for each postStart hook in flight. A command may hold secrets,
// so the folder belongs in memory, as /run is, and a file lasts only as long as
// its hook. A hook whose file cannot be written is simply not guarded.
//
// It is safe for concurrent use.
type store struct {
	dir string

	mu sync.Mutex
	// left has the hooks that the last process died in, by container ID.
	left map[string]leftHook
}

type leftHook struct {
	request   []byte
	lastAlive time.Time
	// preStop is the kubelet's request for that hook, if it has been failed.
	preStop []byte
}

// openStore takes in the files of the last process, and removes them.
func openStore(dir string) *store {
	s := &store{dir: dir, left: map[string]leftHook{}}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		request, _ := os.ReadFile(filepath.Join(dir, entry.Name()))
		info, err := entry.Info()
		if id, ok := wire.ID(request); ok && err == nil && strings.HasSuffix(entry.Name(), suffix) {
			s.left[id] = leftHook{request: request, lastAlive: info.ModTime()}
		}
	}
	_ = os.RemoveAll(dir)
	return s
}

// keep saves a hook until the returned function is called.
func (s *store) keep(id string, request []byte) (ended func()) {
	path := filepath.Join(s.dir, filepath.Base(id)+suffix)
	if os.MkdirAll(s.dir, 0o700) != nil || renameio.WriteFile(path, request, 0o600, renameio.WithTempDir(s.dir)) != nil {
		return func() {}
	}
	done := make(chan struct{})
	go func() {
		for {
			_ = os.Chtimes(path, time.Time{}, time.Now())
			select {
			case <-done:
				return
			case <-time.After(touchEvery):
			}
		}
	}()
	return func() {
		close(done)
		_ = os.Remove(path)
	}
}

func (s *store) cutOff(id string) (leftHook, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	hook, ok := s.left[id]
	return hook, ok
}

func (s *store) owePreStop(id string, request []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if hook, ok := s.left[id]; ok {
		hook.preStop = request
		s.left[id] = hook
	}
}

func (s *store) forgetCutOff(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.left, id)
}
