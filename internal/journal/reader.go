package journal

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Reader reads the log, oldest first. It needs no running crishim, and its
// memory does not grow with the log.
type Reader struct {
	// Keep, if set, sees each line before it is decoded, and false passes over
	// the line. The bytes are valid only during the call.
	Keep func(line []byte) bool
	// Since, if set, passes over the files that were rotated before it. Earlier
	// records in the other files are still visited.
	Since time.Time

	// Damaged counts the lines that could not be read, and Newer those of a
	// later schema. Each costs only itself.
	Damaged, Newer int

	dir     string
	rotated []string // the rotated files that are read, or being read
	current *tail    // the newest file that was opened
	buffer  *bufio.Reader
}

// NewReader reads the log under a state directory. Close it afterwards.
func NewReader(dir string) *Reader {
	return &Reader{dir: dir, buffer: bufio.NewReaderSize(nil, MaxLineBytes)}
}

// Close releases the open file.
func (r *Reader) Close() {
	if r.current != nil {
		_ = r.current.file.Close()
	}
}

// Read visits the records that were added since the last Read.
func (r *Reader) Read(visit func(Record) error) error {
	newer, err := r.openNewer()
	defer func() {
		for _, f := range newer {
			_ = f.Close()
		}
	}()
	if err != nil {
		return err
	}
	for {
		if err := r.readCurrent(visit); err != nil || len(newer) == 0 {
			return err
		}
		if r.current != nil && r.current.torn {
			r.Damaged++
		}
		r.Close()
		r.current, newer = &tail{file: newer[0]}, newer[1:]
	}
}

// openNewer opens the files that follow the current one, oldest first.
func (r *Reader) openNewer() (newer []*os.File, err error) {
	if _, err := os.Stat(r.dir); err != nil {
		return nil, fmt.Errorf("no call log (is --state-dir right?): %w", err)
	}
	// The newest is opened first, so a rotation meanwhile shows it twice and hides nothing.
	newest, err := r.open(currentFile)
	if err != nil {
		return nil, err
	}
	add := func(f *os.File) {
		isF := func(other *os.File) bool { return sameFile(f, other) }
		switch {
		case f == nil:
		case slices.ContainsFunc(newer, isF) || (r.current != nil && isF(r.current.file)):
			_ = f.Close()
		default:
			newer = append(newer, f)
		}
	}
	rotated := rotatedFiles(r.dir)
	for _, name := range rotated {
		if end, ok := rotatedAt(name); slices.Contains(r.rotated, name) || (ok && end.Before(r.Since)) {
			continue
		}
		f, openErr := r.open(name)
		err = errors.Join(err, openErr)
		add(f)
	}
	add(newest)
	r.rotated = rotated
	return newer, err
}

// open returns nil for a file that does not exist.
func (r *Reader) open(name string) (*os.File, error) {
	f, err := os.Open(filepath.Join(r.dir, name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the call log: %w", err)
	}
	return f, nil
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
	return r.current.read(r.buffer, func() { r.Damaged++ }, func(line []byte) error {
		if line = bytes.TrimSpace(line); len(line) == 0 || (r.Keep != nil && !r.Keep(line)) {
			return nil
		}
		if record, ok := r.decode(line); ok {
			return visit(record)
		}
		return nil
	})
}

func (r *Reader) decode(line []byte) (record Record, ok bool) {
	switch err := json.Unmarshal(line, &record); {
	case record.Version > Version:
		r.Newer++
	case err != nil || record.Version < 1:
		r.Damaged++
	default:
		ok = true
	}
	return record, ok
}
