//go:build e2e && linux

package e2e

import (
	"context"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/usage"
)

// BenchmarkNode measures crishim, with the watch, under a real kubelet with
// pods of three containers.
func BenchmarkNode(b *testing.B) {
	for _, count := range []int{15, 110} {
		b.Run(fmt.Sprint(count), func(b *testing.B) { measureNode(b, count) })
	}
}

func measureNode(b *testing.B, count int) {
	for b.Loop() {
		n := startNode(b, node.Options{Name: "cost", Versions: newest(), Crishim: true, Watch: true})
		pods := make([]*node.Pod, count)
		for i := range pods {
			pods[i] = create(b, n, node.PodSpec{Name: fmt.Sprint("pod-", i), Grace: 30, Containers: containers{
				{Name: "app", Drain: second}, {Name: "worker"}, {Name: "istio-proxy"},
			}})
		}
		for _, pod := range pods {
			must(b, pod.AwaitStart())
		}
		time.Sleep(10 * second)

		const idle = 2 * time.Minute
		before := usage.CPU(n.Proxy.PID())
		time.Sleep(idle)
		b.ReportMetric(100*(usage.CPU(n.Proxy.PID())-before).Seconds()/idle.Seconds(), "idle-%core")
		peak := usage.PeakMiB(n.Proxy.PID())

		b.ReportMetric(float64(usage.Quantile(startTimes(b, n), .5).Milliseconds()), "start-ms")
		var follows []time.Duration
		for _, pod := range pods[:15] {
			must(b, pod.Delete())
			term, err := pod.Await("istio-proxy", node.Term, time.Minute)
			must(b, err)
			follows = append(follows, term.Sub(pod.Times("app", node.Died)[0]))
			must(b, pod.AwaitGone(time.Minute))
		}
		b.ReportMetric(float64(usage.Quantile(follows, .5).Milliseconds()), "exit-to-sigterm-ms")
		b.ReportMetric(max(peak, usage.PeakMiB(n.Proxy.PID())), "peak-MiB")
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
