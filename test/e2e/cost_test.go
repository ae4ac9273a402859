//go:build e2e && linux

package e2e

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/install"
	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/usage"
)

var (
	benchPods   = flag.Int("node-pods", 100, "the pods in BenchmarkNode")
	benchCrowd  = flag.Int("node-crowd", 50, "how many of them end at once")
	benchAlone  = flag.Int("node-alone", 15, "how many of them end one by one before that; 0 leaves it out")
	benchStarts = flag.Int("node-starts", 9, "how often BenchmarkNode restarts crishim; 0 leaves it out")
	benchIdle   = flag.Duration("node-idle", 90*second, "how long BenchmarkNode measures an idle kubelet; 0 leaves it out")
)

// BenchmarkNode measures crishim, under its packaged unit and with the watch, beneath a
// real kubelet with pods of three containers. It prints each figure beside its target, and fails on a miss.
func BenchmarkNode(b *testing.B) {
	for b.Loop() {
		n := startNode(b, node.Options{Name: "cost", Versions: newest(), Systemd: true})
		must(b, n.StartUnit())
		pods := fill(b, n, nil)

		peak := usage.PeakMiB(unitPID(b, n))
		if *benchStarts > 0 {
			measureStarts(b, n)
		}
		if *benchIdle > 0 {
			measureIdle(b, n)
		}
		measureEndings(b, pods, releaseOnRecord, 20)
		reportFigure(b, "peak-MiB", "peak memory", max(peak, usage.PeakMiB(unitPID(b, n))), 50)
	}
}

// BenchmarkNodeFloor ends the same pods in the same order with no crishim. Its
// figures are what the kernel, containerd and runc take, whoever holds the stop.
func BenchmarkNodeFloor(b *testing.B) {
	for b.Loop() {
		n := startNode(b, node.Options{Name: "cost-floor", Versions: newest(), Systemd: true})
		_, err := n.Serve("kubelet", append(n.KubeletArgs(), "--container-runtime-endpoint", "unix://"+node.RuntimeSocket)...)
		must(b, err)
		must(b, node.Await(time.Minute, "the kubelet", n.Ready))
		holder := newHolder(b, n)
		pods := fill(b, n, holder.hook)
		for _, pod := range pods {
			holder.hold(b, pod)
		}
		fmt.Println("With no crishim:")
		measureEndings(b, pods, holder.release, 0)
	}
}

// fill starts the pods, and lets the node settle. hook, if set, gives each sidecar its preStop hook.
func fill(b *testing.B, n *node.Node, hook func(pod string) *corev1.LifecycleHandler) []*timedPod {
	if *benchCrowd < 1 || *benchAlone < 0 || *benchCrowd+*benchAlone > *benchPods || *benchPods > 110 {
		b.Fatal("-node-pods must cover -node-crowd and -node-alone, within the kubelet's limit of 110")
	}
	pods := make([]*node.Pod, *benchPods)
	for i := range pods {
		name, sidecar := fmt.Sprint("pod-", i), node.Container{Name: sidecarName}
		if hook != nil {
			sidecar.PreStop = hook(name)
		}
		pods[i] = create(b, n, node.PodSpec{Name: name, Grace: 60, Containers: containers{{Name: "app", Drain: 3 * second}, {Name: "worker"}, sidecar}})
	}
	for _, pod := range pods {
		must(b, pod.AwaitStart())
	}
	var timed []*timedPod
	for _, pod := range pods {
		timed = append(timed, timeExits(b, pod))
	}
	time.Sleep(10 * second)
	return timed
}

// reportFigure gives a figure. Its target is what it should stay under, or 0 for none.
func reportFigure(b *testing.B, unit, what string, figure, target float64) {
	b.ReportMetric(figure, unit)
	line := fmt.Sprintf("%-56s %8.2f %s", what, figure, unit[strings.LastIndexByte(unit, '-')+1:])
	if target > 0 {
		line += fmt.Sprintf("; target %g", target)
	}
	if fmt.Println(line); target > 0 && figure >= target {
		b.Errorf("missed: %s", line)
	}
}

func medianMs(samples []time.Duration) float64 { return usage.Quantile(samples, .5).Seconds() * 1000 }

func slowestMs(samples []time.Duration) float64 { return slices.Max(samples).Seconds() * 1000 }

// unitPID returns crishim's ID outside the node. It is the one that has locked the state folder.
func unitPID(b *testing.B, n *node.Node) int {
	pids := usage.Holders("crishim", n.File("state/lock"))
	if len(pids) != 1 {
		b.Fatalf("expected one crishim on the node, not %v", pids)
	}
	return pids[0]
}

// measureIdle leaves out containerd's shims, which would only lower crishim's share.
func measureIdle(b *testing.B, n *node.Node) {
	pid := unitPID(b, n)
	cpu := func() (crishim, others time.Duration) {
		return usage.CPU(pid), usage.CPU(n.Kubelet.PID()) + usage.CPU(n.Runtime.PID())
	}
	crishimBefore, othersBefore := cpu()
	time.Sleep(*benchIdle)
	crishim, others := cpu()
	used := (crishim - crishimBefore).Seconds()
	reportFigure(b, "idle-share-%", "idle CPU, of the kubelet's and containerd's", 100*used/(others-othersBefore).Seconds(), 4)
	reportFigure(b, "idle-core-%", "idle CPU, of one core", 100*used/benchIdle.Seconds(), 0)
}

// measureStarts restarts crishim. Its start counts from when systemd executes it, and
// the whole gap also has systemd's pause and its setting up of the unit's sandbox.
func measureStarts(b *testing.B, n *node.Node) {
	var starts, gaps []time.Duration
	for range *benchStarts {
		pid := unitPID(b, n)
		old, systemd := exitReport(b, pid), usage.Parent(pid)
		others := usage.Children(systemd)
		must(b, unix.Kill(pid, unix.SIGTERM))
		exited := old.wait()
		isSuccessor := func(child int) bool { return !slices.Contains(others, child) && usage.Name(child) == "crishim" }
		for !slices.ContainsFunc(usage.Children(systemd), isSuccessor) {
			if time.Sleep(time.Millisecond); time.Since(exited) > time.Minute {
				b.Fatal("systemd did not restart crishim")
			}
		}
		executed := time.Now()
		_, err := daemon.Probe(context.Background(), n.Inside(install.Socket))
		starts, gaps = append(starts, time.Since(executed)), append(gaps, time.Since(exited))
		must(b, err)
		time.Sleep(second) // for the kubelet to come back
	}
	reportFigure(b, "start-ms", "start to first answer", medianMs(starts), 200)
	reportFigure(b, "gap-ms", "a restart by systemd: exit to first answer", medianMs(gaps), 0)
	time.Sleep(10 * second)
}
