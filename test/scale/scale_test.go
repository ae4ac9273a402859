// Package scale has the benchmarks of many pods, on the in-memory runtime and a real clock.
package scale

import (
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/stop/runner"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/usage"
)

type node struct {
	*testing.B
	mem.Kubelet
	runtime *mem.Runtime
	daemon  *daemon.Daemon
}

func start(b *testing.B) node {
	n, dir := node{B: b, runtime: mem.New()}, b.TempDir()
	n.daemon = daemon.New(daemon.Options{StateDir: dir, Log: io.Discard, CallLog: journal.Files(dir, 50), Boot: runner.ThisBoot()}, config.Default(), n.runtime.Call)
	b.Cleanup(n.daemon.Close)
	n.Kubelet = mem.NewKubelet(mem.Conn(func(ctx context.Context, method string, request []byte) proxy.Reply {
		return proxy.Chain(method, n.runtime.Call, n.daemon.Layers())(ctx, request)
	}))
	return n
}

// shortReserve lets the sidecar be held in a grace of 5 s, all of which istio-proxy would otherwise keep.
var shortReserve = map[string]string{"crishim.io/reserve": "istio-proxy=2s"}

func (n node) run(i int, grace int64, app, sidecar time.Duration) *mem.Pod {
	pod, err := n.Kubelet.Run(n.Context(), mem.Pod{
		Name: fmt.Sprint("pod-", i), Grace: grace, Annotations: shortReserve,
		Containers: []mem.Container{{Name: "app", Drain: app}, {Name: "istio-proxy", Drain: sidecar}},
	})
	if err != nil {
		n.Error(err)
	}
	return pod
}

// replayed is how many pods may end at once with all their repeated removals
// answered: remove-once keeps the statuses of 1,024 containers.
const replayed = 512

// end deletes a pod, with the watch on, and removes it. It is one of atOnce that do so.
func (n node) end(pod *mem.Pod, atOnce int) {
	sighting := pods.Sighting{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Grace: &pod.Grace}
	sighting.Regular, sighting.Annotations = []string{"app", "istio-proxy"}, shortReserve
	n.daemon.Pods().Sight(sighting)
	if err := n.Kill(n.Context(), pod); err != nil {
		n.Errorf("%s: %v", pod.Name, err)
	}
	if failures := n.Clean(n.Context(), pod); failures > 0 && atOnce <= replayed {
		n.Errorf("%s: %d removals failed", pod.Name, failures)
	}
	sighting.Grace, sighting.Gone = new(int64(0)), true
	n.daemon.Pods().Sight(sighting)
}

func heapMiB() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // which empties the pools
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

// BenchmarkEndingAtOnce ends pods whose app drains for 1 s and whose sidecar
// must be killed 5 s after that. The figures per pod show how cost grows with their number.
func BenchmarkEndingAtOnce(b *testing.B) {
	for _, count := range []int{110, 500, 1100} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for b.Loop() {
				time.Sleep(11 * time.Second) // for what the last run left
				endAtOnce(start(b), count)
			}
		})
	}
}

func endAtOnce(n node, count int) {
	var reports sync.Map
	n.runtime.Report = func(pod, container, event string) { reports.Store(pod+container+event, time.Now()) }
	at := func(pod *mem.Pod, report string) time.Time {
		value, _ := reports.Load(pod.Name + report)
		return value.(time.Time)
	}
	heap, running := heapMiB(), make([]*mem.Pod, count)
	for i := range running {
		running[i] = n.run(i, 5, time.Second, mem.Ignores)
	}

	cpu, began := usage.CPU(os.Getpid()), make([]time.Time, count)
	var ending sync.WaitGroup
	for i, pod := range running {
		ending.Go(func() { began[i] = time.Now(); n.end(pod, count) })
	}
	time.Sleep(3 * time.Second)
	gc := usage.CPU(os.Getpid())
	n.ReportMetric((heapMiB()-heap)*1024/float64(count), "heap-KiB/pod")
	cpu += usage.CPU(os.Getpid()) - gc
	ending.Wait()
	n.ReportMetric(float64((usage.CPU(os.Getpid())-cpu).Microseconds())/float64(count), "cpu-µs/pod")

	var follows, late []time.Duration
	for i, pod := range running {
		follows, late = append(follows, at(pod, "istio-proxyterm").Sub(at(pod, "appdied"))), append(late, at(pod, "istio-proxydied").Sub(began[i])-6*time.Second)
	}
	if usage.Quantile(follows, 0) < 0 || usage.Quantile(late, 0) < 0 || usage.Quantile(late, 1) > time.Second {
		n.Errorf("out of order by %v, or off the deadline by %v to %v", usage.Quantile(follows, 0), usage.Quantile(late, 0), usage.Quantile(late, 1))
	}
	n.ReportMetric(float64(usage.Quantile(follows, 1).Milliseconds()), "worst-follow-ms")
	n.ReportMetric(float64(usage.Quantile(late, 1).Milliseconds()), "worst-late-ms")
}

// BenchmarkLifecycles compares the heap after 100,000 pods with that after the
// first 20,000, which fill every cache to its bound.
func BenchmarkLifecycles(b *testing.B) {
	for b.Loop() {
		n, lived := start(b), 0
		live := func(count int) (heap float64, goroutines int) {
			const workers = 50
			var all sync.WaitGroup
			for w := range workers {
				all.Go(func() {
					for i := w; i < count; i += workers {
						n.end(n.run(lived+i, 30, time.Millisecond, 0), workers)
					}
				})
			}
			all.Wait()
			lived += count
			time.Sleep(time.Minute) // after which an idle kubelet's next list has the witness forget the pods that are gone
			if _, err := n.ListPodSandbox(n.Context(), &cri.ListPodSandboxRequest{}); err != nil {
				b.Fatal(err)
			}
			time.Sleep(time.Second)
			return heapMiB(), runtime.NumGoroutine()
		}
		time.Sleep(35 * time.Second) // past the longest timer that earlier benchmarks left
		empty := heapMiB()
		heap, goroutines := live(20_000)
		heapAfter, goroutinesAfter := live(100_000)
		b.ReportMetric(heap-empty, "full-caches-MiB")
		b.ReportMetric(heapAfter-heap, "heap-growth-MiB")
		b.ReportMetric(float64(goroutinesAfter-goroutines), "goroutine-growth")
		const tide = 2.5 // MiB: the table of deleted pods fills, and is emptied when full
		if heapAfter > heap+tide || goroutinesAfter > goroutines {
			b.Errorf("from %.1f MiB and %d goroutines to %.1f and %d", heap, goroutines, heapAfter, goroutinesAfter)
		}
	}
}
