//go:build e2e && linux

package fleet

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/test/node"
)

func (p proof) awaitMode(mode string, nodes ...*node.Node) {
	p.Helper()
	began := time.Now()
	for _, n := range nodes {
		p.awaitLabels(n, map[string]string{"crishim.io/mode": mode})
	}
	p.Logf("%d nodes showed %s after %v", len(nodes), mode, time.Since(began).Round(100*time.Millisecond))
}

// awaitStatus waits for a user's kubectl crishim status to have an exit code and some phrases.
func (p proof) awaitStatus(user string, code int, phrases ...string) (r result) {
	p.Helper()
	p.await(fmt.Sprintf("the status to have %q", phrases), func() error {
		r = p.try(user, "kubectl", "crishim", "status")
		for _, phrase := range append(phrases, "") {
			if r.code != code || !strings.Contains(strings.Join(strings.Fields(r.String()), " "), phrase) {
				time.Sleep(time.Second)
				return errors.New(r.String())
			}
		}
		return nil
	})
	return r
}

// killController sends it SIGKILL. Its successor has to wait for its Lease to run out.
func (p proof) killController() {
	pod := p.awaitPod(releaseNamespace, controllerPods, "", "to run", isRunning)
	p.onNode(p.nodeOf(pod), "ctr -n k8s.io tasks kill -s KILL "+strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://"))
}

// pauseAndSpoil turns enforcing off and on, and then makes the configuration bad. It leaves it missing.
func (p proof) pauseAndSpoil() {
	p.kubectl("crishim pause")
	p.awaitMode("observe", p.nodes()...)
	p.helm("upgrade", "--reuse-values", "--set", "config.namespaces.blog.keepLogs=true")
	p.await("the new configuration on a paused node", func() error {
		if file := p.onNode(p.node1, "cat /etc/crishim/config.yaml"); !strings.Contains(file, "keepLogs") || strings.Contains(file, "enforce") {
			return errors.New(file)
		}
		return nil
	})
	p.kubectl("crishim resume")
	p.awaitMode("mixed", p.nodes()...)

	p.kubectl("patch configmap crishim-config -n", releaseNamespace, "-p", `{"data": {"config.yaml": "mode: banana"}}`)
	p.await("node-1 to refuse it", func() error {
		if r := p.try("admin", "kubectl", "crishim", "status", "--node", "node-1"); r.code != 3 || !strings.Contains(r.stdout, "banana") {
			return errors.New(r.String())
		}
		return nil
	})
	p.kubectl("delete configmap crishim-config -n", releaseNamespace)
}

// restoreConfig comes well after pauseAndSpoil.
func (p proof) restoreConfig() {
	for _, n := range p.nodes() {
		if mode := p.nodeObject(n).Labels["crishim.io/mode"]; mode != "mixed" {
			p.Errorf("after a bad and a missing configuration, %s is %s", n.Hostname, mode)
		}
	}
	p.helm("upgrade", "--reuse-values", "--set", "maxFailures=0")
}

// repairNode has a node join that never finishes its install, and deletes it as node repair would.
// That is one failure too many, so a node that is due gets no turn.
func (p proof) repairNode() {
	must(p, p.plane.AddStandIn("doomed", map[string]string{"crishim.io/install": "true"}))
	p.await("the new node's turn", func() error {
		var doomed corev1.Node
		if err := p.plane.API.Get().Resource("nodes").Name("doomed").Do(context.Background()).Into(&doomed); err != nil || doomed.Labels["crishim.io/installing"] == "" {
			return errors.Join(err, fmt.Errorf("it has %v", doomed.Labels))
		}
		return nil
	})
	p.kubectl("delete node doomed")
	p.await("the rollout to stop", func() error {
		if state := p.kubectl("get configmap crishim-rollout -o jsonpath={.data.state} -n", releaseNamespace); !strings.Contains(state, "such as doomed") {
			return errors.New(state)
		}
		return nil
	})
	p.kubectl("annotate node node-2 crishim.io/installed-") // which makes it due, as a reboot does
	p.awaitStatus("watcher", 3, "has stopped", "doomed", "install waiting")
	if installers := p.pods(releaseNamespace, installerPods, "spec.nodeName=node-2"); len(installers) > 0 {
		p.Errorf("a rollout that has stopped gave node-2 a turn: %s", installers[0].Name)
	}
}
