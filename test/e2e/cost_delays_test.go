//go:build e2e && linux

package e2e

import (
	"errors"
	"fmt"
	"os"
	"runtime"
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

// moment is when the kernel said something of a file.
type moment struct {
	come chan struct{} // closed once at is set
	at   time.Time
}

// awaitPoll waits on a thread of its own, since Go's poller may be 10 ms late. It closes fd.
func awaitPoll(fd int, event int16) *moment {
	m := &moment{come: make(chan struct{})}
	go func() {
		defer unix.Close(fd)
		for ready := 0; ready <= 0; { // or else it was interrupted
			ready, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: event}}, -1)
		}
		m.at = time.Now()
		close(m.come)
	}()
	return m
}

func (m *moment) wait() time.Time {
	<-m.come
	return m.at
}

// exitReport is when the kernel reports that a process has exited.
func exitReport(b *testing.B, pid int) *moment {
	pidfd, err := unix.PidfdOpen(pid, 0)
	must(b, err)
	return awaitPoll(pidfd, unix.POLLIN)
}

// timedPod is a pod with the exits of the containers that its sidecar waits for. A container
// has exited when its processes have closed their files. The kernel reports that once it has
// also taken the container's namespaces down.
type timedPod struct {
	*node.Pod
	exits, reports []*moment
}

func timeExits(b *testing.B, pod *node.Pod) *timedPod {
	timed := &timedPod{Pod: pod}
	for _, container := range []string{"app", "worker"} {
		shells := usage.Holders("sh", pod.File(container))
		if len(shells) != 1 {
			b.Fatalf("expected one shell, PID 1, in %s's %s, not %v", pod.Spec.Name, container, shells)
		}
		fifo, err := unix.Open(pod.File(container), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		must(b, err)
		timed.exits, timed.reports = append(timed.exits, awaitPoll(fifo, unix.POLLHUP)), append(timed.reports, exitReport(b, shells[0]))
	}
	return timed
}

func awaitLast(moments []*moment) (last time.Time) {
	for _, m := range moments {
		last = grace.Latest(last, m.wait())
	}
	return last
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

// delays count from the exit of the last container that a sidecar waits for.
// The SIGTERM is the sidecar's own report.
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
		exit, report, release := awaitLast(pod.exits), awaitLast(pod.reports), released(b, pod)
		d.toReport = append(d.toReport, report.Sub(exit))
		d.toRelease, d.reportToRelease = append(d.toRelease, release.Sub(exit)), append(d.reportToRelease, release.Sub(report))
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
	before := runtime.GOMAXPROCS(8) // so that a thread which wakes need not wait for Go's scheduler either
	schedule(unix.SchedAttr{Policy: unix.SCHED_RR, Priority: 1})
	return func() {
		schedule(unix.SchedAttr{Policy: unix.SCHED_NORMAL})
		runtime.GOMAXPROCS(before)
	}
}

// measureEndings takes the target for the median release in milliseconds, or 0 for none.
func measureEndings(b *testing.B, pods []*timedPod, released releaseTime, target float64) {
	defer listenPromptly(b)()
	crowd, rest := pods[:*benchCrowd], pods[*benchCrowd:]
	if *benchAlone > 0 {
		var alone delays
		for _, pod := range rest[:*benchAlone] {
			alone.add(b, released, pod)
		}
		reportFigure(b, "release-ms", "one pod: exit to release, median", medianMs(alone.toRelease), target)
		reportFigure(b, "sigterm-ms", "one pod: exit to SIGTERM, median", medianMs(alone.toSigterm), 0)
	}

	var together delays
	together.add(b, released, crowd...)
	atOnce := fmt.Sprint(len(crowd), " pods at once: ")
	reportFigure(b, "crowd-report-ms", atOnce+"exit to the kernel's report, median", medianMs(together.toReport), 0)
	reportFigure(b, "crowd-own-ms", atOnce+"that report to release, median", medianMs(together.reportToRelease), 0)
	reportFigure(b, "crowd-release-ms", atOnce+"exit to release, median", medianMs(together.toRelease), target)
	reportFigure(b, "crowd-slowest-release-ms", atOnce+"exit to release, slowest", slowestMs(together.toRelease), 0)
	reportFigure(b, "crowd-sigterm-ms", atOnce+"exit to SIGTERM, median", medianMs(together.toSigterm), 0)
	reportFigure(b, "crowd-slowest-ms", atOnce+"exit to SIGTERM, slowest", slowestMs(together.toSigterm), 0)
}
