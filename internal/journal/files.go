package journal

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
)

// StateDir is the folder that has a node's call log, unless crishim is told otherwise.
const StateDir = "/var/lib/crishim"

const (
	currentFile = "calls.jsonl"
	// rotatedLayout is the name of a rotated file, as a layout of its time in UTC.
	rotatedLayout = "calls-2006-01-02T15-04-05.000.jsonl"
	fileCount     = 5
	// groupReads is given to every file of the log. The folder's mode decides whether the group gets that far.
	groupReads = 0o040
)

// rotatedFiles returns the names of the rotated files, oldest first.
func rotatedFiles(dir string) []string {
	names, _ := fs.Glob(os.DirFS(dir), "calls-[0-9]*.jsonl")
	return names
}

// rotatedAt returns the time in a rotated file's name. No line in it is later.
func rotatedAt(name string) (time.Time, bool) {
	at, err := time.Parse(rotatedLayout, name)
	return at, err == nil
}

// IsIn reports whether a folder has a call log.
func IsIn(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, currentFile))
	return err == nil || len(rotatedFiles(dir)) > 0
}

// Share lets the group read the files that an earlier crishim wrote for root alone.
func Share(dir string) {
	for _, name := range append(rotatedFiles(dir), currentFile) {
		if info, err := os.Lstat(filepath.Join(dir, name)); err == nil && info.Mode().IsRegular() {
			_ = os.Chmod(filepath.Join(dir, name), info.Mode().Perm()|groupReads) // or else the agent says that it cannot read them
		}
	}
}

// Files returns the log's files under dir, which rotate to stay within maxMiB.
// Each Write must be whole lines. It is not safe for concurrent use.
func Files(dir string, maxMiB int) io.WriteCloser {
	return &files{dir: dir, maxBytes: int64(maxMiB) << 20 / fileCount, now: time.Now}
}

// files rotates by size. The names never go back in time, whatever the clock
// does, since their order decides which file is deleted.
type files struct {
	dir      string
	maxBytes int64
	now      func() time.Time
	// shared says that another process appends too, and does the rotating.
	shared atomic.Bool

	file   *os.File    // nil until the first write, and after a rotation
	info   os.FileInfo // of file, when it was opened
	size   int64       // that file has if nobody else has touched it
	latest time.Time   // the latest that the wall clock has shown
}

// Write appends to whatever file has the current name now, so an operator may
// delete, move or truncate it at any time.
func (f *files) Write(lines []byte) (int, error) {
	if info, err := os.Stat(f.path()); err != nil || f.file == nil || !os.SameFile(info, f.info) || info.Size() != f.size {
		if err := f.reopen(); err != nil {
			return 0, err
		}
	}
	f.sawTime(f.now())
	if !f.shared.Load() && f.size > 0 && f.size+int64(len(lines)) > f.maxBytes {
		if err := f.rotate(); err != nil {
			return 0, err
		}
	}
	return f.append(lines)
}

// Close releases the open file.
func (f *files) Close() error {
	file := f.file
	if f.file = nil; file == nil {
		return nil
	}
	return file.Close()
}

func (f *files) path() string { return filepath.Join(f.dir, currentFile) }

func (f *files) sawTime(t time.Time) {
	if t = t.Round(0); t.After(f.latest) { // Round drops the monotonic reading
		f.latest = t
	}
}

func (f *files) append(data []byte) (int, error) {
	n, err := f.file.Write(data)
	f.size += int64(n)
	return n, err
}

// reopen also ends a line that a crash or a truncation left torn.
func (f *files) reopen() error {
	_ = f.Close()
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(f.path(), os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return err
	}
	_ = file.Chmod(info.Mode().Perm() | groupReads)
	if f.file, f.info, f.size = file, info, info.Size(); f.size == 0 {
		return nil
	}
	f.sawTime(info.ModTime())
	var last [1]byte
	if _, err := file.ReadAt(last[:], f.size-1); err != nil || last[0] == '\n' {
		return nil //nolint:nilerr // it was truncated meanwhile
	}
	_, err = f.append([]byte{'\n'})
	return err
}

func (f *files) rotate() error {
	old, err := f.file.Stat()
	if err != nil {
		return err
	}
	earlier := slices.DeleteFunc(rotatedFiles(f.dir), func(name string) bool {
		at, ours := rotatedAt(name)
		f.sawTime(at)
		return !ours
	})
	name := f.latest.UTC().Add(time.Millisecond).Format(rotatedLayout)
	if err := os.Rename(f.path(), filepath.Join(f.dir, name)); err != nil {
		return err
	}
	for _, name := range earlier[:max(0, len(earlier)+2-fileCount)] { // beside that one and the new one
		_ = os.Remove(filepath.Join(f.dir, name)) // or else at the next rotation
	}
	if err := f.reopen(); err != nil {
		return err
	}
	// Keep the access that an operator has given to a log shipper, if crishim may.
	_ = f.file.Chmod(old.Mode().Perm())
	if owner, ok := old.Sys().(*syscall.Stat_t); ok {
		_ = f.file.Chown(int(owner.Uid), int(owner.Gid))
	}
	return nil
}
