package journal

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// followEvery is how often Follow looks for new lines.
const followEvery = 200 * time.Millisecond

// Reader reads the log, oldest first. It needs no running crishim.
type Reader struct {
	// Damaged counts the lines that could not be read, and Newer those of a
	// later schema. Each costs only itself.
	Damaged, Newer int

	dir string
	// current is the newest file that was opened, and partial the start of a
	// line whose end is not in it yet.
	current *os.File
	partial []byte
}

// NewReader reads the log under a state directory. Close it afterwards.
func NewReader(dir string) *Reader { return &Reader{dir: dir} }

// Close releases the open file.
func (r *Reader) Close() {
	if r.current != nil {
		_ = r.current.Close()
	}
}

// Read visits the records that were added since the last Read.
func (r *Reader) Read(visit func(Record) error) error {
	files, err := r.openNewer()
	defer func() {
		for _, f := range files {
			if f != r.current {
				_ = f.Close()
			}
		}
	}()
	if err != nil {
		return err
	}
	if err := r.readCurrent(visit); err != nil {
		return err
	}
	for _, f := range files {
		if len(r.partial) > 0 {
			r.Damaged++
		}
		r.Close()
		r.current, r.partial = f, nil
		if err := r.readCurrent(visit); err != nil {
			return err
		}
	}
	return nil
}

// Follow reads on, across rotations, until ctx ends.
func (r *Reader) Follow(ctx context.Context, visit func(Record) error) error {
	for {
		if err := r.Read(visit); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(followEvery):
		}
	}
}

// openNewer opens the files that follow the current one. It opens the newest
// first and compares identities, so that a rotation meanwhile loses nothing.
func (r *Reader) openNewer() (files []*os.File, err error) {
	open := func(name string) error {
		f, err := os.Open(filepath.Join(r.dir, name))
		if err == nil {
			files = append(files, f)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("read the call log: %w", err)
		}
		return nil
	}
	if _, err := os.Stat(r.dir); err != nil {
		return nil, fmt.Errorf("no call log (is --state-dir right?): %w", err)
	}
	if err := open(currentFile); err != nil {
		return nil, err
	}
	rotated, _ := fs.Glob(os.DirFS(r.dir), rotatedFiles)
	for _, name := range slices.Backward(rotated) {
		if err := open(name); err != nil {
			return files, err
		}
	}

	var newer []*os.File
	reached := false
	for _, f := range files {
		reached = reached || sameFile(f, r.current)
		if n := len(newer); reached || (n > 0 && sameFile(f, newer[0])) {
			_ = f.Close()
			continue
		}
		newer = append(newer, f)
	}
	slices.Reverse(newer)
	return newer, nil
}

func sameFile(a, b *os.File) bool {
	infoA, errA := a.Stat()
	infoB, errB := b.Stat()
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func (r *Reader) readCurrent(visit func(Record) error) error {
	if r.current == nil {
		return nil
	}
	for lines := bufio.NewReader(r.current); ; {
		chunk, err := lines.ReadBytes('\n')
		r.partial = append(r.partial, chunk...)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read the call log: %w", err)
		}
		record, ok := r.decode(bytes.TrimSpace(r.partial))
		r.partial = r.partial[:0]
		if ok {
			if err := visit(record); err != nil {
				return err
			}
		}
	}
}

func (r *Reader) decode(line []byte) (record Record, ok bool) {
	switch err := json.Unmarshal(line, &record); {
	case len(line) == 0:
	case record.Version > Version:
		r.Newer++
	case err != nil || record.Version < 1:
		r.Damaged++
	default:
		ok = true
	}
	return record, ok
}
