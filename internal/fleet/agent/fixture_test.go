package agent

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/fleet/store"
	"github.com/crishim/crishim/internal/history"
	"github.com/crishim/crishim/internal/report"
	"github.com/crishim/crishim/test/calllog"
	"github.com/crishim/crishim/test/memcluster"
)

// world is a cluster on a fake clock, with the controller's store.
type world struct {
	*testing.T
	*memcluster.Cluster
	controller *controller
}

// controller is away while it has no store.
type controller struct {
	store atomic.Pointer[store.Store]
	stop  func()
	// mute has it take requests, and lose its replies.
	mute atomic.Bool
}

func inWorld(t *testing.T, test func(w world)) {
	synctest.Test(t, func(t *testing.T) {
		w := world{t, &memcluster.Cluster{}, &controller{}}
		w.startController()
		t.Cleanup(func() { w.controller.stop() })
		test(w)
	})
}

func (w world) startController() {
	client, err := fleet.NewClient(w.Config())
	w.must(err)
	s := store.New(client, func(string) *corev1.Node { return nil }, logr.Discard())
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = s.Start(ctx) })
	w.controller.stop = func() { w.controller.store.Store(nil); cancel(); running.Wait() }
	w.controller.store.Store(s)
}

func (n *testNode) deliver(ctx context.Context, request fleet.Request) (fleet.Reply, error) {
	s := n.controller.store.Load()
	if s == nil {
		return nil, io.EOF
	}
	reply, err := s.Take(ctx, n.name, request)
	if n.controller.mute.Load() {
		return nil, io.EOF
	}
	return reply, err
}

// reported returns the one workload of the summaries.
func (w world) reported() api.Workload {
	w.Helper()
	var r report.Report
	for _, object := range memcluster.All[api.EndingSummary](w.Cluster, fleet.Summaries) {
		r.AddSummary(object.Namespace, object.Summary, time.Time{})
	}
	if len(r.Workloads()) != 1 {
		w.Fatalf("the summaries have %d workloads", len(r.Workloads()))
	}
	return r.Workloads()[0].Workload
}

func (w world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w world) objects() []api.PodEnding {
	return memcluster.All[api.PodEnding](w.Cluster, "podendings")
}
func (w world) events() []corev1.Event { return memcluster.All[corev1.Event](w.Cluster, "events") }

func (w world) expect(objects, events int) {
	w.Helper()
	if len(w.objects()) != objects || len(w.events()) != events {
		w.Fatalf("there are %d PodEndings and %d Events, not %d and %d: %+v", len(w.objects()), len(w.events()), objects, events, w.events())
	}
}

type testNode struct {
	world
	name, dir string
	agent     *Agent
	stop      func()

	mu  sync.Mutex
	out bytes.Buffer
}

// node has its agent running.
func (w world) node() *testNode {
	n := &testNode{world: w, name: "a", dir: w.TempDir()}
	w.must(os.Mkdir(filepath.Join(n.dir, "agent"), 0o700))
	n.start()
	return n
}

func (n *testNode) start() {
	n.agent = New(Options{StateDir: n.dir, Node: n.name, Deliver: n.deliver, Health: func(context.Context) api.Health { return api.Health{} }, Out: n, Log: zap.NewNop()})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { n.agent.Run(ctx) })
	n.stop = func() { cancel(); running.Wait() }
	n.Cleanup(n.stop)
}

func (n *testNode) Write(p []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.out.Write(p)
}

func (n *testNode) log(pod, script string) { calllog.Pod{Name: pod}.Append(n.T, n.dir, script) }

func (n *testNode) printed() (endings []api.Ending) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.must(new(history.Skipped).ReadLines(bytes.NewReader(n.out.Bytes()), func(e api.Ending) { endings = append(endings, e) }))
	return endings
}

// scrape returns the pages of some scrapes in a row.
func scrape(a *Agent, times int) (pages []string) {
	handler := a.Metrics()
	for range times {
		page := httptest.NewRecorder()
		handler.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
		pages = append(pages, page.Body.String())
	}
	return pages
}

func (n *testNode) expectMetrics(lines ...string) {
	n.Helper()
	page := scrape(n.agent, zeroScrapes+1)[zeroScrapes]
	for _, line := range lines {
		if !strings.Contains(page, "\n"+line+"\n") {
			n.Errorf("the metrics lack %s:\n%s", line, page)
		}
	}
}

func wait(seconds int) { time.Sleep(time.Duration(seconds) * time.Second); synctest.Wait() }
