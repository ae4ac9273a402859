package terminate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/crishim/crishim/internal/ending"
)

const (
	storeFile    = "deadlines.json"
	storeVersion = 1
	// storePause lets a burst of changes become one write.
	storePause = 20 * time.Millisecond
)

// Boot identifies one run of the kernel. At has a monotonic reading.
type Boot struct {
	ID string
	At time.Time
}

type storeFormat struct {
	Version int               `json:"version"`
	Boot    string            `json:"boot"`
	Pods    []ending.SavedPod `json:"pods"`
}

// store keeps the deadlines of ending pods in a file. Its methods are safe for
// concurrent use, and put never waits for the disk.
type store struct {
	path  string
	boot  Boot
	warn  func(reason string)
	dirty chan struct{}

	mu     sync.Mutex
	pods   map[string]ending.SavedPod
	frozen bool
	err    error // of the last write
}

func newStore(dir string, boot Boot, warn func(string)) *store {
	return &store{
		path: filepath.Join(dir, storeFile), boot: boot, warn: warn,
		dirty: make(chan struct{}, 1), pods: map[string]ending.SavedPod{},
	}
}

// load returns what an earlier process of this boot saved.
func (s *store) load() []ending.SavedPod {
	data, err := os.ReadFile(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var saved []ending.SavedPod
	if err == nil {
		saved, err = decodeStore(data, s.boot.ID)
	}
	if err != nil {
		s.warn(fmt.Sprintf("ignoring the saved deadlines in %s: %v", s.path, err))
	}
	return saved
}

func decodeStore(data []byte, boot string) ([]ending.SavedPod, error) {
	var file storeFormat
	switch err := json.Unmarshal(data, &file); {
	case file.Version > storeVersion:
		return nil, fmt.Errorf("they are of version %d, and this crishim reads up to %d", file.Version, storeVersion)
	case err != nil || file.Version < 1:
		return nil, errors.New("the file is damaged")
	case file.Boot != boot:
		return nil, nil
	}
	return file.Pods, nil
}

// put saves a pod, or with keep unset drops it.
func (s *store) put(sandbox string, pod ending.SavedPod, keep bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, had := s.pods[sandbox]
	if s.frozen || (!keep && !had) || (keep && reflect.DeepEqual(old, pod)) {
		return
	}
	if delete(s.pods, sandbox); keep {
		s.pods[sandbox] = pod
	}
	select {
	case s.dirty <- struct{}{}:
	default:
	}
}

// freeze ignores later changes: the calls that an exit cuts off are still wanted.
func (s *store) freeze() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.frozen = true
}

// run writes each change, and once more when ctx ends.
func (s *store) run(ctx context.Context) {
	for last := false; !last; {
		last = ctx.Err() != nil
		err := s.write()
		s.mu.Lock()
		failing := s.err != nil
		s.err = err
		s.mu.Unlock()
		if err != nil && !failing {
			s.warn(fmt.Sprintf("deadlines will not survive a restart: %v", err))
		}
		if last {
			return
		}
		time.Sleep(storePause)
		select {
		case <-s.dirty:
		case <-ctx.Done():
		}
	}
}

// write replaces the file atomically. It does not sync: the file is of no use
// after a crash of the machine.
func (s *store) write() error {
	s.mu.Lock()
	file := storeFormat{Version: storeVersion, Boot: s.boot.ID, Pods: slices.Collect(maps.Values(s.pods))}
	s.mu.Unlock()
	data, err := json.Marshal(file)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(s.path), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(s.path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(s.path+".new", s.path)
}
