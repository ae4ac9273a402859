package main

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/kernel"
)

var largeLogMiB = flag.Int64("log-mib", 500, "the size of the log that BenchmarkReport reads")

// fullActivity is as large as a record of what a container was doing can be.
func fullActivity(when journal.Code) journal.Record {
	r := journal.Record{Event: journal.Activity, Code: when, Count: 100}
	for i := range kernel.MaxProcesses {
		p := api.Process{Name: fmt.Sprint("pool-worker-", i), State: api.Sleeping, CPUPercent: 3, CPUSeconds: 12.5, MoreConnections: 40}
		for j := range kernel.MaxConnections {
			p.Connections = append(p.Connections, api.Connection{Protocol: "tcp", State: api.Connected, Peer: fmt.Sprintf("10.20.%d.%d:5432", i, j), Count: 2, Unsent: 4096})
		}
		r.Processes = append(r.Processes, p)
	}
	return r
}

// endingRecords is one pod's part of a call log. Half the pods are of one Deployment, and a quarter are each
// a Job of their own. Every seventh is killed, and of every tenth the log has three stops for a probe and no
// end: each of those deaths has a full activity record. Every third pod is only observed, and so gets a dry run.
func endingRecords(i int, start time.Time) (records []journal.Record) {
	name, workload := fmt.Sprintf("web-7d9f8b6c5-%05x", i), "deployment/web"
	switch i % 4 {
	case 1:
		name, workload = fmt.Sprintf("batch-%d-x2x2x", i), fmt.Sprint("job/batch-", i)
	case 3:
		name, workload = fmt.Sprintf("team%d-7d9f8b6c5-%05x", i%200, i), fmt.Sprint("deployment/team", i%200)
	}
	run := 0
	add := func(seconds int, container string, r journal.Record) {
		r.Version, r.Time, r.Container = journal.Version, start.Add(time.Duration(seconds)*time.Second), container
		r.Namespace, r.Pod, r.UID, r.Workload = "shop", name, fmt.Sprintf("%036x", i), workload
		if container != "" {
			r.ContainerID = fmt.Sprintf("%062x%02x", i, len(container)+run)
		}
		records = append(records, r)
	}
	profile := journal.Record{Event: journal.Profile, Node: "node", Mode: "enforce", Settings: "5e8f3a1c", Role: journal.Regular, RestartPolicy: "Always", Grace: 30}
	if i%10 == 9 {
		for ; run < 3; run++ {
			add(10*run, "app", profile)
			add(10*run, "app", journal.Record{Event: journal.Cause, Code: journal.CauseLiveness, Handler: "exec", Count: 3})
			add(10*run, "app", fullActivity(journal.BeforeProbeStop))
			add(10*run, "app", journal.Record{Event: journal.Forwarded, Method: "StopContainer", Sent: new(int64(30))})
			add(10*run+1, "app", journal.Record{Event: journal.Exited, ExitCode: new(int32(143)), Attempt: int64(run)})
		}
		return records
	}
	took, code, deadline, thirty := 5, int32(0), start.Add(30*time.Second), new(int64(30))
	if i%7 == 0 {
		took, code = 30, 137
	}
	observed := i%3 == 0
	if observed {
		profile.Mode = "observe"
	}
	add(0, "", journal.Record{Event: journal.Deleted, Asked: thirty, Deadline: deadline})
	add(0, "", journal.Record{Event: journal.Cause, Code: journal.CauseDeleted, Asked: thirty, Count: 2})
	add(0, "app", profile)
	add(0, "istio-proxy", profile)
	add(0, "app", journal.Record{Event: journal.Forwarded, Method: "StopContainer", Asked: thirty, Sent: thirty, Deadline: deadline})
	if observed {
		add(0, "istio-proxy", journal.Record{Event: journal.Forwarded, Method: "StopContainer", Asked: thirty, Sent: thirty, Deadline: deadline})
	}
	add(5, "istio-proxy", journal.Record{
		Observed: observed, Event: journal.Held, Method: "StopContainer", Rule: "stop-order", Code: journal.AwaitedExit, WaitedFor: "app", Sidecar: true,
		Asked: thirty, Sent: new(int64(25)), HeldSeconds: 5, Deadline: deadline, After: []string{"app"}, ReserveSeconds: 2, Reason: "waited for app",
	})
	if code != 0 {
		add(took-1, "app", fullActivity(journal.BeforeDeadline))
	}
	add(took, "", journal.Record{Event: journal.Teardown, Code: journal.TeardownBegan})
	add(took, "app", journal.Record{Event: journal.Exited, ExitCode: &code})
	add(5, "istio-proxy", journal.Record{Event: journal.Exited, ExitCode: new(int32(0))})
	add(took, "", journal.Record{Event: journal.Teardown, Code: journal.TeardownDone})
	for range 4 {
		add(took, "app", journal.Record{Event: journal.Answered, Method: "ContainerStatus", Rule: "remove-once", Reason: "replayed the last status of a removed container"})
	}
	return records
}

// writeLog fills a state folder with a log in which a pod ends every minute, up to about now.
func writeLog(b *testing.B, mebibytes int64) (dir string) {
	const bytesAPod = 7500
	dir = b.TempDir()
	file, err := os.Create(filepath.Join(dir, "calls.jsonl"))
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	out, start := bufio.NewWriter(file), time.Now().UTC().Add(-time.Duration(mebibytes<<20/bytesAPod)*time.Minute)
	for i, size := 0, int64(0); size < mebibytes<<20; i++ {
		for _, r := range endingRecords(i, start.Add(time.Duration(i)*time.Minute)) {
			line, _ := json.Marshal(r)
			n, _ := out.Write(append(line, '\n')) // Flush tells
			size += int64(n)
		}
	}
	if err := out.Flush(); err != nil {
		b.Fatal(err)
	}
	return dir
}

// measure runs the real program on a log, and gives check its mean time and its peak memory in MiB.
func measure(b *testing.B, mebibytes int64, commands map[string][]string, check func(b *testing.B, took time.Duration, peak float64)) {
	program, dir := filepath.Join(b.TempDir(), "crishim"), writeLog(b, mebibytes)
	if out, err := exec.Command("go", "build", "-o", program, ".").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, out)
	}
	for name, args := range commands {
		b.Run(name, func(b *testing.B) {
			var peak float64
			var cpu time.Duration
			for b.Loop() {
				command := exec.Command(program, append(args, "--state-dir", dir)...)
				if err := command.Run(); err != nil {
					b.Fatal(err)
				}
				state := command.ProcessState
				peak, cpu = max(peak, float64(state.SysUsage().(*syscall.Rusage).Maxrss)/1024), cpu+state.UserTime()+state.SystemTime()
			}
			b.ReportMetric(peak, "peak-MiB")
			b.ReportMetric(cpu.Seconds()/float64(b.N), "cpu-s/op")
			check(b, b.Elapsed()/time.Duration(b.N), peak)
		})
	}
}

func BenchmarkReport(b *testing.B) {
	commands := map[string][]string{"table": {"report"}, "page": {"report", "--html"}, "last-hour": {"report", "--since", "1h"}}
	measure(b, *largeLogMiB, commands, func(b *testing.B, _ time.Duration, peak float64) {
		if peak >= 100 {
			b.Errorf("it takes %.0f MiB, and the target is under 100", peak)
		}
	})
}

func BenchmarkExplain(b *testing.B) {
	commands := map[string][]string{"pod": {"explain", "shop/web-7d9f8b6c5-00000"}, "workload": {"explain", "deployment/web", "--at", "3d"}}
	measure(b, int64(config.Default().JournalMiB), commands, func(b *testing.B, took time.Duration, _ float64) {
		if took > time.Second {
			b.Errorf("it takes %v, and the target is 1 s", took)
		}
	})
}
