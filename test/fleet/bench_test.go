//go:build e2e && linux

package fleet

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/test/calllog"
)

var agentCount = flag.Int("agents", 1000, "how many nodes the benchmarks simulate")

const (
	podsANode      = 10
	podsAWorkload  = 20
	teams          = 50
	rolloutTakes   = time.Minute
	maxWrites      = 50
	maxObjects     = 10000
	maxReportTime  = 30 * time.Second
	maxReportMiB   = 300
	longestBacklog = 20 * time.Minute
)

// crashes is when the kubelet's back-off has a container die.
var crashes = []time.Duration{0, 10 * time.Second, 30 * time.Second, 70 * time.Second, 150 * time.Second}

// BenchmarkFleetWrites takes some 20 minutes, since the agents keep to their rate.
func BenchmarkFleetWrites(b *testing.B) {
	s := startSimulation(b, *agentCount)
	s.startAgents()
	pods := len(s.dirs) * podsANode

	fmt.Printf("\nA rollout of %d pods on %d nodes in %v, of which every other is killed, and a crash loop on each node\n", pods, len(s.dirs), rolloutTakes)
	s.rollOut()
	s.awaitBacklog()
	objects, events := s.count("crishim.io/v1alpha1", "podendings"), s.count("v1", "events")
	s.judge("PodEndings and Events stored", float64(objects+events), maxObjects)
	fmt.Printf("  of those, %d are PodEndings and %d are Events\n", objects, events)
	if wantObjects, wantEvents := (pods/podsAWorkload+1)*fleet.PerWorkload, pods/2+len(s.dirs); objects != wantObjects || events != wantEvents {
		b.Errorf("there should be %d PodEndings and %d Events", wantObjects, wantEvents)
	}
	if shutdowns, restarts := s.report(); shutdowns != pods || restarts != len(s.dirs)*len(crashes) {
		b.Errorf("the report has %d shutdowns and %d restarts", shutdowns, restarts)
	}

	fmt.Printf("\nThe store is nearly full, and each node ends a Job of its own\n")
	s.fill(fleet.InAll - len(s.dirs)/10 - objects)
	for i, dir := range s.dirs {
		calllog.Pod{Namespace: team(i), Name: fmt.Sprint("batch-", i), Workload: fmt.Sprint("job/batch-", i)}.Append(b, dir, calllog.Ordered)
	}
	s.judge("PodEndings stored, at the most", float64(s.awaitBacklog()), maxObjects)
}

// BenchmarkFleetReport is the report's worst case: no node has the endings that fill the store.
func BenchmarkFleetReport(b *testing.B) {
	s := startSimulation(b, *agentCount)
	fmt.Printf("\nThe logs of that rollout on %d nodes, and %d PodEndings of nodes that are gone\n", len(s.dirs), fleet.InAll)
	for i := range len(s.dirs) * podsANode {
		s.endPod(i)
	}
	for earlier := range crashes {
		s.crash(earlier)
	}
	s.fill(fleet.InAll)
	if shutdowns, restarts := s.report(); shutdowns < len(s.dirs)*podsANode || restarts != len(s.dirs)*len(crashes) {
		b.Errorf("the report has %d shutdowns and %d restarts", shutdowns, restarts)
	}
}

// endPod ends one pod of the rollout. Every other pod of each workload, and of each node, is killed.
func (s *simulation) endPod(i int) {
	workload, script := i/podsAWorkload, calllog.Ordered
	if (i+i/len(s.dirs))%2 == 0 {
		script = calllog.Killed
	}
	calllog.Pod{Namespace: team(workload), Name: fmt.Sprint("web-", i), Workload: fmt.Sprint("deployment/web-", workload)}.Append(s, s.dirs[i%len(s.dirs)], script)
}

// crash has the DaemonSet's container die on every node.
func (s *simulation) crash(earlier int) {
	for i, dir := range s.dirs {
		calllog.Pod{Namespace: team(0), Name: fmt.Sprint("shipper-", i), Workload: "daemonset/shipper"}.Append(s, dir, calllog.Crash(earlier))
	}
}

func team(i int) string { return fmt.Sprint("team-", i%teams) }

func (s *simulation) rollOut() {
	start, pods, died := time.Now(), len(s.dirs)*podsANode, 0
	crashIfDue := func() {
		if died < len(crashes) && time.Since(start) >= crashes[died] {
			s.crash(died)
			died++
		}
	}
	for i := range pods {
		time.Sleep(time.Until(start.Add(rolloutTakes * time.Duration(i) / time.Duration(pods))))
		crashIfDue()
		s.endPod(i)
	}
	for ; died < len(crashes); time.Sleep(time.Second) {
		crashIfDue()
	}
}

// awaitBacklog judges the requests since the last call, and returns the most PodEndings that it saw.
func (s *simulation) awaitBacklog() (most int) {
	time.Sleep(15 * time.Second) // for the agents to read the last lines
	for began, backlog := time.Now(), 1; backlog > 0; time.Sleep(time.Second) {
		backlog, most = 0, max(most, s.count("crishim.io/v1alpha1", "podendings"))
		for _, a := range s.agents {
			backlog += a.Backlog()
		}
		if time.Since(began) > longestBacklog {
			s.Fatalf("%d writes are still to be made", backlog)
		}
	}
	writes, reads := s.writes.take(), s.reads.take()
	fmt.Printf("  %d writes in %d s, refused ones included: %.1f a second\n", writes.all, writes.seconds, float64(writes.all)/float64(writes.seconds))
	fmt.Printf("  %d reads: %.1f a second, and %d in the busiest\n", reads.all, float64(reads.all)/float64(reads.seconds), reads.most)
	s.judge("writes in the busiest second", float64(writes.most), maxWrites)
	return most
}

// report runs the real plugin.
func (s *simulation) report() (shutdowns, restarts int) {
	var complaints strings.Builder
	// A child of this large process would be charged with its memory, so a small one starts the plugin.
	command := s.plane.As("admin", "/usr/bin/time", "-f", "%M", "-o", s.plane.File("report-kib"), "kubectl-crishim", "report", "-o", "json")
	command.Stderr = &complaints
	began := time.Now()
	out, err := command.Output()
	took := time.Since(began)
	var workloads []api.Workload
	if err != nil || json.Unmarshal(out, &workloads) != nil {
		s.Fatalf("%v: %s", err, &complaints)
	}
	s.judge("seconds for kubectl crishim report", took.Seconds(), maxReportTime.Seconds())
	kib, err := strconv.ParseFloat(strings.TrimSpace(s.plane.Read("report-kib")), 64)
	must(s, err)
	s.judge("its MiB at the peak", kib/1024, maxReportMiB)
	for _, w := range workloads {
		shutdowns, restarts = shutdowns+w.Shutdowns, restarts+w.Restarts
	}
	return shutdowns, restarts
}

func (s *simulation) judge(what string, value, under float64) {
	verdict := "met"
	if value >= under {
		verdict = "MISSED"
		s.Fail()
	}
	_, _ = fmt.Fprintf(os.Stdout, "  %-38s %8.1f; target under %.0f, %s\n", what, value, under, verdict)
}
