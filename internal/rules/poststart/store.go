package poststart

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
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
// The file is locked while its hook runs, since during an upgrade two processes share the folder.
//
// It is safe for concurrent use.
type store struct {
	dir string

	mu sync.Mutex
	// left has the hooks that another process died in, by container ID.
	left map[string]leftHook
}

type leftHook struct {
	request   []byte
	lastAlive time.Time
	// preStop is the kubelet's request for that hook, if it has been failed.
	preStop []byte
}

// openStore takes in the files of processes that have died.
func openStore(dir string) *store {
	s := &store{dir: dir, left: map[string]leftHook{}}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		s.takeIn(filepath.Join(dir, entry.Name()))
	}
	return s
}

func (s *store) path(id string) string { return filepath.Join(s.dir, filepath.Base(id)+suffix) }

// takeIn reads and removes a file, unless its hook still runs. It needs mu.
func (s *store) takeIn(path string) {
	file, err := os.Open(path)
	if err != nil {
		return
	}
	defer file.Close()
	if syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil {
		return
	}
	request, _ := io.ReadAll(file)
	info, err := file.Stat()
	if id, ok := wire.ID(request); ok && err == nil && strings.HasSuffix(path, suffix) {
		s.left[id] = leftHook{request: request, lastAlive: info.ModTime()}
	}
	_ = os.Remove(path)
}

// keep saves a hook until the returned function is called.
func (s *store) keep(id string, request []byte) (ended func()) {
	path := s.path(id)
	if os.MkdirAll(s.dir, 0o700) != nil || renameio.WriteFile(path, request, 0o600, renameio.WithTempDir(s.dir)) != nil {
		return func() {}
	}
	lock, err := os.Open(path)
	if err == nil {
		_ = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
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
		_ = lock.Close()
	}
}

// cutOff also finds the hook of an old process that has died since this one started.
func (s *store) cutOff(id string) (leftHook, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.takeIn(s.path(id))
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
