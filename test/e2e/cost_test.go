//go:build e2e && linux

package e2e

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/usage"
)

var (
	benchPods = flag.Int("node-pods", 100, "the pods in BenchmarkNode; half of them end at once, and up to 15 more one by one")
	benchIdle = flag.Duration("node-idle", 90*second, "how long BenchmarkNode measures an idle kubelet")
)

// BenchmarkNode measures crishim, with the watch, under a real kubelet with
// pods of three containers. It prints each figure beside its target.
func BenchmarkNode(b *testing.B) {
	if *benchPods < 2 || *benchPods > 110 {
		b.Fatal("-node-pods must be from 2 to the kubelet's limit of 110")
	}
	for b.Loop() {
		n := startNode(b, node.Options{Name: "cost", Versions: newest(), Crishim: true, Watch: true})
		pods := make([]*node.Pod, *benchPods)
		for i := range pods {
			pods[i] = create(b, n, node.PodSpec{Name: fmt.Sprint("pod-", i), Grace: 60, Containers: containers{
				{Name: "app", Drain: 3 * second}, {Name: "worker"}, {Name: "istio-proxy"},
			}})
		}
		for _, pod := range pods {
			must(b, pod.AwaitStart())
		}
		time.Sleep(10 * second)

		measureIdle(b, n)
		peak := usage.PeakMiB(n.Proxy.PID())
		reportFigure(b, "start-ms", "start to first answer", medianMs(startTimes(b, n)), 200)

		crowd, rest := pods[:len(pods)/2], pods[len(pods)/2:]
		var alone delays
		for _, pod := range rest[:min(15, len(rest))] {
			alone.add(b, pod)
		}
		reportFigure(b, "release-ms", "one pod: exit to release, median", medianMs(alone.toRelease), 20)
		reportFigure(b, "sigterm-ms", "one pod: exit to SIGTERM, median", medianMs(alone.toSigterm), 0)

		var together delays
		together.add(b, crowd...)
		atOnce := fmt.Sprint(len(crowd), " pods at once: ")
		reportFigure(b, "crowd-release-ms", atOnce+"exit to release, median", medianMs(together.toRelease), 20)
		reportFigure(b, "crowd-sigterm-ms", atOnce+"exit to SIGTERM, median", medianMs(together.toSigterm), 1000)
		reportFigure(b, "crowd-slowest-ms", atOnce+"exit to SIGTERM, slowest", slices.Max(together.toSigterm).Seconds()*1000, 1000)
		reportFigure(b, "peak-MiB", "peak memory", max(peak, usage.PeakMiB(n.Proxy.PID())), 50)
	}
}

// reportFigure gives a figure. Its target is the most that it should be, or 0 for none.
func reportFigure(b *testing.B, unit, what string, figure, target float64) {
	b.ReportMetric(figure, unit)
	line := fmt.Sprintf("%-48s %8.1f %s", what, figure, unit[strings.LastIndexByte(unit, '-')+1:])
	if target > 0 {
		line += fmt.Sprintf("; target %g, %s", target, map[bool]string{true: "met", false: "MISSED"}[figure <= target])
	}
	fmt.Println(line)
}

func medianMs(samples []time.Duration) float64 { return usage.Quantile(samples, .5).Seconds() * 1000 }

// measureIdle leaves out containerd's shims, which would only lower crishim's share.
func measureIdle(b *testing.B, n *node.Node) {
	cpu := func() (crishim, others time.Duration) {
		return usage.CPU(n.Proxy.PID()), usage.CPU(n.Kubelet.PID()) + usage.CPU(n.Runtime.PID())
	}
	crishimBefore, othersBefore := cpu()
	time.Sleep(*benchIdle)
	crishim, others := cpu()
	used := (crishim - crishimBefore).Seconds()
	reportFigure(b, "idle-share-%", "idle CPU, of the kubelet's and containerd's", 100*used/(others-othersBefore).Seconds(), 4)
	reportFigure(b, "idle-core-%", "idle CPU, of one core", 100*used/benchIdle.Seconds(), 0)
}

// delays count from the exit of the last container that a sidecar waits for.
// The test sees that exit as the end of the container's FIFO. The release is the
// time in crishim's record of the hold, and the SIGTERM is the sidecar's own report.
type delays struct{ toRelease, toSigterm []time.Duration }

// add deletes pods all at once.
func (d *delays) add(b *testing.B, pods ...*node.Pod) {
	for _, pod := range pods {
		must(b, pod.Delete())
	}
	at := func(pod *node.Pod, container, event string) time.Time {
		at, err := pod.Await(container, event, time.Minute)
		must(b, err)
		return at
	}
	for _, pod := range pods { // the test keeps quiet until all is over
		at(pod, "istio-proxy", node.Died)
	}
	for _, pod := range pods {
		must(b, pod.AwaitGone(time.Minute))
		records, err := pod.Records()
		must(b, err)
		held := slices.IndexFunc(records, func(r journal.Record) bool {
			return r.Event == journal.Held && r.Method == "StopContainer" && r.Container == "istio-proxy"
		})
		if held < 0 {
			b.Fatalf("%s's sidecar was not held: %v", pod.Spec.Name, &pod.Life)
		}
		exit := grace.Latest(at(pod, "app", node.Died), at(pod, "worker", node.Died))
		d.toRelease = append(d.toRelease, records[held].Time.Sub(exit))
		d.toSigterm = append(d.toSigterm, at(pod, "istio-proxy", node.Term).Sub(exit))
	}
}

// startTimes measures from launching crishim, through the node's shell and
// nsenter, to the answer of a call that waits in its socket.
func startTimes(b *testing.B, n *node.Node) (times []time.Duration) {
	for range 9 {
		must(b, n.Proxy.Stop(syscall.SIGTERM))
		began, started := time.Now(), make(chan error)
		go func() { started <- n.Proxy.Start() }()
		_, err := daemon.Probe(context.Background(), n.Socket())
		times = append(times, time.Since(began))
		must(b, err)
		must(b, <-started)
	}
	return times
}
