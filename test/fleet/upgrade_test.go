//go:build e2e && linux

package fleet

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/test/node"
)

// The commit of the last release, and the version that its image gets here.
const lastRelease, lastVersion = "33834d0", "0.0.0"

// TestUpgradeFromTheLastRelease builds that release from the git history, installs its chart, and upgrades it with its values.
func TestUpgradeFromTheLastRelease(t *testing.T) {
	source := t.TempDir()
	build := exec.Command("sh", "-ec", `git archive "$1" | tar -xC "$2"; cd "$2"; deploy/package/build dist`, "sh", lastRelease, source)
	build.Dir, build.Env = tools.Checkout, append(os.Environ(), "VERSION="+lastVersion, "ARCHES="+runtime.GOARCH, "NFPM="+tools.Bin("nfpm"))
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build %s: %v: %s", lastRelease, err, out)
	}
	c := startCluster(t)
	must(t, os.CopyFS(c.plane.File("last"), os.DirFS(source)))
	c.run(t, []step{{"InstallLastRelease", proof.installLastRelease}, {"Upgrade", proof.upgradeLastRelease}})
}

func (p proof) installLastRelease() {
	for _, n := range []*node.Node{p.node1, p.node2} {
		p.onNode(n, "ctr -n k8s.io images import "+p.plane.File("last/dist/crishim_"+lastVersion+"_oci.tar"))
	}
	p.as("admin", "helm", "install", "crishim", p.plane.File("last/deploy/helm/crishim"), "--namespace", releaseNamespace, "--create-namespace",
		"--set", "image=localhost/crishim:"+lastVersion+",config.namespaces.shop.mode=enforce,startupTaint="+startupTaint)
	for _, n := range []*node.Node{p.node1, p.node2} {
		p.awaitChartPod(n, "to run", isRunning)
	}
	p.kubectl("create namespace shop")
	p.kubectl("create -n shop -f", testdata("witnesses.yaml"))
	p.kubectl("wait pods --all --for condition=Ready -n shop --timeout", patience.String())
	p.kubectl("delete pod -n shop before")
	p.awaitEvent("before")
	p.awaitPodEnding("admin", "before", "killed")
}

func (p proof) upgradeLastRelease() {
	stored := func() string { return p.kubectl("get podending -n shop pod.before-0 -o jsonpath={.ending}") }
	before, kubelet := stored(), p.kubeletPID(p.node1)
	must(p, p.plane.Scheduler.Signal(syscall.SIGSTOP)) // so that a pod ends between the old agent and the new
	p.helm("upgrade", "--reuse-values", "--set", "image=localhost/crishim:"+imageVersion)
	p.await("the old agent to go", func() error {
		if left := p.pods(releaseNamespace, agentPods, "spec.nodeName=node-1"); len(left) > 0 {
			return stateOf(left[0])
		}
		return nil
	})
	p.kubectl("delete pod -n shop during")
	must(p, p.plane.Scheduler.Signal(syscall.SIGCONT))
	p.awaitRollout(releaseNamespace, "daemonset/crishim")
	p.kubectl("delete pod -n shop after")

	for _, n := range []*node.Node{p.node1, p.node2} {
		p.awaitLabels(n, map[string]string{"crishim.io/version": imageVersion, "crishim.io/mode": "mixed"})
	}
	p.await("each ending to count once", func() error {
		var workloads []api.Workload
		p.decode(p.kubectl("crishim report -n shop -o json"), &workloads)
		if len(workloads) != 3 || slices.ContainsFunc(workloads, func(w api.Workload) bool { return w.Shutdowns != 1 || w.Killed != 1 }) {
			return fmt.Errorf("%+v", workloads)
		}
		return nil
	})
	for _, pod := range []string{"before", "during", "after"} {
		if p.awaitEvent(pod); len(p.events()[pod]) != 1 {
			p.Errorf("%s has the Events %v", pod, p.events()[pod])
		}
	}
	if after := stored(); after != before || p.kubeletPID(p.node1) != kubelet {
		p.Errorf("the kubelet was restarted, or the old PodEnding changed from\n%s\nto\n%s", before, after)
	}
	if files := p.onNode(p.node1, "ls /var/lib/crishim/agent"); strings.Contains(files, "ledger.json") {
		p.Errorf("the ledger is still there: %s", files)
	}
	p.expectRights(accounts+"crishim", false, "create podendings.crishim.io shop", "patch nodes")
	p.kubectl("crishim pause")
	p.awaitMode("observe", p.node1, p.node2)
}
