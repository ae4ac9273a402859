package journal

import (
	"encoding/json"
	"io"
)

// MaxLineBytes is the limit on a line of the log, with its newline. A longer
// one is not written, and counts as damaged when it is read.
const MaxLineBytes = 1 << 20

// Writer appends records to the log. It is safe for concurrent use, and never
// waits for the disk.
type Writer struct {
	*Queue
	file  io.Closer
	clock Clock
}

// NewWriter writes to out, and tells failed when it cannot.
func NewWriter(out io.WriteCloser, failed func(error)) *Writer {
	return &Writer{Queue: NewQueue(out, failed), file: out}
}

// Append adds one record.
func (w *Writer) Append(r Record) {
	if step, stepped := w.clock.Step(); stepped {
		w.Append(step)
	}
	r = w.clock.Stored(r)
	line, err := json.Marshal(r)
	if err != nil || len(line) >= MaxLineBytes { // the error is of a time beyond the year 9999
		w.dropped.Add(1)
		return
	}
	_, _ = w.Write(append(line, '\n'))
}

// StopRotating leaves that to another process, which appends to the same files from now on.
func (w *Writer) StopRotating() {
	if f, ok := w.file.(*files); ok {
		f.shared.Store(true)
	}
}

// Close writes what is queued.
func (w *Writer) Close() {
	if w.Queue.Close() {
		_ = w.file.Close()
	}
}
