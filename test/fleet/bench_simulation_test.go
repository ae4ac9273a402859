//go:build e2e && linux

package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/fleet/agent"
	"github.com/crishim/crishim/test/node"
)

// auditPolicy logs each write of the chart's accounts. A review of a token is none, since it stores nothing.
const auditPolicy = `{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [
  {"level": "None", "resources": [{"group": "authentication.k8s.io"}]},
  {"level": "Metadata", "userGroups": ["system:serviceaccounts"], "verbs": ["create", "update", "patch", "delete"]}]}`

// simulation is a real API server with the chart installed, the real controller, and the real agent of
// each node in this process. Each agent has its own call log, token and connection, and the chart's rights.
type simulation struct {
	*testing.B
	plane      *node.ControlPlane
	admin      fleet.Client
	controller *node.Service
	root       string
	dirs       []string
	agents     []*agent.Agent
}

func startSimulation(b *testing.B, nodes int) *simulation {
	_, err := node.Fetch(os.Stderr, "bench")
	must(b, cmp.Or(err, tools.Build(os.Stderr, "kubectl-crishim"), tools.Build(os.Stderr, "crishim-controller")))
	policy, log := filepath.Join(tools.Cache, "audit-policy.json"), filepath.Join(tools.Cache, "runs/fleet-bench/audit.log")
	must(b, os.WriteFile(policy, []byte(auditPolicy), 0o600))
	plane, err := node.StartControlPlane(tools, node.PlaneOptions{
		Name: "fleet-bench", Versions: node.Pairs()[0], APIServerFlags: []string{"--audit-policy-file", policy, "--audit-log-path", log},
	})
	must(b, err)
	b.Cleanup(plane.Close)
	s := &simulation{B: b, plane: plane}
	s.admin, err = fleet.NewClient(plane.Config())
	must(b, err)
	s.root, err = os.MkdirTemp("/dev/shm", "crishim") // real nodes do not share a disk
	must(b, err)
	b.Cleanup(func() { _ = os.RemoveAll(s.root) })
	for i := range nodes {
		s.dirs = append(s.dirs, filepath.Join(s.root, fmt.Sprint("node-", i)))
		must(b, os.MkdirAll(filepath.Join(s.dirs[i], "agent"), 0o700))
	}
	s.run("helm", "install", "crishim", filepath.Join(tools.Checkout, "deploy/helm/crishim"), "--namespace", releaseNamespace, "--create-namespace")
	s.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")
	s.addNodes()
	s.addWorkloads()
	s.startController()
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

// addNodes does what the DaemonSet's controller and the kubelets would. The pods have no revision, so nothing is installed.
func (s *simulation) addNodes() {
	ctx := s.Context()
	var set appsv1.DaemonSet
	must(s, fleet.Send(ctx, s.admin.At(http.MethodGet, "apps/v1", releaseNamespace, "daemonsets").Name("crishim"), nil, &set))
	s.times(len(s.dirs), func(i int) error {
		name := filepath.Base(s.dirs[i])
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: maps.Clone(set.Spec.Template.Labels)}, Spec: *set.Spec.Template.Spec.DeepCopy()}
		pod.Spec.NodeName = name
		token := authenticationv1.TokenRequest{
			TypeMeta: metav1.TypeMeta{APIVersion: "authentication.k8s.io/v1", Kind: "TokenRequest"},
			Spec:     authenticationv1.TokenRequestSpec{Audiences: []string{fleet.Audience}, BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: name}},
		}
		err := cmp.Or(s.plane.AddStandIn(name, nil), s.plane.API.Post().Namespace(releaseNamespace).Resource("pods").Body(pod).Do(ctx).Error(),
			fleet.Send(ctx, s.admin.At(http.MethodPost, "v1", releaseNamespace, "serviceaccounts").Name("crishim-agent").SubResource("token"), token, &token))
		return cmp.Or(err, os.WriteFile(filepath.Join(s.dirs[i], "token"), []byte(token.Status.Token), 0o600))
	})
}

// addWorkloads makes the Deployments and ReplicaSets that the controller looks up.
func (s *simulation) addWorkloads() {
	ctx := s.Context()
	s.times(teams, func(i int) error {
		return s.plane.API.Post().Resource("namespaces").Body(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: team(i)}}).Do(ctx).Error()
	})
	s.times(s.workloads(), func(i int) error {
		labels := map[string]string{"app": "web"}
		selector, template := &metav1.LabelSelector{MatchLabels: labels}, corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "web"}}},
		}
		deployment := appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("web-", i)}, Spec: appsv1.DeploymentSpec{Selector: selector, Template: template}}
		if err := fleet.Send(ctx, s.admin.At(http.MethodPost, "apps/v1", team(i), "deployments"), deployment, &deployment); err != nil {
			return err
		}
		return fleet.Send(ctx, s.admin.At(http.MethodPost, "apps/v1", team(i), "replicasets"), appsv1.ReplicaSet{
			ObjectMeta: metav1.ObjectMeta{Name: deployment.Name + "-old", OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(&deployment, deployment.GroupVersionKind())}},
			Spec:       appsv1.ReplicaSetSpec{Selector: selector, Template: template},
		}, nil)
	})
}

func (s *simulation) token(account string) string {
	return s.run("kubectl", "create", "token", account, "--namespace", releaseNamespace)
}

func (s *simulation) startController() {
	config := s.plane.Config()
	kubeconfig := fmt.Sprintf(`{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
  "clusters": [{"name": "c", "cluster": {"server": %q, "certificate-authority": %q}}], "users": [{"name": "c", "user": {"token": %q}}]}`,
		config.Host, s.plane.File("ca.crt"), s.token("crishim-controller"))
	must(s, os.WriteFile(s.plane.File("controller.kubeconfig"), []byte(kubeconfig), 0o600))
	var err error
	s.controller, err = s.plane.Serve("controller", "crishim-controller", "--kubeconfig", s.plane.File("controller.kubeconfig"),
		"--namespace", releaseNamespace, "--release", "crishim", "--revision", "bench-1", "--ip", s.plane.IP)
	must(s, err)
	s.run("kubectl", "wait", "--for=jsonpath={.data.address}", "configmap/crishim-controller", "--namespace", releaseNamespace)
}

func (s *simulation) startAgents() {
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	s.Cleanup(func() { stop(); running.Wait() })
	logging := zap.NewProductionConfig()
	logging.OutputPaths = []string{s.plane.File("agents.log")}
	log, err := logging.Build()
	must(s, err)
	config := rest.AnonymousClientConfig(s.plane.Config())
	config.BearerToken, config.Timeout = s.token("crishim-agent"), 15*time.Second
	client, err := fleet.NewClient(config)
	must(s, err)
	for _, dir := range s.dirs {
		link := &agent.Link{API: client, Namespace: releaseNamespace, Release: "crishim", TokenFile: filepath.Join(dir, "token"), Dial: s.plane.Dial}
		a := agent.New(agent.Options{
			StateDir: dir, Node: filepath.Base(dir), Deliver: link.Deliver, Out: io.Discard, Log: log,
			Health: func(context.Context) api.Health { return api.Health{Watch: "up"} },
		})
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

// watch visits each version of the objects of one of crishim's resources, until the benchmark ends.
func watch[T any](s *simulation, resource string, visit func(T)) {
	// From the API server's cache as it is. A watch that asks for the newest state fails while that cache is behind.
	stream, err := s.admin.Own(http.MethodGet, "", resource).Param("watch", "true").Param("resourceVersion", "0").Stream(s.Context())
	must(s, err)
	go func() {
		defer stream.Close()
		for decoder := json.NewDecoder(stream); ; {
			var event struct{ Object T }
			if err := decoder.Decode(&event); err != nil {
				if s.Context().Err() == nil {
					fmt.Printf("  the benchmark's watch of %s has ended: %v\n", resource, err)
				}
				return
			}
			visit(event.Object)
		}
	}()
}

// writes returns how many the API server got from the chart's accounts, in all and in the busiest second.
func (s *simulation) writes() (all, most int) {
	bySecond := map[int64]int{}
	for line := range strings.Lines(s.plane.Read("audit.log")) {
		var event struct{ RequestReceivedTimestamp time.Time }
		if json.Unmarshal([]byte(line), &event) == nil {
			second := event.RequestReceivedTimestamp.Unix()
			bySecond[second]++
			all, most = all+1, max(most, bySecond[second])
		}
	}
	return all, most
}
