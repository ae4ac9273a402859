package install

import (
	"strings"
	"testing"
	"time"
)

func TestAnUpgradeLeavesABusyCrishimServing(t *testing.T) {
	onNode(t, func(n *node) {
		n.must(n.install("observe"))
		n.put("/proc/self/exe", "a newer program")
		n.busy = true
		began := time.Now()
		n.must(n.install("enforce"))
		if n.processes != 1 || n.pending == nil || n.mode != "enforce" || n.starts != 2 || !strings.Contains(n.said.String(), "serves on") {
			n.Errorf("%d crishims and %d kubelets, pending: %v, mode %s, after:\n%s", n.processes, n.starts, n.pending, n.mode, &n.said)
		}
		if took := time.Since(began); took > changeOverLimit+2*steady {
			n.Errorf("it waited for %v", took)
		}
	}, plain)
}

func TestAPlainRelayIsNoSuccess(t *testing.T) {
	onNode(t, func(n *node) {
		if err := n.install(""); err == nil || !strings.Contains(err.Error(), "unknown flag: --bad") || n.starts != 1 {
			n.Errorf("%v, after %d starts of the kubelet", err, n.starts)
		}
	}, plain, files{envFile: "CRISHIM_ARGS=--bad\n"})

	onNode(t, func(n *node) {
		n.must(n.install(""))
		n.relay = "the state folder was a file"
		if n.must(n.install("")); n.relay != "" || n.starts != 2 {
			n.Errorf("after %d starts of the kubelet, the relay is %q", n.starts, n.relay)
		}
	}, plain)
}
