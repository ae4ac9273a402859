//go:build e2e && linux

package fleet

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/journal"
)

// The orders in which the containers of testdata/web.yaml can exit.
const (
	sidecarFirst = "istio-proxy\napp\n"
	appFirst     = "app\nistio-proxy\n"
)

// rollWeb restarts the Deployment web in some namespaces, and expects each one's order
// of exits. The containers themselves tell that. It returns the pods that ended.
func (p proof) rollWeb(orders map[string]string, meanwhile func()) (ended []corev1.Pod) {
	for namespace := range orders {
		ended = append(ended, p.pods(namespace, "app=web", "")...)
		p.kubectl("rollout restart deployment/web -n", namespace)
	}
	if len(ended) != 2*len(orders) {
		p.Fatalf("there were %d pods to roll", len(ended))
	}
	meanwhile()
	for _, pod := range ended {
		p.awaitGone(pod.Namespace, pod.Name)
		exits, err := os.ReadFile(p.nodeOf(pod).Inside("/run/exits/" + pod.Name))
		if want := orders[pod.Namespace]; string(exits) != want {
			p.Errorf("%s/%s exited in the order %q, and not %q (%v)", pod.Namespace, pod.Name, exits, want, err)
		}
	}
	for namespace := range orders {
		p.awaitRollout(namespace, "deployment/web")
	}
	return ended
}

// awaitWeb waits until the fleet's report has so many shutdowns of a namespace's web, with a verdict.
func (p proof) awaitWeb(namespace string, shutdowns, sidecarFirst int, verdict api.Verdict) {
	p.Helper()
	p.await("the report on "+namespace, func() error {
		var workloads []api.Workload
		time.Sleep(time.Second)
		p.decode(p.as("watcher", "kubectl", "crishim", "report", "-o", "json"), &workloads)
		i := slices.IndexFunc(workloads, func(w api.Workload) bool { return w.Namespace == namespace && w.Name == "deployment/web" })
		if i < 0 {
			return errors.New("it lacks deployment/web")
		}
		if w := workloads[i]; w.Shutdowns != shutdowns || w.SidecarFirst != sidecarFirst || w.Verdict != verdict {
			return fmt.Errorf("it has %d shutdowns, %d with the sidecar first, and the verdict %s", w.Shutdowns, w.SidecarFirst, w.Verdict)
		}
		return nil
	})
}

// observe rolls a Deployment that has a pod on each of two nodes, and reads of that with the plugin.
func (p proof) observe() {
	p.awaitScrapes()
	p.addViewer("watcher", "")
	ended := p.rollWeb(map[string]string{"shop": sidecarFirst}, func() {})
	p.awaitWeb("shop", 2, 2, api.WouldGain)

	report := p.kubectl("crishim report")
	p.Log("\n" + report)
	p.expectText("the report", report, "shop", "deployment/web", "istio-proxy")
	p.kubectl("crishim report -n shop --html", p.plane.File("report.html"))
	p.expectText("the page", p.plane.Read("report.html"), "<html", "deployment/web", "on 2 nodes", "shop/web-", "deleted in a rollout")

	if told := p.kubectl("crishim explain -n shop", ended[0].Name); !strings.Contains(told, "Would have held istio-proxy's SIGTERM") || strings.Contains(told, "turned out not") {
		p.Errorf("explain should tell of a hold, and not that it was in vain:\n%s", told)
	}

	p.expectText("explain", p.as("watcher", "kubectl", "crishim", "explain", "-n", "shop", ended[0].Name), "deleted in a rollout of deployment/web")

	status := p.awaitStatus("watcher", 0, "node-1 "+imageVersion, "node-2 "+imageVersion, "node-3 "+imageVersion).stdout
	p.Log("\n" + status)
	for _, n := range p.nodes() {
		p.expectText("the status of "+n.Hostname, lineWith(status, n.Hostname), imageVersion, "observe")
	}

	observed, want := map[string]string{}, map[string]string{} // each pod's node
	for line := range strings.Lines(p.kubectl("crishim logs -n shop --rule stop-order -o json")) {
		var record journal.Record
		if p.decode(line, &record); record.Event == journal.Held && record.Observed {
			observed[record.Pod] = record.Node
		}
	}
	for _, pod := range ended {
		want[pod.Name] = pod.Spec.NodeName
	}
	if !maps.Equal(observed, want) || sets.New(slices.Collect(maps.Values(want))...).Len() != 2 {
		p.Errorf("the logs have the holds %v, and should have %v, on two nodes", observed, want)
	}
	p.expectText("the logs", p.as("reader", "kubectl", "crishim", "logs", "-n", "shop", "--agent-namespace", releaseNamespace), ended[0].Name, ended[1].Name, "node-1", "node-2")
}

// enforceShop turns crishim on for one namespace, and rolls the same Deployment there and in another. The controller is killed in that rollout.
func (p proof) enforceShop() {
	running := func() (ids []string) {
		for _, n := range p.nodes() {
			ids = append(ids, p.kubeletPID(n), p.onNode(n, "systemctl show --value -p MainPID crishim"))
		}
		for _, pod := range p.pods(releaseNamespace, "", "") {
			ids = append(ids, pod.Name)
		}
		return ids
	}
	before := running()
	p.helm("upgrade", "--reuse-values", "--set", "config.namespaces.shop.mode=enforce")
	p.awaitMode("mixed", p.nodes()...)
	if after := running(); !slices.Equal(before, after) {
		p.Errorf("a process or a pod was replaced: %v became %v", before, after)
	}
	for _, pod := range p.rollWeb(map[string]string{"shop": appFirst, "blog": sidecarFirst}, p.killController) {
		if pod.Namespace == "shop" {
			p.orderly = append(p.orderly, pod.Name)
		}
	}
}

// countRollouts comes after the controller's successor has taken over. Each pod must count once.
func (p proof) countRollouts() {
	p.awaitWeb("shop", 4, 2, api.Enforced)
	p.awaitWeb("blog", 2, 2, api.WouldGain)
}

// lineWith returns the first line of a text that has a word, or "".
func lineWith(text, word string) string {
	for line := range strings.Lines(text) {
		if slices.Contains(strings.Fields(line), word) {
			return line
		}
	}
	return ""
}
