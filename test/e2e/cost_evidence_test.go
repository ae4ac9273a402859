//go:build e2e && linux

package e2e

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/test/node"
)

var (
	evidencePods = flag.Int("evidence-pods", 10, "the pods of each size in BenchmarkEvidence")
	evidenceLoad = flag.Int("evidence-load", 300, "the connections of a large container, which has two processes for each")
)

// BenchmarkEvidence measures how long a probe's stop waits while crishim looks at its container: from
// the record of its cause to that of its forwarding. It observes, so that no rule adds a wait.
func BenchmarkEvidence(b *testing.B) {
	const targetMs = 50
	for b.Loop() {
		n := startNode(b, node.Options{Name: "cost-evidence", Versions: newest(), Systemd: true, Config: "mode: observe"})
		must(b, n.StartUnit())
		for _, size := range []struct {
			name        string
			connections int
		}{{"small", 1}, {"large", *evidenceLoad}} {
			var waits []time.Duration
			for i := range *evidencePods {
				waits = append(waits, waitOfAProbesStop(b, n, fmt.Sprint(size.name, "-", i), size.connections))
			}
			what := fmt.Sprintf("A probe's stop, with %d connections", size.connections)
			reportFigure(b, size.name+"-median-ms", what+", median", medianMs(waits), 0)
			reportFigure(b, size.name+"-slowest-ms", what+", slowest", slowestMs(waits), targetMs)
		}
	}
}

func waitOfAProbesStop(b *testing.B, n *node.Node, name string, connections int) (wait time.Duration) {
	// httpd takes each connection in a process of its own. The FIFO keeps the input of nc open.
	script := fmt.Sprintf(`httpd -p 5432; mkfifo /dev/shm/idle; for i in $(seq %d); do nc 127.0.0.1 5432 <>/dev/shm/idle & done; echo loaded >&3`, connections)
	pod := create(b, n, node.PodSpec{Name: name, Grace: 2, Edit: neverRestarts, Containers: containers{{
		Name: "app", Script: script, Edit: func(c *corev1.Container) { c.LivenessProbe = execProbe("[ ! -e /life/sick ]") },
	}}})
	_, err := pod.Await("app", "loaded", 2*time.Minute)
	must(b, err)
	must(b, os.WriteFile(pod.File("sick"), nil, 0o600))
	must(b, node.Await(time.Minute, "the stop and its evidence", func() error {
		time.Sleep(second)
		records, err := pod.Records()
		first := func(event journal.Event) int {
			return slices.IndexFunc(records, func(r journal.Record) bool { return r.Event == event })
		}
		cause, stop, activity := first(journal.Cause), first(journal.Forwarded), first(journal.Activity)
		if min(cause, stop, activity) < 0 {
			return fmt.Errorf("the records are %+v, %w", records, err)
		}
		wait = records[stop].Time.Sub(records[cause].Time)
		b.Logf("%s waited for %v, and had %d processes. %s", name, wait, records[activity].Count, records[activity].Reason)
		return nil
	}))
	must(b, pod.DeleteWith(0))
	return wait
}
