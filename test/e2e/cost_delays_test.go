//go:build e2e && linux

package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/usage"
)

const sidecarName = "istio-proxy"

// exit is the kernel's report that a process has ended, as the benchmark hears it.
type exit struct {
	pidfd    *os.File
	reported chan struct{} // closed once at is set
	at       time.Time
}

func openExit(b *testing.B, pid int) *exit {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	must(b, err)
	e := &exit{pidfd: os.NewFile(uintptr(fd), "pidfd"), reported: make(chan struct{})}
	b.Cleanup(func() { _ = e.pidfd.Close() })
	raw, err := e.pidfd.SyscallConn()
	must(b, err)
	go func() {
		defer close(e.reported)
		_ = raw.Read(func(fd uintptr) bool { // fails only once the benchmark is over
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return ready > 0
		})
		e.at = time.Now()
	}()
	return e
}

// timedPod is a pod with the exits that its sidecar waits for.
type timedPod struct {
	*node.Pod
	app, worker *exit
}

func timeExits(b *testing.B, pods []*node.Pod) (timed []*timedPod) {
	for _, pod := range pods {
		// The shell is PID 1, and reports through the container's FIFO.
		open := func(container string) *exit {
			pids := usage.Holders("sh", pod.File(container))
			if len(pids) != 1 {
				b.Fatalf("expected one shell in %s's %s, not %v", pod.Spec.Name, container, pids)
			}
			return openExit(b, pids[0])
		}
		timed = append(timed, &timedPod{pod, open("app"), open("worker")})
	}
	return timed
}

// reported waits for the kernel to report both exits, and returns when it had.
func (p *timedPod) reported() time.Time {
	<-p.app.reported
	<-p.worker.reported
	return grace.Latest(p.app.at, p.worker.at)
}

// releaseTime returns when a pod's sidecar was released. The pod is gone.
type releaseTime func(*testing.B, *timedPod) time.Time

// releaseOnRecord finds the kubelet's stop that was held, or crishim's own if the kubelet was late.
func releaseOnRecord(b *testing.B, pod *timedPod) time.Time {
	records, err := pod.Records()
	must(b, err)
	held := slices.IndexFunc(records, func(r journal.Record) bool {
		return r.Code == journal.AwaitedExit && r.Method == "StopContainer" && r.Container == sidecarName
	})
	if held < 0 {
		b.Fatalf("%s's sidecar was not held: %v", pod.Spec.Name, &pod.Life)
	}
	return records[held].Time
}

// delays count from the exit of the last container that a sidecar waits for, which is
// when its processes have closed their files. The kernel reports the exit once it has
// also taken the container's namespaces down. The SIGTERM is the sidecar's own report.
type delays struct{ toReport, toRelease, toSigterm, reportToRelease []time.Duration }

// add deletes pods all at once.
func (d *delays) add(b *testing.B, released releaseTime, pods ...*timedPod) {
	for _, pod := range pods {
		must(b, pod.Delete())
	}
	at := func(pod *timedPod, container, event string) time.Time {
		at, err := pod.Await(container, event, time.Minute)
		must(b, err)
		return at
	}
	for _, pod := range pods { // the benchmark keeps quiet until all is over
		at(pod, sidecarName, node.Died)
	}
	for _, pod := range pods {
		must(b, pod.AwaitGone(time.Minute))
		exit := grace.Latest(at(pod, "app", node.Died), at(pod, "worker", node.Died))
		d.toReport = append(d.toReport, pod.reported().Sub(exit))
		release := released(b, pod)
		d.toRelease, d.reportToRelease = append(d.toRelease, release.Sub(exit)), append(d.reportToRelease, release.Sub(pod.reported()))
		d.toSigterm = append(d.toSigterm, at(pod, sidecarName, node.Term).Sub(exit))
	}
}

// listenPromptly makes the benchmark's threads real-time, until undo is called.
// If they queued for a core, they would hear of exits late, and so shorten every delay.
func listenPromptly(b *testing.B) (undo func()) {
	schedule := func(as unix.SchedAttr) {
		threads, err := os.ReadDir("/proc/self/task")
		must(b, err)
		for _, thread := range threads {
			id, _ := strconv.Atoi(thread.Name())
			if err := unix.SchedSetAttr(id, &as, 0); err != nil && !errors.Is(err, unix.ESRCH) {
				b.Fatalf("the benchmark needs real-time scheduling, which its cgroup may forbid: %v", err)
			}
		}
	}
	schedule(unix.SchedAttr{Policy: unix.SCHED_RR, Priority: 1})
	return func() { schedule(unix.SchedAttr{Policy: unix.SCHED_NORMAL}) }
}

// targets are in milliseconds, and 0 for none.
type targets struct{ release, sigterm float64 }

func measureEndings(b *testing.B, pods []*timedPod, released releaseTime, want targets) {
	defer listenPromptly(b)()
	crowd, rest := pods[:*benchCrowd], pods[*benchCrowd:]
	if *benchAlone > 0 {
		var alone delays
		for _, pod := range rest[:*benchAlone] {
			alone.add(b, released, pod)
		}
		reportFigure(b, "release-ms", "one pod: exit to release, median", medianMs(alone.toRelease), want.release)
		reportFigure(b, "sigterm-ms", "one pod: exit to SIGTERM, median", medianMs(alone.toSigterm), 0)
	}

	var together delays
	together.add(b, released, crowd...)
	atOnce := fmt.Sprint(len(crowd), " pods at once: ")
	reportFigure(b, "crowd-report-ms", atOnce+"exit to the kernel's report, median", medianMs(together.toReport), 0)
	reportFigure(b, "crowd-own-ms", atOnce+"that report to release, median", medianMs(together.reportToRelease), 0)
	reportFigure(b, "crowd-release-ms", atOnce+"exit to release, median", medianMs(together.toRelease), want.release)
	reportFigure(b, "crowd-slowest-release-ms", atOnce+"exit to release, slowest", slowestMs(together.toRelease), 0)
	reportFigure(b, "crowd-sigterm-ms", atOnce+"exit to SIGTERM, median", medianMs(together.toSigterm), want.sigterm)
	reportFigure(b, "crowd-slowest-ms", atOnce+"exit to SIGTERM, slowest", slowestMs(together.toSigterm), want.sigterm)
}
