//go:build e2e && linux

package fleet

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/test/calllog"
)

var agentCount = flag.Int("agents", 1000, "how many nodes the benchmark simulates, an even number")

const (
	podsANode      = 10
	podsAWorkload  = 20
	teams          = 50
	rolloutTakes   = time.Minute
	longestBacklog = 3 * time.Minute
)

// The targets.
const (
	maxDelay         = 60 * time.Second
	maxWrites        = 50
	maxObjects       = 10000
	maxControllerMiB = 256
	maxReportTime    = 5 * time.Second
	maxReportMiB     = 300
)

// crashes is when the kubelet's back-off has a container die.
var crashes = []time.Duration{0, 10 * time.Second, 30 * time.Second}

// BenchmarkFleet takes some 4 minutes.
func BenchmarkFleet(b *testing.B) {
	s := startSimulation(b, *agentCount)
	s.startAgents()
	pods, seen := len(s.dirs)*podsANode, s.watchDelays()

	fmt.Printf("\nA rollout of %d pods on %d nodes in %v, of which every other is killed, and a crash loop on each node\n", pods, len(s.dirs), rolloutTakes)
	began := time.Now()
	s.rollOut(seen)
	s.awaitBacklog()
	delays := seen.delays(s)
	fmt.Printf("  %d bad endings could be read after %.1f s at the median, and %.1f s at most\n", len(delays), delays[len(delays)/2].Seconds(), delays[len(delays)-1].Seconds())
	s.judge("seconds at the 99th percentile", delays[len(delays)*99/100].Seconds(), maxDelay.Seconds())
	writes, most := s.writes()
	fmt.Printf("  %d writes, the last after %.0f s\n", writes, time.Since(began).Seconds())
	s.judge("writes in the busiest second", float64(most), maxWrites)

	kept, summaries, events := s.count(api.GroupVersion, fleet.PodEndings), s.count(api.GroupVersion, fleet.Summaries), s.count("v1", "events")
	s.judge("objects stored, Events included", float64(kept+summaries+events), maxObjects)
	fmt.Printf("  of those, %d are PodEndings, %d summaries and %d Events\n", kept, summaries, events)
	if workloads := s.workloads() + 1; kept != workloads*fleet.PerWorkload || summaries != workloads || events < workloads || writes < kept {
		b.Errorf("each of the %d workloads should have its PodEndings, its summary and an Event", workloads)
	}
	if shutdowns, restarts := s.report(); shutdowns != pods || restarts != len(s.dirs)*len(crashes) {
		b.Errorf("the report has %d shutdowns and %d restarts", shutdowns, restarts)
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.controller.PID()))
	must(b, err)
	kib, err := strconv.ParseFloat(submatches(`VmHWM:\s*(\d+)`, string(status))[0], 64)
	must(b, err)
	s.judge("the controller's MiB at the peak", kib/1024, maxControllerMiB)

	fmt.Printf("\nThe store has all the %d summaries that it may\n", fleet.MaxSummaries)
	s.fill(fleet.MaxSummaries - summaries)
	s.report()
}

func (s *simulation) workloads() int { return len(s.dirs) * podsANode / podsAWorkload }

func team(i int) string { return fmt.Sprint("team-", i%teams) }

// endPod ends one pod of the rollout. Every other pod of each workload is killed.
func (s *simulation) endPod(i int, seen *sightings) {
	workload, script := i/podsAWorkload, calllog.Ordered
	pod := calllog.Pod{Namespace: team(workload), Name: fmt.Sprint("web-", i), Workload: fmt.Sprint("deployment/web-", workload)}
	if (i+i/len(s.dirs))%2 == 0 {
		script = calllog.Killed
		seen.died(pod)
	}
	owner := fmt.Sprintf("owner: {apiVersion: apps/v1, kind: ReplicaSet, name: web-%d-old}, code: pod-delete", workload)
	pod.Append(s, s.dirs[i%len(s.dirs)], strings.Replace(script, "code: pod-delete", owner, 1))
}

func (s *simulation) rollOut(seen *sightings) {
	start, pods, died := time.Now(), len(s.dirs)*podsANode, 0
	for i := range pods {
		time.Sleep(time.Until(start.Add(rolloutTakes * time.Duration(i) / time.Duration(pods))))
		if died < len(crashes) && time.Since(start) >= crashes[died] {
			for i, dir := range s.dirs {
				pod := calllog.Pod{Namespace: team(0), Name: fmt.Sprint("shipper-", i), Workload: "daemonset/shipper"}
				seen.died(pod)
				pod.Append(s, dir, calllog.Crash(died))
			}
			died++
		}
		s.endPod(i, seen)
	}
}

// sightings has when each bad ending happened, and when it could first be read.
type sightings struct {
	mu sync.Mutex
	// deaths has those of each workload, and counted when its summary first had one, two and so on.
	deaths  map[string][]death
	counted map[string][]time.Time
	// holder has the pod of each PodEnding, and kept when a pod first had one.
	holder map[string]string
	kept   map[string]time.Time
}

type death struct {
	pod string
	at  time.Time
}

func (s *simulation) watchDelays() *sightings {
	seen := &sightings{deaths: map[string][]death{}, counted: map[string][]time.Time{}, holder: map[string]string{}, kept: map[string]time.Time{}}
	watch(s, fleet.PodEndings, func(object api.PodEnding) {
		seen.mu.Lock()
		defer seen.mu.Unlock()
		if seen.holder[object.Name] = object.Ending.Pod; seen.kept[object.Ending.Pod].IsZero() {
			seen.kept[object.Ending.Pod] = time.Now()
		}
	})
	watch(s, fleet.Summaries, func(object api.EndingSummary) {
		seen.mu.Lock()
		defer seen.mu.Unlock()
		var bad float64
		for _, hour := range object.Summary.Hours {
			bad += hour.Counts["killed"] + hour.Counts["restarts"]
		}
		for name := object.Summary.Workload; len(seen.counted[name]) < int(bad); {
			seen.counted[name] = append(seen.counted[name], time.Now())
		}
	})
	return seen
}

func (seen *sightings) died(pod calllog.Pod) {
	seen.mu.Lock()
	defer seen.mu.Unlock()
	seen.deaths[pod.Workload] = append(seen.deaths[pod.Workload], death{pod.Name, time.Now()})
}

// delays returns them in order. An ending that has a PodEnding in the end counts once it has that too.
func (seen *sightings) delays(t testing.TB) (delays []time.Duration) {
	seen.mu.Lock()
	defer seen.mu.Unlock()
	stays := map[string]bool{}
	for _, pod := range seen.holder {
		stays[pod] = true
	}
	for workload, deaths := range seen.deaths {
		if len(seen.counted[workload]) != len(deaths) {
			t.Fatalf("%s had %d bad endings, and its summary has %d", workload, len(deaths), len(seen.counted[workload]))
		}
		for i, d := range deaths {
			delay := seen.counted[workload][i].Sub(d.at)
			if stays[d.pod] {
				delay = max(delay, seen.kept[d.pod].Sub(d.at))
			}
			delays = append(delays, delay)
		}
	}
	slices.Sort(delays)
	return delays
}

func (s *simulation) awaitBacklog() {
	time.Sleep(10 * time.Second) // for the agents to read the last lines
	for began, backlog := time.Now(), 1; backlog > 0; time.Sleep(time.Second) {
		backlog = 0
		for _, a := range s.agents {
			backlog += a.Backlog()
		}
		if time.Since(began) > longestBacklog {
			s.Fatalf("%d deliveries are still to be written", backlog)
		}
	}
}

// fill adds copies of a workload's summary.
func (s *simulation) fill(count int) {
	var model api.EndingSummary
	must(s, fleet.Each(s.Context(), func() *rest.Request { return s.admin.Own(http.MethodGet, team(1), fleet.Summaries) }, func(object api.EndingSummary) { model = object }))
	s.times(count, func(i int) error {
		object := api.EndingSummary{Summary: model.Summary}
		object.Summary.Workload = fmt.Sprint("deployment/copy-", i)
		fleet.Seal(&object, model.Namespace)
		return s.admin.Store(s.Context(), fleet.Summaries, &object)
	})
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

func (s *simulation) judge(what string, value, most float64) {
	verdict := "met"
	if value > most {
		verdict = "MISSED"
		s.Fail()
	}
	_, _ = fmt.Fprintf(os.Stdout, "  %-38s %8.1f; target at most %.0f, %s\n", what, value, most, verdict)
}
