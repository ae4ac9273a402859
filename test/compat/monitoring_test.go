//go:build linux

package compat

import (
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/metrics"
	mem "github.com/crishim/crishim/test/memruntime"
)

var (
	sample = regexp.MustCompile(`(?m)^(crishim_\w+)(\{.*\})? `)
	label  = regexp.MustCompile(`(\w+)="(?:[^"\\]|\\.)*"`)
)

// metricFacts lists each metric's type and labels.
func metricFacts(page string) []string {
	facts := regexp.MustCompile(`(?m)^# TYPE crishim_.*`).FindAllString(page, -1)
	for _, match := range sample.FindAllStringSubmatch(page, -1) {
		for _, name := range label.FindAllStringSubmatch(match[2], -1) {
			facts = append(facts, match[1]+" by "+name[1])
		}
	}
	return facts
}

func (n *node) get(path string) string {
	n.Helper()
	response, err := http.Get("http://" + n.metricsAddress + path)
	must(n.T, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if must(n.T, err); response.StatusCode != http.StatusOK {
		n.Fatalf("%s: %s", path, response.Status)
	}
	return string(body)
}

func TestStatusAndMetrics(t *testing.T) {
	n := newNode(t)
	n.serve("", n.watchFlags()...)
	for _, annotations := range []map[string]string{nil, {"crishim.io/mode": "misspelt"}} {
		pod := n.start(mem.Pod{Name: "web" + annotations["crishim.io/mode"], Annotations: annotations,
			Containers: []mem.Container{{Name: "app", Drain: 500 * time.Millisecond}, {Name: "istio-proxy"}}})
		must(t, n.kubelet.Kill(t.Context(), pod))
	}
	ending := n.start(mem.Pod{Name: "ending", Grace: 300, Containers: []mem.Container{{Name: "app", Drain: mem.Ignores}}})
	killed := make(chan error, 1)
	go func() { killed <- n.kubelet.Kill(t.Context(), ending) }()
	await(t, "status to show the ending pod", func() bool { return strings.Contains(n.status(), ending.UID) })

	keeps(t, "crishim status", fields(t, read(t, fixtures+"status.json")), fields(t, n.status()))
	keeps(t, "/metrics", metricFacts(read(t, fixtures+"metrics.txt")), metricFacts(n.get("/metrics")))
	n.get("/healthz")
	n.get("/readyz")
	n.runtime.Exit(ending.IDs["app"], 0)
	must(t, <-killed)
}

// No input makes the program panic, so this one metric is read from its package.
func TestPanicsMetric(t *testing.T) {
	m := metrics.New(func() metrics.State { return metrics.State{} })
	m.Panic("pods")
	page := httptest.NewRecorder()
	m.Handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	keeps(t, "/metrics", []string{"# TYPE crishim_panics_total counter", "crishim_panics_total by layer"}, metricFacts(page.Body.String()))
}
