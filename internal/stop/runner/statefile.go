package runner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"
)

const (
	// savePause lets a burst of changes become one write.
	savePause = 20 * time.Millisecond
	// saveRetry is the pause after a write that failed.
	saveRetry = time.Second
)

// stateFile is a JSON file with a version, which is written in the background.
// Its methods are safe for concurrent use.
type stateFile struct {
	path string
	// content returns what to write, or nil to leave the file alone.
	content func() any
	// failed hears of the first error of each run of them.
	failed func(error)

	dirty chan struct{}
	err   atomic.Pointer[error] // of the last write
}

func newStateFile(path string, content func() any, failed func(error)) *stateFile {
	return &stateFile{path: path, content: content, failed: failed, dirty: make(chan struct{}, 1)}
}

// loadState leaves into as it is if there is no file.
func loadState(path string, newest int, into any) error {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return decodeState(data, newest, into)
}

func decodeState(data []byte, newest int, into any) error {
	var header struct{ Version int }
	switch err := json.Unmarshal(data, &header); {
	case header.Version > newest:
		return fmt.Errorf("they are of version %d, and this crishim reads up to %d", header.Version, newest)
	case err != nil || header.Version < 1 || json.Unmarshal(data, into) != nil:
		return errors.New("the file is damaged")
	}
	return nil
}

// changed never waits for the disk.
func (f *stateFile) changed() {
	select {
	case f.dirty <- struct{}{}:
	default:
	}
}

func (f *stateFile) lastErr() error {
	if err := f.err.Load(); err != nil {
		return *err
	}
	return nil
}

// run writes each change until that succeeds, and what is left when ctx ends.
func (f *stateFile) run(ctx context.Context) {
	var retry <-chan time.Time
	for {
		select {
		case <-f.dirty:
		case <-retry:
		case <-ctx.Done():
			if len(f.dirty) > 0 || retry != nil {
				f.save()
			}
			return
		}
		if retry = nil; !f.save() {
			retry = time.After(saveRetry)
		}
		time.Sleep(savePause)
	}
}

func (f *stateFile) save() (ok bool) {
	content := f.content()
	if content == nil {
		return true
	}
	err := writeState(f.path, content)
	if err != nil && f.lastErr() == nil {
		f.failed(err)
	}
	f.err.Store(&err)
	return err == nil
}

// writeState replaces a file atomically. It is not renameio's, which syncs: that could take
// seconds on a busy disk, and the state is of no use after a crash of the machine.
func writeState(path string, content any) error {
	data, err := json.Marshal(content)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
