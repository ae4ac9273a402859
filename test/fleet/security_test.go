//go:build e2e && linux

package fleet

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/fleet/agent"
	"github.com/crishim/crishim/test/node"
)

const accounts = "system:serviceaccount:" + releaseNamespace + ":"

// expectRights asks the API server what a user may do. Each line is a verb, a resource and perhaps a namespace, "-" being the release's.
func (p proof) expectRights(user string, allowed bool, lines ...string) {
	p.Helper()
	client, err := fleet.NewClient(p.plane.Config())
	must(p, err)
	for _, line := range lines {
		words := append(strings.Fields(strings.ReplaceAll(line, " -", " "+releaseNamespace)), "")
		resource, subresource, _ := strings.Cut(words[1], "/")
		resource, group, _ := strings.Cut(resource, ".")
		var review struct{ Status struct{ Allowed bool } }
		must(p, fleet.Send(context.Background(), client.At("POST", "authorization.k8s.io/v1", "", "subjectaccessreviews"), map[string]any{
			"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": map[string]any{
				"user": user, "groups": []string{"system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + releaseNamespace},
				"resourceAttributes": map[string]string{"verb": words[0], "group": group, "resource": resource, "subresource": subresource, "namespace": words[2]},
			},
		}, &review))
		if review.Status.Allowed != allowed {
			p.Errorf("whether %s may %s should be %v", user, line, allowed)
		}
	}
}

// noneMay is what no account of the chart may do.
var noneMay = []string{
	"get secrets shop", "get secrets -", "list pods shop", "create pods -", "create pods/exec -", "get configmaps shop", "create configmaps -",
	"patch daemonsets.apps -", "update deployments.apps shop", "create serviceaccounts/token -", "delete nodes", "create pods/eviction shop",
}

// linkWith returns the way to the controller that an agent with such a token has.
func (p proof) linkWith(tokenFlags ...string) *agent.Link {
	file := filepath.Join(p.TempDir(), "token")
	must(p, os.WriteFile(file, []byte(p.kubectl("create token -n "+releaseNamespace, tokenFlags...)), 0o600))
	client, err := fleet.NewClient(p.plane.Config())
	must(p, err)
	return &agent.Link{API: client, Namespace: releaseNamespace, Release: "crishim", TokenFile: file, Dial: p.plane.Dial}
}

// useAgentsToken tries what the holder of node-1's tokens could.
func (p proof) useAgentsToken() {
	ctx, bound := context.Background(), []string{"--bound-object-kind=Pod", "--bound-object-name=" + p.awaitChartPod(p.node1, "to run", isRunning).Name}
	config := rest.AnonymousClientConfig(p.plane.Config())
	config.BearerToken = strings.TrimSpace(p.kubectl("create token crishim-agent -n "+releaseNamespace, bound...))
	own, err := fleet.NewClient(config)
	must(p, err)
	ending := api.Ending{Version: api.Version, Node: "node-2", Namespace: "default", Pod: "made-up", Workload: "pod/made-up", Changed: true, End: time.Now()}
	for what, err := range map[string]error{
		"write a PodEnding": own.Store(ctx, fleet.PodEndings, fleet.Place(ending, nil)),
		"read a Secret":     fleet.Send(ctx, own.At("GET", "v1", "neighbour", "secrets").Name("dummy"), nil, nil),
	} {
		if err == nil || !strings.Contains(err.Error(), "forbidden") {
			p.Errorf("the agent's try to %s: %v", what, err)
		}
	}
	for _, account := range []string{"crishim-agent", "crishim-installer"} {
		p.expectRights(accounts+account, false, append([]string{
			"list podendings.crishim.io shop", "update endingsummaries.crishim.io shop", "create events shop", "patch nodes", "update configmaps -", "create leases.coordination.k8s.io -",
		}, noneMay...)...)
	}

	delivery, err := json.Marshal(fleet.Delivery{ID: "1", Ending: &ending})
	must(p, err)
	const audience = "--audience=" + fleet.Audience
	for _, try := range []struct {
		flags   []string
		refusal string
	}{
		{append([]string{"crishim-agent", audience}, bound...), "only for its own node, which is node-1"},
		{[]string{"crishim-agent", audience}, "401"},         // which names no pod
		{append([]string{"crishim-agent"}, bound...), "401"}, // which is for the API server
		{[]string{"crishim-installer", audience}, "401"},
	} {
		link, flags, refusal := p.linkWith(try.flags...), try.flags, try.refusal
		p.await("the controller to say "+refusal, func() error {
			_, err := link.Deliver(ctx, fleet.Request{Deliveries: []json.RawMessage{delivery}})
			if err == nil {
				p.Fatalf("it took an ending of node-2 with the token for %v", flags)
			} else if strings.Contains(err.Error(), refusal) {
				return nil
			}
			return err
		})
	}
}

// useControllersToken tries what the holder of the controller's token could.
func (p proof) useControllersToken() {
	const user = accounts + "crishim-controller"
	p.expectRights(user, false, append([]string{"patch configmaps -", "update nodes/status"}, noneMay...)...)
	p.expectRights(user, true, "update podendings.crishim.io shop", "create events shop", "get deployments.apps shop", "patch nodes")
	for patch, refusal := range map[string]string{
		`{"metadata": {"labels": {"pool": null}}}`:                               "only crishim.io/installing",
		`{"metadata": {"annotations": {"a": "b"}}}`:                              "only crishim.io/installed",
		`{"spec": {"taints": [{"key": "other", "effect": "PreferNoSchedule"}]}}`: "only remove the startup taint",
		`{"spec": {"unschedulable": true}}`:                                      "nothing else of a Node",
	} {
		err := p.plane.API.Patch("application/merge-patch+json").Resource("nodes").Name("node-1").Param("dryRun", "All").
			SetHeader("Impersonate-User", user).Body([]byte(patch)).Do(context.Background()).Error()
		if err == nil || !strings.Contains(err.Error(), refusal) {
			p.Errorf("%s: %v", patch, err)
		}
	}
	err := p.plane.API.Patch("application/merge-patch+json").Namespace(releaseNamespace).Resource("configmaps").Name("crishim-config").Param("dryRun", "All").
		SetHeader("Impersonate-User", user).Body([]byte(`{}`)).Do(context.Background()).Error()
	if err == nil || !strings.Contains(err.Error(), "forbidden") {
		p.Errorf("a change of the nodes' configuration: %v", err)
	}
}

// useKubeletsCredentials tries what root on node-1 could, beyond its agent's tokens.
func (p proof) useKubeletsCredentials() {
	as := []string{"--as=system:node:node-1", "--as-group=system:nodes", "--dry-run=server"}
	for _, change := range []string{"label node node-2 crishim.io/installing=x", "annotate configmap crishim-config crishim.io/paused=x -n " + releaseNamespace} {
		if r := p.try("admin", append(strings.Fields("kubectl "+change), as...)...); r.code == 0 || !strings.Contains(strings.ToLower(r.stderr), "forbidden") {
			p.Errorf("%s: %v", change, r)
		}
	}
}

// useLogsRole comes while a failed installer's pod is there.
func (p proof) useLogsRole() {
	must(p, p.plane.AddUser("reader"))
	p.kubectl("create rolebinding reader --role crishim-logs --user reader -n", releaseNamespace)
	for _, try := range []struct{ pod, container, command string }{
		{p.awaitInstaller(p.node2, "to be there", anyPod).Name, "install", "logs"},
		{p.pods(releaseNamespace, controllerPods, "")[0].Name, "controller", "logs"},
		{p.awaitChartPod(p.node1, "to run", isRunning).Name, "agent", "version"},
	} {
		// kubectl exec would stop at reading the pod, which the role may not.
		r := p.try("reader", "kubectl", "get", "--raw",
			"/api/v1/namespaces/"+releaseNamespace+"/pods/"+try.pod+"/exec?stdout=true&container="+try.container+"&command=/crishim&command="+try.command)
		p.expectText("the answer to an exec in "+try.pod, r.stderr, "may run only crishim logs")
	}
}

// expectNoHostNamespace compares those of a process with its node's.
func (p proof) expectNoHostNamespace(n *node.Node, process string) {
	p.Helper()
	for _, kind := range []string{"net", "pid", "ipc", "uts", "mnt"} {
		if links := strings.Fields(p.onNode(n, "readlink /proc/1/ns/"+kind+" "+process+"/ns/"+kind)); links[0] == links[1] {
			p.Errorf("the agent on %s shares the node's %s", n.Hostname, links[0])
		}
	}
}
