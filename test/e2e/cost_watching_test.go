//go:build e2e && linux

package e2e

import (
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/rollout"
	"github.com/crishim/crishim/test/usage"
)

var idleConnections = flag.Int("idle-connections", 50000, "how many the node has in BenchmarkWatching")

// BenchmarkWatching measures crishim's CPU while ten deleted pods each get 20 requests a second on kept-alive
// connections, on a node with many idle connections. It fails if that misses a target.
func BenchmarkWatching(b *testing.B) {
	const pods, span = 10, 15 * second
	for b.Loop() {
		n := startNode(b, node.Options{Name: "watching", Versions: newest(), Systemd: true})
		neighbour, err := n.AddNeighbour()
		must(b, err)
		must(b, n.ImportServer())
		must(b, n.StartUnit())
		holdIdleConnections(b, n, *idleConnections)
		for _, c := range []struct {
			name, asks string
			app        node.Container
			target     float64
		}{
			{"draining", "drain=true drain-max=25s", webServer, 10},
			{"observed", "mode=observe", hooked(webServer, node.SleepHook(25)), 3},
		} {
			var all []*node.Pod
			for i := range pods {
				all = append(all, create(b, n, node.PodSpec{Name: fmt.Sprint(c.name, i), Grace: 60, Annotations: asks(c.asks), Containers: containers{c.app}}))
			}
			for _, pod := range all {
				must(b, errors.Join(os.Chmod(pod.File(""), 0o777), os.Chmod(pod.File("app"), 0o666))) // it reports as an ordinary user
			}
			var flows []*rollout.Flow
			for _, pod := range all {
				must(b, pod.AwaitStart())
				object, err := pod.Get()
				must(b, err)
				target := func() string { return net.JoinHostPort(object.Status.PodIP, "8080") }
				flows = append(flows, rollout.Load{Dial: neighbour.Dial, Target: target, PerSecond: 20, KeepAlive: true}.Start())
			}
			time.Sleep(2 * second)
			pid := unitPID(b, n)
			began, before := time.Now(), usage.CPU(pid)
			for _, pod := range all {
				must(b, pod.Delete())
			}
			time.Sleep(span)
			share := 100 * (usage.CPU(pid) - before).Seconds() / time.Since(began).Seconds()
			for _, flow := range flows {
				must(b, flow.Stop().FirstError)
			}
			for _, pod := range all {
				must(b, pod.AwaitGone(time.Minute))
				if records, _ := pod.Records(); !sawRequests(records) {
					b.Fatalf("crishim did not see the requests to %s", pod.Object.Name)
				}
			}
			if reportFigure(b, c.name+"-%", "CPU for ten pods that are "+c.name+", of one core", share, c.target); share >= c.target {
				b.Fail()
			}
		}
	}
}

func sawRequests(records []journal.Record) bool {
	return slices.ContainsFunc(records, func(r journal.Record) bool { return r.Event == journal.Traffic && !r.LastRequest.IsZero() })
}

// holdIdleConnections opens them on the node's loopback. A process may open only so many files,
// so they wait in their listeners' queues, and their clients' ends are handed to processes that sleep.
func holdIdleConnections(b *testing.B, n *node.Node, count int) {
	const batch = 2000 // within a listener's queue
	for ; count > 0; count -= batch {
		listener, err := n.Listen()
		must(b, err)
		b.Cleanup(func() { _ = listener.Close() })
		holder := exec.Command("sleep", "3600")
		for range min(count, batch) {
			conn, err := n.DialFromNode(b.Context(), "tcp", listener.Addr().String())
			must(b, err)
			file, err := conn.(*net.TCPConn).File()
			must(b, errors.Join(err, conn.(*net.TCPConn).SetKeepAlive(false), conn.Close()))
			holder.ExtraFiles = append(holder.ExtraFiles, file)
		}
		must(b, holder.Start())
		b.Cleanup(func() { _, _ = holder.Process.Kill(), holder.Wait() })
		for _, file := range holder.ExtraFiles {
			_ = file.Close()
		}
	}
}
