package journal

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// numberedLog writes records that count up from 0, ten to a file, by a clock of its own.
type numberedLog struct {
	t     *testing.T
	files *files
	clock time.Time
	next  int
}

func newNumberedLog(t *testing.T) *numberedLog {
	l := &numberedLog{t: t, clock: time.Date(2126, 1, 1, 0, 0, 0, 0, time.UTC)} // after any file's real time
	l.files = &files{dir: t.TempDir(), maxBytes: int64(10 * len(l.line())), now: func() time.Time { return l.clock }}
	t.Cleanup(func() { _ = l.files.Close() })
	return l
}

func (l *numberedLog) line() []byte {
	return fmt.Appendf(nil, `{"v":1,"time":%q,"pod":"%03d"}`+"\n", l.clock.Format(time.RFC3339), l.next)
}

func (l *numberedLog) add(count int) {
	for range count {
		_, err := l.files.Write(l.line())
		must(l.t, err)
		l.next, l.clock = l.next+1, l.clock.Add(time.Second)
	}
}

// expect checks that r gives the records from first to the last one written.
func (l *numberedLog) expect(r *Reader, first int) {
	l.t.Helper()
	var got, want []int
	for _, record := range read(l.t, r) {
		n, _ := strconv.Atoi(record.Pod)
		got = append(got, n)
	}
	for n := first; n < l.next; n++ {
		want = append(want, n)
	}
	if !slices.Equal(got, want) {
		l.t.Errorf("read %v, want %v", got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRotationKeepsTheNewestAfterTheClockIsSetBack(t *testing.T) {
	l := newNumberedLog(t)
	follower := NewReader(l.files.dir)
	for range 4 {
		l.add(35)
		l.expect(follower, l.next-35)
		l.clock = l.clock.Add(-24 * time.Hour)
		must(t, l.files.Close())
		l.files.latest = time.Time{} // as in a new process
	}
	l.expect(NewReader(l.files.dir), 90)
}

func TestFilesThatAnEarlierReleaseRotatedAreReadAndDeletedInOrder(t *testing.T) {
	l := newNumberedLog(t)
	for _, name := range []string{"calls-2026-03-01T09-59-59.999.jsonl", "calls-2026-03-01T10-00-00.000.jsonl", currentFile} {
		must(t, os.WriteFile(filepath.Join(l.files.dir, name), l.line(), 0o640))
		l.next++
	}
	must(t, os.Chmod(l.files.path(), 0o640))
	l.add(29)
	l.expect(NewReader(l.files.dir), 0)
	l.add(1)
	l.expect(NewReader(l.files.dir), 1)
	if info, err := os.Stat(l.files.path()); err != nil || info.Mode().Perm() != 0o640 {
		t.Errorf("rotation did not keep the file's mode: %v, %v", info, err)
	}
}

func TestClearingTheLogLosesNoLaterRecordAndReplaysNone(t *testing.T) {
	for name, clearLog := range map[string]func(string) error{
		"deleted":        os.Remove,
		"emptied":        func(path string) error { return os.Truncate(path, 0) },
		"moved":          func(path string) error { return os.Rename(path, path+".1") },
		"made again":     func(path string) error { _ = os.Remove(path); return os.WriteFile(path, nil, 0o600) },
		"folder deleted": func(path string) error { return os.RemoveAll(filepath.Dir(path)) },
	} {
		for _, later := range []int{1, 3, 8, 15} { // fewer than were cleared, as many, more, and a rotation
			t.Run(fmt.Sprint(name, " ", later), func(t *testing.T) {
				l := newNumberedLog(t)
				follower := NewReader(l.files.dir)
				l.add(23)
				l.expect(follower, 0)
				must(t, clearLog(l.files.path()))
				l.add(later)
				if l.expect(follower, 23); follower.Damaged > 0 {
					t.Errorf("%d damaged lines", follower.Damaged)
				}
			})
		}
	}
}

func TestCuttingTheLogWithinALineLosesNoLaterRecord(t *testing.T) {
	l := newNumberedLog(t)
	follower := NewReader(l.files.dir)
	l.add(3)
	l.expect(follower, 0)
	must(t, os.Truncate(l.files.path(), 20))
	l.expect(follower, 3)
	l.add(2)
	l.expect(follower, 3)
	l.expect(NewReader(l.files.dir), 3)
}

func TestALineBeyondTheLimitCostsOnlyItself(t *testing.T) {
	l := newNumberedLog(t)
	l.files.maxBytes = 1 << 30
	l.add(1)
	must(t, os.Truncate(l.files.path(), 64<<20)) // a line of zero bytes
	l.add(1)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	r := NewReader(l.files.dir)
	l.expect(r, 0)
	runtime.ReadMemStats(&after)
	if used := (after.TotalAlloc - before.TotalAlloc) >> 20; r.Damaged != 1 || used > 4 {
		t.Errorf("%d damaged lines, in %d MiB", r.Damaged, used)
	}

	w := NewWriter(l.files, func(err error) { t.Error(err) })
	w.Append(Record{Reason: strings.Repeat("x", MaxLineBytes)})
	if w.Close(); w.Dropped() != 1 {
		t.Errorf("dropped %d", w.Dropped())
	}
}

func TestAReaderPassesOverOldFilesAndUnwantedLines(t *testing.T) {
	l := newNumberedLog(t)
	l.add(15)
	since := l.clock
	l.add(2)
	l.clock = l.clock.Add(-time.Hour) // the file still has records from since on
	l.add(18)
	r := NewReader(l.files.dir)
	r.Since = since
	l.expect(r, 10)

	r = NewReader(l.files.dir)
	r.Keep = func(line []byte) bool { return bytes.Contains(line, []byte(`"pod":"03`)) }
	l.expect(r, 30)
}
