package keptlogs

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyTheOwnerCanReadWhatIsKept(t *testing.T) {
	store := In(t.TempDir())
	must(t, store.Put(Entry{UID: "../../u", Container: "../app", ContainerID: "/etc/passwd", Exit: time.Now(), Lines: []string{"secret"}}))
	files, _ := filepath.Glob(store.dir + "/*")
	for _, path := range append(files, store.dir) {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s: %v, %v", path, info.Mode(), err)
		}
	}
	if entries, err := store.Of("../../u"); err != nil || len(entries) != 1 || entries[0].Lines[0] != "secret" || len(files) != 1 {
		t.Errorf("%v, %v, in %q", entries, err, files)
	}
}

func TestTheLimits(t *testing.T) {
	store, start := In(t.TempDir()), time.Now().Add(-time.Hour)
	kept := func(uid string) int {
		entries, err := store.Of(uid)
		must(t, err)
		return len(entries)
	}
	must(t, store.Put(Entry{UID: "stale", Exit: start.Add(-MaxAge)}))
	must(t, store.Put(Entry{UID: "once", Exit: start}))
	for i := range 2 * MaxRuns {
		must(t, store.Put(Entry{UID: "looping", ContainerID: fmt.Sprint(i), Exit: start.Add(time.Duration(i+1) * time.Second)}))
	}
	if entries, _ := store.Of("looping"); kept("stale") != 0 || kept("once") != 1 || len(entries) != MaxRuns || entries[MaxRuns-1].ContainerID != fmt.Sprint(2*MaxRuns-1) {
		t.Errorf("kept %d stale, %d other and %v", kept("stale"), kept("once"), entries)
	}
	for i := range MaxFiles {
		must(t, os.WriteFile(filepath.Join(store.dir, fmt.Sprint(i, "-0.json")), nil, 0o600))
	}
	store.Prune()
	if files, _ := os.ReadDir(store.dir); len(files) != MaxFiles || kept("once") != 0 {
		t.Errorf("%d files, and %d of the oldest pod", len(files), kept("once"))
	}
}

func TestADamagedEntryCostsOnlyItself(t *testing.T) {
	store := In(t.TempDir())
	must(t, store.Put(Entry{UID: "u", Exit: time.Now()}))
	must(t, os.WriteFile(filepath.Join(store.dir, word("u")+".a-b.json"), []byte(`{"v": 2}`), 0o600))
	if entries, err := store.Of("u"); len(entries) != 1 || err == nil || !strings.Contains(err.Error(), "newer") {
		t.Errorf("%v, %v", entries, err)
	}
}

func TestTail(t *testing.T) {
	long := strings.Repeat("x", MaxLogBytes/2-1) + "\n"
	for name, test := range map[string]struct {
		log          string
		lines, bytes int
	}{
		"empty":           {"", 0, 0},
		"no last newline": {"a\nb", 2, 2},
		"many lines":      {strings.Repeat("a\n", 2*MaxLines), MaxLines, MaxLines},
		"long lines":      {long + long + "a\n", 2, len(long)},
		"one huge line":   {strings.Repeat("x", 3*MaxLogBytes), 1, MaxLogBytes},
	} {
		path := filepath.Join(t.TempDir(), "0.log")
		must(t, os.WriteFile(path, []byte(test.log), 0o600))
		log, err := Open(path)
		must(t, err)
		lines, err := log.Tail()
		log.Close()
		if size := len(strings.Join(lines, "")); err != nil || len(lines) != test.lines || size != test.bytes {
			t.Errorf("%s: %d lines of %d bytes, %v", name, len(lines), size, err)
		}
	}
	if output := Output([]byte(long), []byte("end")); len(output) != MaxOutput || !strings.HasSuffix(output, "end") {
		t.Errorf("an output of %d bytes", len(output))
	}
}

func TestTailGoesOnInTheFileThatWasRotatedAway(t *testing.T) {
	path := filepath.Join(t.TempDir(), "0.log")
	for current, want := range map[string]string{"": "flood farewell", "after\n": "flood farewell after", strings.Repeat("new\n", MaxLogBytes): "new new new"} {
		for suffix, content := range map[string]string{
			"": current, ".20260102-030405": strings.Repeat("flood\n", MaxLogBytes) + "farewell\n",
			".20260101-030405": "older\n", ".20260103-030405.gz": "packed\n", ".20260103-030405.tmp": "packing\n",
		} {
			must(t, os.WriteFile(path+suffix, []byte(content), 0o600))
		}
		log, err := Open(path)
		must(t, err)
		lines, err := log.Tail()
		if log.Close(); err != nil || len(lines) != MaxLines || !strings.HasSuffix(strings.Join(lines, " "), want) {
			t.Errorf("got %q, %v; want them to end in %q", lines, err, want)
		}
	}
}

func TestCaptureHasWhatFollowsAndIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "0.log")
		must(t, os.WriteFile(path, []byte("T stdout F earlier\n"), 0o600))
		file, err := os.OpenFile(path, os.O_APPEND|os.O_WRONLY, 0)
		must(t, err)
		defer file.Close()
		log, err := Open(path)
		must(t, err)
		defer log.Close()
		capture := func(printed string) (string, time.Duration) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			began := time.Now()
			output, err := log.Capture(ctx, func() error { _, err := file.WriteString(printed); return err })
			must(t, err)
			return output, time.Since(began)
		}
		if output, took := capture("T stderr P one \nT stderr F line\nT stdout F \n"); output != "one line\n\n" || took != 2*quiet {
			t.Errorf("got %q after %v", output, took)
		}
		if output, took := capture(""); output != "" || took != 2*time.Second {
			t.Errorf("got %q after %v", output, took)
		}
		output, _ := capture(strings.Repeat("T stdout F a frame of a stack\n", MaxDump))
		if dump := NewDump("SIGQUIT", true, output, nil); len(dump.Output) != MaxDump || !dump.Cut {
			t.Errorf("kept %d bytes", len(dump.Output))
		}
	})
}
