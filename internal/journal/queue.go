package journal

import (
	"bytes"
	"io"
	"sync/atomic"
	"time"
)

const (
	// QueueLines is how many lines may wait for a slow disk or reader.
	QueueLines = 8192
	// closeWait bounds how long a stuck one may delay an exit.
	closeWait = time.Second
)

// Queue is a writer of lines that never blocks: past QueueLines it drops them,
// and counts what it dropped. It is safe for concurrent use.
type Queue struct {
	lines         chan []byte
	closing, done chan struct{}
	dropped       atomic.Int64
	err           atomic.Pointer[error] // of the last write
}

// NewQueue writes to out in the background until Close. It calls failed once
// for each run of errors.
func NewQueue(out io.Writer, failed func(error)) *Queue {
	q := &Queue{lines: make(chan []byte, QueueLines), closing: make(chan struct{}), done: make(chan struct{})}
	go q.run(out, failed)
	return q
}

func (q *Queue) run(out io.Writer, failed func(error)) {
	defer close(q.done)
	for {
		var line []byte
		select {
		case line = <-q.lines:
		case <-q.closing:
			if len(q.lines) == 0 {
				return
			}
			continue
		}
		torn := q.Err() != nil
		if torn { // end whatever part of a line the failed write left
			line = append([]byte{'\n'}, line...)
		}
		_, err := out.Write(line)
		if err != nil {
			q.dropped.Add(1)
			if !torn {
				failed(err)
			}
		}
		q.err.Store(&err)
	}
}

// Write queues one line. It never fails.
func (q *Queue) Write(line []byte) (int, error) {
	select {
	case q.lines <- bytes.Clone(line):
	default:
		q.dropped.Add(1)
	}
	return len(line), nil
}

// Err returns the error of the last write, if it had one.
func (q *Queue) Err() error {
	if err := q.err.Load(); err != nil {
		return *err
	}
	return nil
}

// Dropped counts the lines that were lost.
func (q *Queue) Dropped() int64 { return q.dropped.Load() }

// Close writes what is queued, and reports whether that ended in time.
func (q *Queue) Close() bool {
	close(q.closing)
	select {
	case <-q.done:
		return true
	case <-time.After(closeWait):
		return false
	}
}
