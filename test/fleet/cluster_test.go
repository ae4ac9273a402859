//go:build e2e && linux

package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	prometheus "github.com/prometheus/client_golang/api/prometheus/v1"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/test/node"
)

// These match testdata/values.yaml.
const (
	imageVersion = "0.0.1"
	startupTaint = "example.com/no-crishim"
)

// releaseNamespace has the chart's release.
const releaseNamespace = "crishim-system"

// The label selectors of its kinds of pod.
const (
	agentPods      = "app.kubernetes.io/name=crishim"
	installerPods  = "app.kubernetes.io/name=crishim-installer"
	controllerPods = "app.kubernetes.io/name=crishim-controller"
)

// patience bounds every wait. Nothing is judged by how long it takes.
const patience = 90 * time.Second

// cluster is what the steps of TestFleet share.
type cluster struct {
	plane *node.ControlPlane
	// node1 and node2 are there from the start. node3 joins late, and is deleted.
	node1, node2, node3 *node.Node
	prometheus          prometheus.API
	// orderly has the pods that ended well because of crishim, and drained is the one that node-3 had.
	orderly []string
	drained string
	// shipped is what a log pipeline has collected from node-1's agents.
	shipped string
}

// proof is one step on the cluster.
type proof struct {
	*testing.T
	*cluster
}

// startCluster boots three machines with crishim's image, of which two join the cluster.
func startCluster(t *testing.T) *cluster {
	plane, err := node.StartControlPlane(tools, node.PlaneOptions{Name: "fleet", Versions: node.Pairs()[0], Controllers: true})
	must(t, err)
	t.Cleanup(func() {
		if plane.Close(); t.Failed() {
			t.Logf("the cluster's logs are in %s", plane.Dir)
		}
	})
	var (
		nodes [3]*node.Node
		group errgroup.Group
	)
	for i := range nodes {
		group.Go(func() (err error) {
			if nodes[i], err = plane.AddNode(i + 1); err != nil {
				return err
			}
			t.Cleanup(nodes[i].Close)
			if i == 2 {
				return nil
			}
			return nodes[i].Join("--node-labels=crishim.io/install=true,pool=steady")
		})
	}
	group.Go(func() error { return buildRelease(plane.File("dist")) })
	must(t, group.Wait())
	for _, n := range nodes {
		group.Go(func() error {
			_, err := n.Run("ctr", "-n", "k8s.io", "images", "import", plane.File("dist/crishim_"+imageVersion+"_oci.tar"))
			return err
		})
	}
	must(t, group.Wait())
	c := &cluster{plane: plane, node1: nodes[0], node2: nodes[1], node3: nodes[2]}
	t.Cleanup(c.saveState)
	return c
}

// buildRelease writes the packages to dist as make package does, and puts the plugin from its archive among the tools.
func buildRelease(dist string) error {
	build := exec.Command("sh", "-ec", `deploy/package/build "$1"; deploy/package/build-plugin "$1"
tar -xzf "$1"/kubectl-crishim_*.tar.gz -C "$2" kubectl-crishim`, "sh", dist, tools.Bin(""))
	build.Dir = tools.Checkout
	build.Env = append(os.Environ(), "VERSION="+imageVersion, "ARCHES="+runtime.GOARCH, "PLATFORMS=linux/"+runtime.GOARCH, "NFPM="+tools.Bin("nfpm"))
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the release: %w: %s", err, out)
	}
	return nil
}

// saveState keeps, beside the logs, what goes with the cluster.
func (c *cluster) saveState() {
	for _, n := range c.nodes() {
		_, _ = n.Run("cp", "-r", "/var/lib/crishim", "/var/log/pods", n.Dir)
	}
	state, _ := c.plane.As("admin", "kubectl", "get", "nodes,pods,events,podendings", "--all-namespaces", "-o", "wide").CombinedOutput()
	objects, _ := c.plane.As("admin", "kubectl", "get", "configmaps,fleets,endingsummaries", "--all-namespaces", "-o", "yaml").CombinedOutput()
	_ = os.WriteFile(c.plane.File("state.txt"), append(state, objects...), 0o600)
}

func (c *cluster) nodes() []*node.Node { return []*node.Node{c.node1, c.node2, c.node3} }

// result is what a command printed, and its exit code.
type result struct {
	stdout, stderr string
	code           int
}

func (r result) String() string { return fmt.Sprintf("exit code %d\n%s%s", r.code, r.stdout, r.stderr) }

// try runs a user's command, such as kubectl, which may fail.
func (p proof) try(user string, args ...string) result {
	var stdout, stderr strings.Builder
	command := p.plane.As(user, append([]string{"timeout", fmt.Sprint(2 * patience.Seconds())}, args...)...)
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); command.ProcessState == nil {
		return result{stderr: err.Error(), code: -1}
	}
	return result{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

// as runs a user's command that must succeed, and returns its standard output.
func (p proof) as(user string, args ...string) string {
	p.Helper()
	r := p.try(user, args...)
	if r.code != 0 {
		p.Fatalf("%s: %v", strings.Join(args, " "), r)
	}
	return r.stdout
}

// kubectl runs as the administrator. The words of line are its arguments, and then more.
func (p proof) kubectl(line string, more ...string) string {
	p.Helper()
	return p.as("admin", append(strings.Fields("kubectl "+line), more...)...)
}

// helm installs or upgrades the release.
func (p proof) helm(verb string, flags ...string) {
	p.Helper()
	p.as("admin", append([]string{"helm", verb, "crishim", filepath.Join(tools.Checkout, "deploy/helm/crishim"), "--namespace", releaseNamespace}, flags...)...)
}

func (p proof) awaitRollout(namespace, workload string) {
	p.Helper()
	p.kubectl("rollout status", workload, "--namespace", namespace, "--timeout", patience.String())
}

// awaitKind waits until clients can discover the resource of a new CRD.
func (p proof) awaitKind(resource string) {
	p.Helper()
	p.await(resource, func() error {
		if lineWith(p.kubectl("api-resources -o name"), resource) == "" {
			return errors.New("the API server does not list it")
		}
		return nil
	})
}

func testdata(name string) string { return filepath.Join(tools.Checkout, "test/fleet/testdata", name) }

// onNode runs a script on a node. A user could not: it is for setting a fault, and for checking on crishim.
func (p proof) onNode(n *node.Node, script string) string {
	p.Helper()
	out, err := n.Run("sh", "-ec", script)
	must(p, err)
	return strings.TrimSpace(out)
}

func (p proof) await(what string, check func() error) {
	p.Helper()
	must(p, node.Await(patience, what, func() error {
		err := check()
		if err != nil {
			time.Sleep(250 * time.Millisecond)
		}
		return err
	}))
}

// expectText checks that a text has each of the phrases.
func (p proof) expectText(what, text string, phrases ...string) {
	p.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			p.Errorf("%s lacks %q:\n%s", what, phrase, text)
		}
	}
}

func (p proof) decode(text string, into any) {
	p.Helper()
	if err := json.Unmarshal([]byte(text), into); err != nil {
		p.Fatalf("%v in:\n%s", err, text)
	}
}

// The waits ask the API server directly, since each kubectl costs a tenth of a second of CPU.

func (p proof) nodeObject(n *node.Node) (object corev1.Node) {
	p.Helper()
	must(p, p.plane.API.Get().Resource("nodes").Name(n.Hostname).Do(context.Background()).Into(&object))
	return object
}

// pods lists a namespace's pods by a label selector and a field selector.
func (p proof) pods(namespace, labels, fields string) []corev1.Pod {
	p.Helper()
	var list corev1.PodList
	must(p, p.plane.API.Get().Namespace(namespace).Resource("pods").Param("labelSelector", labels).Param("fieldSelector", fields).
		Do(context.Background()).Into(&list))
	return list.Items
}

// awaitPod waits until a namespace has one such pod, and it has reached something.
func (p proof) awaitPod(namespace, labels, fields, what string, reached func(corev1.Pod) bool) (pod corev1.Pod) {
	p.Helper()
	p.await(fmt.Sprintf("the pod %s %s %s", labels, fields, what), func() error {
		pods := p.pods(namespace, labels, fields)
		if len(pods) != 1 {
			return fmt.Errorf("there are %d", len(pods))
		}
		if pod = pods[0]; !reached(pod) {
			return stateOf(pod)
		}
		return nil
	})
	return pod
}

func (p proof) awaitNamedPod(namespace, name, what string, reached func(corev1.Pod) bool) corev1.Pod {
	p.Helper()
	return p.awaitPod(namespace, "", "metadata.name="+name, what, reached)
}

// awaitChartPod waits for the pod of a node's agent.
func (p proof) awaitChartPod(n *node.Node, what string, reached func(corev1.Pod) bool) corev1.Pod {
	p.Helper()
	return p.awaitPod(releaseNamespace, agentPods, "spec.nodeName="+n.Hostname, what, reached)
}

func (p proof) awaitInstaller(n *node.Node, what string, reached func(corev1.Pod) bool) corev1.Pod {
	p.Helper()
	return p.awaitPod(releaseNamespace, installerPods, "spec.nodeName="+n.Hostname, what, reached)
}

func anyPod(corev1.Pod) bool { return true }

// isInstalled is for an agent's pod, which is Ready once its node is done.
func isInstalled(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
}

// stateOf is the error for a pod that is not as it should be.
func stateOf(pod corev1.Pod) error {
	status, err := json.Marshal(pod.Status)
	return errors.Join(fmt.Errorf("%s has the status %s", pod.Name, status), err)
}

func isRunning(pod corev1.Pod) bool {
	for _, c := range pod.Status.ContainerStatuses {
		if c.State.Running == nil {
			return false
		}
	}
	return pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil
}

func (p proof) awaitGone(namespace, name string) {
	p.Helper()
	p.await(namespace+"/"+name+" to be gone", func() error {
		if pods := p.pods(namespace, "", "metadata.name="+name); len(pods) > 0 {
			return stateOf(pods[0])
		}
		return nil
	})
}

func (c *cluster) nodeOf(pod corev1.Pod) *node.Node {
	return c.nodes()[slices.IndexFunc(c.nodes(), func(n *node.Node) bool { return n.Hostname == pod.Spec.NodeName })]
}
