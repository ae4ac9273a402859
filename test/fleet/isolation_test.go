//go:build e2e && linux

package fleet

import (
	"strings"

	"github.com/crishim/crishim/test/node"
)

// What testdata/neighbour.yaml has in a mounted Secret, and in its environment.
var neighboursSecrets = []string{"dummy-in-a-file", "dummy-in-the-environment"}

// startNeighbour runs, in a namespace of its own, a pod with the agent's user and group.
func (p proof) startNeighbour() {
	p.kubectl("create namespace neighbour")
	p.kubectl("create -n neighbour -f", testdata("neighbour.yaml"))
	p.awaitNamedPod("neighbour", "neighbour", "to run", isRunning)
	p.expectIsolated(p.node1)
}

// expectIsolated looks for the neighbour's secrets in the /proc of the chart's running container, as its user.
func (p proof) expectIsolated(n *node.Node) {
	p.Helper()
	readAll := func(proc string) string {
		return p.onNode(n, `setpriv --reuid 65534 --regid 0 --clear-groups sh -c '
			cat $0/[0-9]*/comm $0/[0-9]*/environ $0/[0-9]*/root/secret/file 2>/dev/null; true' `+proc)
	}
	// The same search in the node's own /proc shows that it would find them.
	p.expectText("the node's /proc", readAll("/proc"), neighboursSecrets...)
	seen := readAll("/proc/" + p.agentProcesses(n)[0] + "/root/proc")
	p.expectText("the container's /proc", seen, "crishim")
	for _, secret := range append(neighboursSecrets, "kubelet\n") {
		if strings.Contains(seen, secret) {
			p.Errorf("the chart's container on %s can read %q", n.Hostname, secret)
		}
	}
}
