package journal

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

var full = Record{
	Version: 1, Time: time.Date(2026, 1, 2, 3, 4, 5, 5e8, time.UTC), Event: Held, Method: "StopContainer",
	Namespace: "shop", Pod: "web-0", UID: "u1", Workload: "statefulset/web", Container: "istio-proxy", ContainerID: "0123456789ab", Sidecar: true,
	Rule: "stop-order", LimitedBy: "clamp-grace", Observed: true, Asked: new(int64(30)), Sent: new(int64(0)), HeldSeconds: 1.5,
	Deadline: time.Date(2026, 1, 2, 3, 4, 9, 0, time.UTC), ExitCode: new(int32(0)), Reason: "waited for app",
}

func read(t *testing.T, r *Reader) (records []Record) {
	t.Helper()
	t.Cleanup(r.Close)
	if err := r.Read(func(record Record) error { records = append(records, record); return nil }); err != nil {
		t.Fatal(err)
	}
	return records
}

func write(t *testing.T, dir string, records ...Record) {
	w := NewWriter(Files(dir, 5), func(err error) { t.Error(err) })
	for _, r := range records {
		w.Append(r)
	}
	close(w.closing) // Close without its time limit, which a slow disk would reach
	<-w.done
	w.file.Close()
}

func TestVersion1OpensAndIsWhatIsWritten(t *testing.T) {
	if got := read(t, NewReader("testdata")); !reflect.DeepEqual(got, []Record{full}) {
		t.Errorf("read %+v", got)
	}
	dir := t.TempDir()
	write(t, dir, full)
	got, _ := os.ReadFile(filepath.Join(dir, currentFile))
	if want, _ := os.ReadFile("testdata/" + currentFile); string(got) != string(want) {
		t.Errorf("wrote %s", got)
	}
}

func TestABadLineCostsOnlyItself(t *testing.T) {
	dir := t.TempDir()
	lines := `{"v":1,"event":"new-event","newField":1}` + "\r\n\x00\x00\n" + `{"v":2,"time":7}` + "\n" + `{"v":1,"event":"he`
	if err := os.WriteFile(filepath.Join(dir, currentFile), []byte(lines), 0o600); err != nil {
		t.Fatal(err)
	}
	write(t, dir, full)
	r := NewReader(dir)
	if got := read(t, r); len(got) != 2 || got[1].Pod != full.Pod || r.Damaged != 2 || r.Newer != 1 {
		t.Errorf("%+v, %d damaged, %d newer", got, r.Damaged, r.Newer)
	}
}

func TestAFollowerLosesNothingToRotationAndTheCapHolds(t *testing.T) {
	dir, next := t.TempDir(), 0
	follower := NewReader(dir)
	for range 5 {
		batch := make([]Record, 150) // a file and a half
		for i := range batch {
			batch[i] = Record{Pod: strconv.Itoa(next + i), Reason: strings.Repeat("x", 10<<10)}
		}
		write(t, dir, batch...)
		got := read(t, follower)
		if !slices.EqualFunc(got, batch, func(a, b Record) bool { return a.Pod == b.Pod }) {
			t.Fatalf("from %d on, read %d of %d", next, len(got), len(batch))
		}
		next += len(batch)
	}
	if kept := read(t, NewReader(dir)); len(kept) > 512 || len(kept) < 400 || kept[len(kept)-1].Pod != strconv.Itoa(next-1) {
		t.Fatalf("%d lines of 10 KiB are kept under a cap of 5 MiB", len(kept))
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

func TestAStuckOutputBlocksNeitherWriteNorClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, stuck := io.Pipe()
		defer reader.Close()
		q := NewQueue(stuck, func(error) {})
		for range 1 + QueueLines + 7 {
			_, _ = q.Write([]byte("line\n"))
			synctest.Wait()
		}
		if q.Dropped() != 7 || q.Close() {
			t.Errorf("dropped %d", q.Dropped())
		}
	})
}

func TestAFullDiskIsReportedOnceAndTearsNoLaterLine(t *testing.T) {
	var out strings.Builder
	failures := 0
	q := NewQueue(writerFunc(func(line []byte) (int, error) {
		if strings.Contains(string(line), "lost") {
			out.WriteString("l")
			return 1, errors.New("no space left")
		}
		return out.Write(line)
	}), func(error) { failures++ })
	for _, line := range []string{"lost\n", "lost\n", "kept\n"} {
		_, _ = q.Write([]byte(line))
	}
	if !q.Close() || failures != 1 || q.Dropped() != 2 || out.String() != "ll\nkept\n" {
		t.Errorf("%d reports, %d dropped, wrote %q", failures, q.Dropped(), out.String())
	}
}

func TestFilter(t *testing.T) {
	for filter, want := range map[Filter]bool{
		{}: true, {Namespace: "shop", Pod: "web-0", Method: "stopcontainer"}: true, {Rule: "clamp-grace"}: true,
		{Container: "istio-proxy"}: true, {Container: "012345"}: true, {Since: full.Time, Until: full.Time}: true,
		{Pod: "web"}: false, {Namespace: "other"}: false, {Container: "01"}: false, {Rule: "admission"}: false,
		{Since: full.Deadline}: false, {Until: full.Time.Add(-1)}: false,
	} {
		if filter.Match(full) != want {
			t.Errorf("%+v: want %v", filter, want)
		}
	}
}
