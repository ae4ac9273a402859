//go:build e2e && linux

package fleet

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/test/node"
)

// The fault that fails an install, and what its error must say.
const (
	breakNode  = "mount -o bind,ro /etc/systemd/system /etc/systemd/system"
	mendNode   = "umount /etc/systemd/system"
	brokenSays = "read-only file system"
)

// install installs the chart while the first two nodes are broken. There is one turn, so the second
// installer can only show its error once the first has let go of it.
func (p proof) install() {
	p.kubectl("create -f", testdata("operator-kinds.yaml"))
	p.awaitKind("podmonitors.monitoring.coreos.com")
	p.awaitKind("prometheusrules.monitoring.coreos.com")
	p.onNode(p.node1, breakNode)
	p.onNode(p.node2, breakNode)
	p.helm("install", "--create-namespace", "--values", testdata("values.yaml"))
	p.awaitFailedInstaller(p.node1, 0)
	p.awaitFailedInstaller(p.node2, 0)
}

// awaitFailedInstaller expects a broken node's pod to show the real error after so many restarts.
func (p proof) awaitFailedInstaller(n *node.Node, restarts int32) corev1.Pod {
	var failure *corev1.ContainerStateTerminated
	pod := p.awaitInstaller(n, fmt.Sprintf("to fail after %d restarts", restarts), func(pod corev1.Pod) bool {
		if len(pod.Status.InitContainerStatuses) == 0 {
			return false
		}
		installer := pod.Status.InitContainerStatuses[0]
		if failure = installer.State.Terminated; installer.State.Waiting != nil {
			failure = installer.LastTerminationState.Terminated
		}
		return installer.RestartCount >= restarts && failure != nil && failure.ExitCode != 0
	})
	p.expectText("the status of "+n.Hostname+"'s installer", failure.Message, brokenSays)
	p.expectNoCrishim(n)
	return pod
}

// joinLate adds a node with the startup taint, past the two that failed. A pod is waiting for it.
func (p proof) joinLate() {
	p.kubectl("create namespace shop")
	p.kubectl("create -n shop -f", testdata("checkout.yaml"))
	must(p, p.node3.Join("--node-labels=crishim.io/install=true,pool=spot", "--register-with-taints="+startupTaint+"=true:NoSchedule"))
	checkout := p.awaitPod("shop", "app=checkout", "", "to run", isRunning)
	if !p.usesCrishim(p.node3) {
		p.Error("node-3 has a pod, and no crishim")
	}
	// Each run of the kubelet logs the pods that it is given.
	runs := strings.Split(p.node3.Read("kubelet.log"), `"Kubelet version"`)[1:]
	if len(runs) != 2 || strings.Contains(runs[0], checkout.Name) || !strings.Contains(runs[1], checkout.Name) {
		p.Errorf("of the kubelet's %d runs, the second and no other should have had %s", len(runs), checkout.Name)
	}
}

// startPods gives the first two nodes pods that are older than their crishim.
func (p proof) startPods() {
	p.kubectl("create namespace blog")
	p.kubectl("create -n blog -f", testdata("web.yaml"))
	p.kubectl("create -n shop -f", testdata("web.yaml"), "-f", testdata("endings.yaml"), "-f", testdata("witnesses.yaml"))
	for _, namespace := range []string{"shop", "blog"} {
		p.awaitRollout(namespace, "deployment/web")
		p.kubectl("wait pods --all --for condition=Ready -n", namespace, "--timeout", patience.String())
	}
}

// retry mends a broken node and deletes its installer's pod, which is how an install is tried again.
func (p proof) retry(n *node.Node) {
	p.onNode(n, mendNode)
	p.kubectl("delete pods -n", releaseNamespace, "-l", installerPods, "--field-selector", "spec.nodeName="+n.Hostname)
	p.awaitChartPod(n, "to be Ready", isInstalled)
}

// installPastFailure installs on node-1 while node-2 is still broken.
func (p proof) installPastFailure() { p.retry(p.node1) }

// keepError looks at node-2's installer again, when the kubelet no longer has the log of its first try.
func (p proof) keepError() {
	pod := p.awaitFailedInstaller(p.node2, 2)
	p.await("the error in the installer's log", func() error { // which is empty for a moment at each restart
		if r := p.try("admin", "kubectl", "logs", "-c", "install", "-n", releaseNamespace, pod.Name); !strings.Contains(r.stdout, brokenSays) {
			return fmt.Errorf("kubectl logs has %v", r)
		}
		return nil
	})
}

// finishInstall mends the last node. Each Node must then show crishim, and no pod may have been restarted.
func (p proof) finishInstall() {
	p.retry(p.node2)
	p.awaitRollout(releaseNamespace, "daemonset/crishim")
	for _, n := range p.nodes() {
		p.awaitLabels(n, map[string]string{"crishim.io/version": imageVersion, "crishim.io/mode": "observe"})
		if !p.usesCrishim(n) {
			p.Errorf("the kubelet of %s does not use crishim", n.Hostname)
		}
	}
	p.await("the installers to go", func() error {
		if left := p.pods(releaseNamespace, installerPods, ""); len(left) > 0 {
			return stateOf(left[0])
		}
		return nil
	})
	p.startTeam()
	p.Log("\n" + p.kubectl("get nodes -L crishim.io/version,crishim.io/mode"))
	for _, pod := range append(p.pods("shop", "", ""), p.pods("blog", "", "")...) {
		if slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.RestartCount > 0 }) {
			p.Errorf("the install restarted %s/%s", pod.Namespace, pod.Name)
		}
	}
}

// awaitLabels waits for a Node to have labels. The value "" stands for none.
func (p proof) awaitLabels(n *node.Node, want map[string]string) {
	p.Helper()
	p.await("the labels of "+n.Hostname, func() error {
		have := p.nodeObject(n).Labels
		for _, key := range slices.Sorted(maps.Keys(want)) {
			if have[key] != want[key] {
				return fmt.Errorf("%s is %q, and not %q", key, have[key], want[key])
			}
		}
		return nil
	})
}

func (p proof) kubeletPID(n *node.Node) string {
	p.Helper()
	return p.onNode(n, "systemctl show --value -p MainPID kubelet")
}

func (p proof) usesCrishim(n *node.Node) bool {
	p.Helper()
	return strings.Contains(p.onNode(n, "cat /proc/"+p.kubeletPID(n)+"/cmdline"), "crishim.sock")
}

func (p proof) expectNoCrishim(n *node.Node) {
	p.Helper()
	if state := p.onNode(n, "systemctl show --value -p ActiveState crishim.service"); state == "active" || p.usesCrishim(n) {
		p.Errorf("%s has crishim, whose service is %s", n.Hostname, state)
	}
}

// deleteRelease must leave the nodes observing.
func (p proof) deleteRelease() {
	p.as("admin", "helm", "uninstall", "crishim", "--namespace", releaseNamespace)
	p.awaitMode("observe", p.node1, p.node2)
	p.await("the Fleet to go", func() error {
		if left := p.kubectl("get fleets -o name"); left != "" {
			return errors.New(left)
		}
		return nil
	})
}

// uninstall removes crishim from the two nodes that are left, of which one has lost the label that selected it.
func (p proof) uninstall() {
	p.kubectl("label node node-2 crishim.io/install-")
	p.helm("install", "--values", testdata("values.yaml"), "--set", "action=uninstall,atOnce=2")
	for _, n := range []*node.Node{p.node1, p.node2} {
		p.awaitLabels(n, map[string]string{"crishim.io/version": "", "crishim.io/mode": ""})
	}
	p.awaitChartPod(p.node1, "to be Ready", isInstalled)
	p.awaitRollout(releaseNamespace, "daemonset/crishim")
	p.expectIsolated(p.node1) // the container that idles, as it does with agent.enabled=false
	for _, n := range []*node.Node{p.node1, p.node2} {
		p.expectNoCrishim(n)
		p.await(n.Hostname+" to be Ready", n.Ready)
	}
}
