//go:build e2e && linux

package fleet

import (
	"cmp"
	"strings"

	"github.com/crishim/crishim/internal/api"
)

// password is in the environment and the log of the pod of testdata/checkout.yaml.
const password = "hunter2"

// drain empties node-3, whose one pod is killed at its deadline.
func (p proof) drain() {
	p.drained = p.awaitPod("shop", "app=checkout", "", "to run", isRunning).Name
	p.kubectl("drain node-3 --ignore-daemonsets --timeout", patience.String())
	p.awaitEvent(p.drained)
	p.awaitPodEnding("admin", p.drained, "killed")
}

// loseNode turns node-3 off.
func (p proof) loseNode() {
	p.saveState()
	p.node3.Close()
	r := p.try("admin", "kubectl", "crishim", "logs", "--node-timeout=5s")
	if r.code != 3 || !strings.Contains(r.stderr, "1 of 3 nodes did not answer: node-3") || !strings.Contains(r.stdout, "stubborn") {
		p.Errorf("logs should give what the others have, name node-3 and exit with 3: %v", r)
	}
	p.awaitValue(`count(ALERTS{alertname="CrishimDown", instance="node-3"})`, 1)
}

// deleteLostNode first waits for the status to show it. Its endings must stay in the report.
func (p proof) deleteLostNode() {
	p.Log("\n", p.awaitStatus("watcher", 3, "1 of 3 nodes did not answer: node-3"))
	p.kubectl("delete node node-3")
	p.expectText("the report", p.as("watcher", "kubectl", "crishim", "report"), "deployment/checkout", "pod/tidy", "on 3 nodes")
}

// addViewer makes a user who has the role view in one namespace, or with "" in all, and nothing else.
func (p proof) addViewer(user, namespace string) {
	must(p, p.plane.AddUser(user))
	if namespace == "" {
		p.kubectl("create clusterrolebinding --clusterrole view", user, "--user", user)
	} else {
		p.kubectl("create rolebinding --clusterrole view", user, "--user", user, "-n", namespace)
	}
	p.await(user+" to have the role", func() error {
		return p.plane.As(user, "kubectl", "auth", "can-i", "list", "pods", "-n", cmp.Or(namespace, "shop")).Run()
	})
}

// askAsAppTeam asks why a pod died, when it and its node are gone.
func (p proof) askAsAppTeam() {
	p.addViewer("shopkeeper", "shop")
	p.Log(p.awaitPodEnding("shopkeeper", p.drained, "deployment/checkout", "evicted-by-api", "killed"))

	told := p.as("shopkeeper", "kubectl", "crishim", "explain", p.drained, "-n", "shop")
	p.Log("\n" + told)
	p.expectText("explain", told, p.drained, "evicted in a drain of its node", "SIGKILL", "on node node-3")
	var ending api.Ending
	p.decode(p.as("shopkeeper", "kubectl", "crishim", "explain", "deployment/checkout", "-n", "shop", "-o", "json"), &ending)
	if ending.Pod != p.drained || ending.Node != "node-3" || ending.Cause.Code != api.EvictedByAPI || ending.Outcome != api.Killed {
		p.Errorf("explain has the wrong ending of the workload: %+v", ending)
	}
	if kept := p.as("shopkeeper", "kubectl", "get", "podendings,endingsummaries,events", "-n", "shop", "-o", "yaml"); strings.Contains(kept, password) {
		p.Error("a PodEnding or an Event has a value from the pod's environment or log")
	}
	// The administrator may ask the nodes too, and gets the same answer.
	p.expectText("the administrator's explain", p.kubectl("crishim explain --node-timeout=2s -n shop", p.drained), p.drained, "evicted", "on node node-3")
}

// askAsOtherTeam tries every command on the namespace shop, as a user of blog.
func (p proof) askAsOtherTeam() {
	p.addViewer("blogger", "blog")
	p.expectText("explain in the user's own namespace", p.as("blogger", "kubectl", "crishim", "explain", "deployment/web", "-n", "blog"), "blog/web-", "istio-proxy")
	for line, refusal := range map[string]string{
		"get podendings -n shop": "forbidden", "get podendings --all-namespaces": "forbidden",
		"crishim explain -n shop " + p.drained: "forbidden", "crishim explain shop/stubborn": "forbidden", "crishim report -n shop": "forbidden",
		"crishim logs -n shop": "you may not", "crishim status": "you may not",
	} {
		r := p.try("blogger", strings.Fields("kubectl "+line)...)
		if r.code != 1 || r.stdout != "" || !strings.Contains(r.stderr, refusal) {
			p.Errorf("kubectl %s was not refused: %v", line, r)
		}
	}
}
