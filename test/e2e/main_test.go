//go:build e2e && linux

// Package e2e proves crishim on a real kubelet and containerd. Each scenario
// runs without crishim, where it must show its fault, and with it.
package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/test/node"
)

var tools node.Tools

func TestMain(m *testing.M) {
	err := node.Possible()
	if err == nil {
		tools, err = node.Fetch(os.Stderr, "node", "e2e", "programs", "package")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "the real-node tests cannot run:", err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

const (
	second = time.Second
	// late is the slack for a noisy machine. Nothing may be early by more than
	// jitter, which covers only the time that a report takes to arrive.
	late   = 1500 * time.Millisecond
	jitter = 400 * time.Millisecond
)

// newest is the pair for the tests that do not depend on the kubelet's version.
func newest() node.Versions { return node.Pairs()[0] }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startNode(t testing.TB, options node.Options) *node.Node {
	t.Helper()
	n, err := node.Start(tools, options)
	must(t, err)
	t.Cleanup(func() {
		n.Close()
		if log := n.Read("crishim.log"); strings.Contains(log, "panic") {
			t.Errorf("crishim panicked")
		}
		if t.Failed() {
			t.Logf("the node's logs are in %s", n.Dir)
		}
	})
	return n
}

func create(t testing.TB, n *node.Node, spec node.PodSpec) *node.Pod {
	t.Helper()
	pod, err := n.Create(spec)
	must(t, err)
	t.Cleanup(pod.Close)
	return pod
}

// run is one scenario on one node.
type run struct {
	*testing.T
	node *node.Node
	pod  *node.Pod
	// stock says that the fault must show: the node lacks crishim, or the rule under test.
	stock bool
}

func newRun(t *testing.T, n *node.Node, pod *node.Pod, stock bool) *run {
	t.Cleanup(func() { t.Log(&pod.Life) })
	return &run{t, n, pod, stock}
}

// started creates a pod and waits for it to run.
func started(t *testing.T, n *node.Node, spec node.PodSpec, stock bool) *run {
	t.Helper()
	pod := create(t, n, spec)
	must(t, pod.AwaitStart())
	if !n.Watch { // which alone tells a preStop hook in a container's first 0.3 s from a postStart hook
		time.Sleep(jitter)
	}
	return newRun(t, n, pod, stock)
}

// at waits for a report, and returns its time since the pod's zero.
func (r *run) at(container, event string) time.Duration {
	r.Helper()
	at, err := r.pod.Await(container, event, 90*second)
	must(r, err)
	return at.Sub(r.pod.Zero())
}

func (r *run) count(container, event string) int { return len(r.pod.Times(container, event)) }

func (r *run) expect(ok bool, what string, args ...any) {
	r.Helper()
	if !ok {
		r.Errorf("expected that "+what, args...)
	}
}

func (r *run) between(what string, got, least, most time.Duration) {
	r.Helper()
	r.expect(least <= got && got <= most, "%s takes %v to %v, not %v", what, least, most, got)
}

// about allows for a slow machine, and never for being early.
func (r *run) about(what string, got, want time.Duration) {
	r.Helper()
	r.between(what, got, want-jitter, want+late)
}

// follows checks that each container is signalled once the one before it has died, and then at once.
func (r *run) follows(containers ...string) {
	r.Helper()
	for i, next := range containers[1:] {
		r.between("from "+containers[i]+"'s death to "+next+"'s SIGTERM", r.at(next, node.Term)-r.at(containers[i], node.Died), 0, late)
	}
}

// overtakes checks the fault that follows rules out.
func (r *run) overtakes(sidecar, app string) {
	r.Helper()
	r.expect(r.at(sidecar, node.Term) < r.at(app, node.Died)-jitter, "%s is signalled while %s runs", sidecar, app)
}

func (r *run) drains(container string) {
	r.Helper()
	r.at(container, node.Died)
	r.expect(r.count(container, node.Drained) == 1, "%s exits by itself", container)
}

// records returns what crishim logged of the pod.
func (r *run) records(keep func(journal.Record) bool) []journal.Record {
	r.Helper()
	records, err := r.pod.Records()
	must(r, err)
	return slices.DeleteFunc(records, func(record journal.Record) bool { return !keep(record) })
}

// logged checks that a rule is on record for the pod.
func (r *run) logged(rule string) {
	r.Helper()
	must(r, node.Await(5*second, "a record of "+rule, func() error {
		all := r.records(func(journal.Record) bool { return true })
		if slices.ContainsFunc(all, journal.Filter{Rule: rule}.Match) {
			return nil
		}
		return fmt.Errorf("none of the pod's %d records has it", len(all))
	}))
}

func (r *run) crictl(args ...string) string {
	r.Helper()
	out, err := r.node.Run(append([]string{"crictl", "--config", "/dev/null", "-r", "unix://" + r.node.Socket(), "-i", "unix://" + r.node.Socket(), "-t", "30s"}, args...)...)
	must(r, err)
	return strings.TrimSpace(out)
}

// containerIDs lists the pod's containers in the runtime.
func (r *run) containerIDs(args ...string) []string {
	r.Helper()
	return strings.Fields(r.crictl(append([]string{"ps", "-a", "-q", "--label", "io.kubernetes.pod.uid=" + string(r.pod.Object.UID)}, args...)...))
}

func kubeletAtLeast(n *node.Node, minor int) bool {
	var have int
	_, _ = fmt.Sscanf(n.Versions.Kubelet, "1.%d", &have)
	return have >= minor
}
