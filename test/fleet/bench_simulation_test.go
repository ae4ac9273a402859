//go:build e2e && linux

package fleet

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/fleet/agent"
	"github.com/crishim/crishim/internal/history"
	"github.com/crishim/crishim/test/node"
)

// simulation is a real API server with the chart installed, and the real agent of each
// node in this process. Each has its own call log and connection, and the chart's rights.
type simulation struct {
	*testing.B
	plane         *node.ControlPlane
	admin         fleet.Client
	dirs          []string
	agents        []*agent.Agent
	writes, reads tally
}

func startSimulation(b *testing.B, nodes int) *simulation {
	_, err := node.Fetch(os.Stderr, "bench")
	must(b, err)
	plane, err := node.StartControlPlane(tools, node.PlaneOptions{Name: "fleet-bench", Versions: node.Pairs()[0]})
	must(b, err)
	b.Cleanup(plane.Close)
	must(b, tools.Build(os.Stderr, "kubectl-crishim"))
	s := &simulation{B: b, plane: plane}
	s.admin, err = fleet.NewClient(plane.Config())
	must(b, err)
	root, err := os.MkdirTemp("/dev/shm", "crishim") // real nodes do not share a disk
	must(b, err)
	b.Cleanup(func() { _ = os.RemoveAll(root) })
	for i := range nodes {
		s.dirs = append(s.dirs, filepath.Join(root, fmt.Sprint("node-", i)))
		must(b, os.MkdirAll(filepath.Join(s.dirs[i], "agent"), 0o700))
	}
	s.run("helm", "install", "crishim", filepath.Join(tools.Checkout, "deploy/helm/crishim"), "--namespace", releaseNamespace, "--create-namespace")
	s.run("kubectl", "wait", "--for=condition=Established", "crd/podendings.crishim.io")
	s.addNodes(root)
	return s
}

func (s *simulation) run(args ...string) string {
	out, err := s.plane.As("admin", args...).CombinedOutput()
	if err != nil {
		s.Fatalf("%v: %v: %s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (s *simulation) times(n int, job func(i int) error) {
	var jobs errgroup.Group
	jobs.SetLimit(8)
	for i := range n {
		jobs.Go(func() error { return job(i) })
	}
	must(s, jobs.Wait())
}

// addNodes does what the controllers and the kubelets would.
func (s *simulation) addNodes(root string) {
	ctx := s.Context()
	kubelet, err := s.plane.ListenAsKubelet()
	must(s, err)
	server := &http.Server{Handler: standInKubelet(root)}
	go server.Serve(kubelet) //nolint:errcheck // the report tells
	s.Cleanup(func() { _ = server.Close() })

	var set appsv1.DaemonSet
	must(s, fleet.Send(ctx, s.admin.At(http.MethodGet, "apps/v1", releaseNamespace, "daemonsets").Name("crishim"), nil, &set))
	set.Status.DesiredNumberScheduled = int32(len(s.dirs))
	must(s, fleet.Send(ctx, s.admin.At(http.MethodPut, "apps/v1", releaseNamespace, "daemonsets").Name("crishim").SubResource("status"), set, nil))
	s.times(teams, func(i int) error {
		return s.plane.API.Post().Resource("namespaces").Body(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: team(i)}}).Do(ctx).Error()
	})
	s.times(len(s.dirs), func(i int) error {
		name := filepath.Base(s.dirs[i])
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: maps.Clone(set.Spec.Template.Labels)}, Spec: *set.Spec.Template.Spec.DeepCopy()}
		pod.Spec.NodeName = name
		err := cmp.Or(s.plane.AddStandIn(name, nil, kubelet), s.plane.API.Post().Namespace(releaseNamespace).Resource("pods").Body(pod).Do(ctx).Into(pod))
		pod.Status.Phase = corev1.PodRunning
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "agent", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
		return cmp.Or(err, s.plane.API.Put().Namespace(releaseNamespace).Resource("pods").Name(name).SubResource("status").Body(pod).Do(ctx).Error())
	})
}

func (s *simulation) startAgents() {
	token := s.run("kubectl", "create", "token", "crishim", "--namespace", releaseNamespace, "--duration=2h")
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	s.Cleanup(func() { stop(); running.Wait() })
	logging := zap.NewProductionConfig()
	logging.OutputPaths = []string{s.plane.File("agents.log")}
	log, err := logging.Build()
	must(s, err)
	for _, dir := range s.dirs {
		config := rest.AnonymousClientConfig(s.plane.Config())
		config.BearerToken, config.Timeout = token, 15*time.Second
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return counted{next, s} })
		client, err := fleet.NewClient(config)
		must(s, err)
		a := agent.New(agent.Options{StateDir: dir, Node: filepath.Base(dir), Namespace: releaseNamespace, DaemonSet: "crishim", Client: client, Out: io.Discard, Log: log})
		s.agents = append(s.agents, a)
		running.Go(func() { a.Run(ctx) })
		time.Sleep(10 * time.Millisecond)
	}
}

func (s *simulation) count(group, resource string) int {
	var first metav1.PartialObjectMetadataList
	must(s, fleet.Send(s.Context(), s.admin.At(http.MethodGet, group, "", resource).Param("limit", "1"), nil, &first))
	return len(first.Items) + int(*cmp.Or(first.RemainingItemCount, new(int64)))
}

// fill adds copies of an ending with a held sidecar, each of a Job of its own on a node that is gone.
func (s *simulation) fill(objects int) {
	var model api.Ending
	must(s, (&history.Sources{StateDir: s.dirs[0]}).Each(history.Scope{}, func(e api.Ending) {
		if e.Changed {
			model = e
		}
	}))
	s.times(objects, func(i int) error {
		e := model
		e.Namespace, e.Pod, e.Workload, e.Node = team(i), fmt.Sprint("old-", i), fmt.Sprint("job/old-", i), "gone"
		return s.admin.Store(s.Context(), fleet.Place(e, nil))
	})
}

type counted struct {
	http.RoundTripper
	*simulation
}

func (c counted) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodGet {
		c.reads.add()
	} else {
		c.writes.add()
	}
	return c.RoundTripper.RoundTrip(r)
}

// tally counts requests by the second in which they were sent.
type tally struct {
	mu       sync.Mutex
	bySecond map[int64]int
}

func (t *tally) add() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bySecond == nil {
		t.bySecond = map[int64]int{}
	}
	t.bySecond[time.Now().Unix()]++
}

// take sums up, and begins anew.
func (t *tally) take() (sum struct{ all, most, seconds int }) {
	t.mu.Lock()
	defer t.mu.Unlock()
	seconds := slices.Sorted(maps.Keys(t.bySecond))
	for _, second := range seconds {
		sum.all, sum.most, sum.seconds = sum.all+t.bySecond[second], max(sum.most, t.bySecond[second]), int(second-seconds[0])+1
	}
	t.bySecond = nil
	return sum
}
