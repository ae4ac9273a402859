package journal

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"

	"gopkg.in/natefinch/lumberjack.v2"
)

const (
	currentFile  = "calls.jsonl"
	rotatedFiles = "calls-*.jsonl" // the names sort by time
	fileCount    = 5
)

// Writer appends records to the log. It is safe for concurrent use, and never
// waits for the disk.
type Writer struct {
	*Queue
	file io.Closer
}

// NewWriter writes to out, and tells failed when it cannot.
func NewWriter(out io.WriteCloser, failed func(error)) *Writer {
	return &Writer{Queue: NewQueue(out, failed), file: out}
}

// Files returns the log's files under dir, which rotate to stay within maxMiB.
func Files(dir string, maxMiB int) io.WriteCloser {
	return &file{Logger: lumberjack.Logger{
		Filename: filepath.Join(dir, currentFile), MaxSize: maxMiB / fileCount, MaxBackups: fileCount - 1,
	}}
}

// Append adds one record.
func (w *Writer) Append(r Record) {
	r.Version, r.Time, r.Deadline, r.LastRequest = Version, r.Time.UTC(), r.Deadline.UTC(), r.LastRequest.UTC()
	line, err := json.Marshal(r)
	if err != nil { // a time beyond the year 9999
		w.dropped.Add(1)
		return
	}
	_, _ = w.Write(append(line, '\n'))
}

// Close writes what is queued.
func (w *Writer) Close() {
	if w.Queue.Close() {
		_ = w.file.Close()
	}
}

// file is the rotating file. Only the queue's goroutine writes to it.
type file struct {
	lumberjack.Logger
	begun bool
}

// Write first ends a line that an earlier process left torn, and begins anew
// if someone has deleted the file.
func (f *file) Write(line []byte) (int, error) {
	if _, err := os.Stat(f.Filename); err != nil {
		_ = f.Close()
	}
	if !f.begun && endsTorn(f.Filename) {
		line = append([]byte{'\n'}, line...)
	}
	f.begun = true
	return f.Logger.Write(line)
}

func endsTorn(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return false
	}
	var last [1]byte
	_, err = f.ReadAt(last[:], info.Size()-1)
	return err == nil && last[0] != '\n'
}
