//go:build e2e && linux

package e2e

import (
	"context"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/programs"
)

// closesItsPort is an app that does so on SIGTERM, and exits 4 s later.
var closesItsPort = programs.Node("app", 4*second)

// deleteUnderKeptAliveClients deletes the pod while 50 requests a second reach its proxy. As with
// a Service, the connections that are open stay with the pod, and new ones go elsewhere.
func (r *kernelRun) deleteUnderKeptAliveClients() {
	r.Helper()
	var deleted atomic.Bool
	load := keptAlive(r.fromNeighbour(ipv4, programs.ProxyPort))
	load.PerSecond, load.Dial = 50, func(ctx context.Context, network, address string) (net.Conn, error) {
		if deleted.Load() {
			return r.node.DialFromNode(ctx, network, node.NeighbourIP+":80")
		}
		return r.neighbour.Dial(ctx, network, address)
	}
	flow := r.send(load, func() error { deleted.Store(true); return r.pod.Delete() })
	r.drains("app")
	tally := flow.Stop()
	r.Logf("%d of %d requests failed", tally.Failed, tally.Sent)
	// A proxy that is held for the app's 4 s fails 200.
	r.expect(tally.Failed <= int(late.Seconds()*float64(load.PerSecond)), "requests fail for a moment at most, and %d did: %v", tally.Failed, tally.FirstError)
}

// frontScenarios have a proxy that takes the pod's requests. HAProxy stands in for Envoy.
var frontScenarios = []kernelScenario{{
	name: "FrontProxyWithNoDrainCommand", pod: node.PodSpec{Grace: 30, Containers: containers{closesItsPort, programs.HAProxy("istio-proxy")}},
	check: func(r *kernelRun) {
		if r.deleteUnderKeptAliveClients(); !r.stock {
			r.recorded(string(journal.ProxyDrainFailed))
			r.Logf("%+v", r.recorded(string(journal.AppStoppedListening)))
		}
	},
}, {
	name: "FrontProxyIsDrainedAndHeld", guard: true, pod: node.PodSpec{Grace: 30, Containers: containers{closesItsPort, programs.IstioProxy()}},
	check: func(r *kernelRun) {
		r.deleteUnderKeptAliveClients()
		// Signalled directly, it dies so soon after the app that the two reports of death may cross.
		r.expect(r.at("istio-proxy", node.Died) >= r.at("app", node.Drained), "the proxy outlives the app's work")
		r.recorded(string(journal.AwaitedExit))
		r.recorded(string(journal.ProxyDrainBegun))
		commands, err := os.ReadFile(r.pod.File("pilot-agent"))
		r.expect(string(commands) == "request --debug-port=15020 POST drain\n", "Istio's command runs once, and not %q, %v", commands, err)
	},
}, {
	name: "FrontProxyOfAnyName", guard: true,
	pod: node.PodSpec{Grace: 30, Annotations: asks("stop-order=nginx"), Containers: containers{closesItsPort, programs.Nginx("nginx")}},
	check: func(r *kernelRun) {
		r.deleteUnderKeptAliveClients()
		r.Logf("%+v", r.recorded(string(journal.AppStoppedListening)))
	},
}, {
	name: "FrontProxyGetsNoAdviceOfAnOrder", guard: true, pod: node.PodSpec{Grace: 30, Containers: containers{closesItsPort, programs.Nginx("nginx")}},
	check: func(r *kernelRun) {
		r.deleteUnderKeptAliveClients()
		r.recorded(string(journal.Traffic))
		text, err := r.explain(r.pod.Object.Name)
		r.expect(err == nil && !strings.Contains(text, "stop-order"), "explain advises no order: %v\n%s", err, text)
	},
}, {
	name: "FrontProxyWithNoClientsStaysForTheApp", guard: true, pod: node.PodSpec{Grace: 30, Containers: containers{closesItsPort, programs.HAProxy("istio-proxy")}},
	check: func(r *kernelRun) {
		r.keepIdle(r.fromNeighbour(ipv4, programs.ProxyPort))
		time.Sleep(2 * second)
		must(r, r.pod.Delete())
		r.expect(r.at("istio-proxy", node.Died) >= r.at("app", node.Died), "the proxy outlives the app")
		r.recorded(string(journal.AwaitedExit))
	},
}}
