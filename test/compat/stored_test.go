//go:build linux

package compat

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/install"
	mem "github.com/crishim/crishim/test/memruntime"
)

// oldStateDir returns a copy of cd95766's state folder.
func oldStateDir(t *testing.T) string { return stateDirOf(t, fixtures) }

func stateDirOf(t *testing.T, release string) string {
	dir := t.TempDir()
	write(t, dir+"/calls.jsonl", read(t, release+"calls.jsonl"))
	return dir
}

// droppedField is the length of a hook's sleep, which no rule reads any more. A line that has it still opens.
const droppedField = "leadSeconds"

// hasOldLog checks that logs shows each record that a release wrote, with each of
// its fields, and returns the other records.
func hasOldLog(t *testing.T, release, stateDir string) (others []map[string]any) {
	t.Helper()
	others = decode[map[string]any](t, output(t, "logs", "--state-dir", stateDir, "-o", "json"))
	for line, old := range decode[map[string]any](t, read(t, release+"calls.jsonl")) {
		i := slices.IndexFunc(others, func(record map[string]any) bool {
			for name, value := range old {
				if name != droppedField && !reflect.DeepEqual(record[name], value) {
					return false
				}
			}
			return true
		})
		if i < 0 {
			t.Fatalf("line %d is lost, or a field of it: %v", line+1, old)
		}
		others = slices.Delete(others, i, i+1)
	}
	return others
}

func TestTheCallLogOpensWholeAndGoesOn(t *testing.T) {
	n := newNode(t)
	write(t, n.dir+"/state/calls.jsonl", read(t, fixtures+"calls.jsonl"))
	hasOldLog(t, fixtures, n.dir+"/state")

	n.serve("grace: {namespaces: {ci: 20s}}")
	two := []mem.Container{{Name: "app", Drain: 500 * time.Millisecond}, {Name: "istio-proxy"}}
	for _, pod := range []mem.Pod{
		{Name: "new", Containers: two},
		{Name: "new-observed", Containers: two, Annotations: map[string]string{"crishim.io/mode": "observe"}},
		{Name: "new-clamped", Containers: two, Namespace: "ci"},
	} {
		must(t, n.kubelet.Kill(t.Context(), n.start(pod)))
	}
	await(t, "the last pod's exits to be on record", func() bool {
		log, _, _ := run(t, "logs", "--state-dir", n.dir+"/state", "--pod", "new-clamped", "-o", "json")
		return strings.Count(log, `"event":"exited"`) == len(two)
	})
	later, err := json.Marshal(hasOldLog(t, fixtures, n.dir+"/state"))
	must(t, err)
	old, err := json.Marshal(decode[any](t, read(t, fixtures+"calls.jsonl")))
	must(t, err)
	keeps(t, "a new record", fields(t, string(old)), fields(t, string(later)))
}

// Their values may be corrected. Their fields, and the facts in the log, stay.
func TestExplainAndReportReadTheOldLog(t *testing.T) {
	for _, release := range []string{fixtures, second} {
		t.Run(path.Base(release), func(t *testing.T) { explainsAndReports(t, release) })
	}
}

func explainsAndReports(t *testing.T, release string) {
	type ending struct {
		Namespace, Pod, UID string
		Containers          []struct {
			Container string
			ExitCode  *int
		}
	}
	exitCodes := func(e ending) (codes []string) {
		for _, c := range e.Containers {
			if c.ExitCode != nil {
				codes = append(codes, fmt.Sprint(e.UID, " ", c.Container, " ", *c.ExitCode))
			}
		}
		return codes
	}
	dir, explained := stateDirOf(t, release), ""
	hasOldLog(t, release, dir)
	// A reserve is advised only where the grace is hard, as it was in those releases.
	write(t, dir+"/calls.jsonl", strings.ReplaceAll(read(t, dir+"/calls.jsonl"), `"event":"profile"`, `"event":"profile","hardGrace":true`))
	for _, old := range decode[ending](t, read(t, release+"explain.json")) {
		name := old.Namespace + "/" + old.Pod
		output(t, "explain", name, "--state-dir", dir)
		now := output(t, "explain", name, "--state-dir", dir, "-o", "json")
		keeps(t, "the ending of "+name, exitCodes(old), exitCodes(decode[ending](t, now)[0]))
		explained += now
	}
	keeps(t, "crishim explain", fields(t, read(t, release+"explain.json")), fields(t, explained))

	type workload struct {
		Namespace, Workload string
		Shutdowns           int
	}
	shutdowns := func(report string) (rows []string) {
		for _, w := range decode[[]workload](t, report)[0] {
			rows = append(rows, fmt.Sprint(w))
		}
		return rows
	}
	old, now := read(t, release+"report.json"), output(t, "report", "--state-dir", dir, "-o", "json")
	keeps(t, "crishim report", fields(t, old), fields(t, now))
	keeps(t, "the report's workloads", shutdowns(old), shutdowns(now))
}

// The saved pod was 3 s into a grace of 60, with its app draining and ship held.
func TestAnEndingThatWasSavedIsFinished(t *testing.T) {
	type container struct {
		ID, Name  string
		Signalled int64
	}
	text := read(t, fixtures+"deadlines.json")
	file := decode[struct {
		Boot string
		Pods []struct {
			Sandbox, Namespace, Name, UID string
			Annotations                   map[string]string
			Deleted                       int64
			Containers                    []container
		}
	}](t, text)[0]
	saved := file.Pods[0]

	n := newNode(t)
	pod := n.start(mem.Pod{
		Namespace: saved.Namespace, Name: saved.Name, UID: saved.UID, Grace: 60, Annotations: saved.Annotations,
		Containers: []mem.Container{{Name: "app", Drain: mem.Ignores}, {Name: "ship"}},
	})
	// Only IDs and times are changed, so that the file is of this boot and runtime.
	var up unix.Timespec
	must(t, unix.ClockGettime(unix.CLOCK_MONOTONIC, &up))
	const gone = 3 * time.Second
	deadline, shift := time.Now().Add(time.Minute-gone), (time.Duration(up.Nano())-gone).Milliseconds()-saved.Deleted
	text = regexp.MustCompile(`"(deleted|began|asked|granted|signalled)":\d+`).ReplaceAllStringFunc(text, func(field string) string {
		name, value, _ := strings.Cut(field, ":")
		milliseconds, _ := strconv.ParseInt(value, 10, 64)
		return fmt.Sprint(name, ":", milliseconds+shift)
	})
	renamed := []string{file.Boot, strings.TrimSpace(read(t, "/proc/sys/kernel/random/boot_id")), saved.Sandbox, pod.Sandbox}
	for _, c := range saved.Containers {
		renamed = append(renamed, c.ID, pod.IDs[c.Name])
	}
	write(t, n.dir+"/state/deadlines.json", strings.NewReplacer(renamed...).Replace(text))
	n.serve("")

	type progress struct {
		Name     string
		Deadline time.Time
	}
	var containers []progress
	await(t, "status to show the saved pod", func() bool {
		for _, ending := range decode[struct {
			Ending []struct{ Containers []progress }
		}](t, n.status())[0].Ending {
			containers = ending.Containers
		}
		return len(containers) == 2
	})
	for _, c := range containers {
		if c.Deadline.Sub(deadline).Abs() >= gone-time.Second { // a grace granted anew would be off by all of gone
			t.Errorf("%s is to be killed at %v, not at %v", c.Name, c.Deadline, deadline)
		}
	}
	n.runtime.Exit(pod.IDs["app"], 0)
	n.inOrder("draining/app died", "draining/ship term")
}

// installedHost has the files that cd95766's install left, and a kubelet that is stopped.
func installedHost(t *testing.T) install.Host {
	root := t.TempDir()
	must(t, errors.Join(os.CopyFS(root, os.DirFS(fixtures+"installed")), os.MkdirAll(root+"/etc/systemd", 0o755)))
	return install.Host{
		Root: root, Say: t.Logf,
		Systemctl: func(_ context.Context, args ...string) (string, error) {
			if slices.Contains(args, "kubelet.service") {
				return "LoadState=loaded\nActiveState=inactive\nEnvironmentFiles=/etc/default/kubelet (ignore_errors=yes)\n", nil
			}
			return "", nil
		},
		Status: func(context.Context, string) (daemon.Status, error) { return daemon.Status{}, errors.New("it is down") },
	}
}

func TestTheInstallRecordUndoesTheInstall(t *testing.T) {
	host := installedHost(t)
	must(t, host.Uninstall(t.Context(), install.Options{Timeout: time.Minute}))
	if got, want := read(t, host.Root+"/etc/default/kubelet"), read(t, fixtures+"kubelet.before"); got != want {
		t.Errorf("the kubelet's file is %q, and was %q", got, want)
	}
	for _, dir := range []string{"/etc/crishim", "/var/lib/crishim"} {
		if _, err := os.Stat(host.Root + dir); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s is left: %v", dir, err)
		}
	}
}

// The program's doctor would look at this machine, so its package is asked.
func TestDoctorFields(t *testing.T) {
	host := installedHost(t)
	write(t, host.Root+"/etc/crishim/config.yaml", "mdoe: observe\n")
	findings, err := json.Marshal(host.Doctor(t.Context()))
	must(t, err)
	keeps(t, "crishim doctor", append(fields(t, read(t, fixtures+"doctor.json")), "[].fix string"), fields(t, string(findings)))
	keeps(t, "doctor's levels", []string{"ok", "note", "problem"}, []string{install.OK, install.Note, install.Problem})
}
