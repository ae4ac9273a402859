//go:build e2e && linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/programs"
	"github.com/crishim/crishim/test/rollout"
)

// answerSlowly is the neighbour's server. It answers /?sleep=2.5 after so many seconds, and /stream with a line a second.
func answerSlowly(w http.ResponseWriter, request *http.Request) {
	wait, _ := time.ParseDuration(request.URL.Query().Get("sleep") + "s")
	time.Sleep(wait)
	for i := 0; request.URL.Path == "/stream" && i < streamedLines; i++ {
		fmt.Fprintln(w, "line", i)
		_ = http.NewResponseController(w).Flush()
		time.Sleep(second)
	}
}

const (
	streamedLines = 6
	redisPort     = 6379
	redisOptions  = "--save '' --repl-diskless-sync-delay 0"
)

var (
	// nginx ends at once on SIGTERM. The neighbour makes its answers.
	nginx = programs.Listening(programs.ProxyPort, programs.Script("app", programs.NginxScript(node.NeighbourIP)))
	redis = programs.Redis("app", redisPort, redisOptions)
)

// inFlightAtTheDelete makes a request, deletes the pod under it, and returns how it ended.
func (r *kernelRun) inFlightAtTheDelete(request func() error) error {
	r.Helper()
	ended := make(chan error)
	go func() { ended <- request() }()
	time.Sleep(second / 2)
	must(r, r.pod.Delete())
	return <-ended
}

func (r *kernelRun) slowAnswer() error {
	load := r.fromNeighbour(ipv4, programs.ProxyPort)
	return r.inFlightAtTheDelete(func() error { return load.Request(load.Client(), 6*second) })
}

// answered checks that a request which took 6 s from just before the delete ended well only with crishim.
func (r *kernelRun) answered(err error) {
	r.Helper()
	if r.expect((err != nil) == r.stock, "the answer is whole only with crishim; it ended with %v", err); !r.stock {
		r.between("the drain", r.at("app", node.Died), 5*second, 6*second+quietLimit+late)
	}
}

// keepIdle leaves a connection open that has had one answer.
func (r *kernelRun) keepIdle(load rollout.Load) {
	r.Helper()
	client := keptAlive(load).Client()
	r.Cleanup(client.CloseIdleConnections)
	must(r, load.Request(client, 0))
	time.Sleep(second)
}

// addReplica starts a Redis that follows the pod's, and so sends it a heartbeat each second.
func (r *kernelRun) addReplica() {
	r.Helper()
	primary := r.fromNeighbour(ipv4, redisPort).Target()
	host, _, _ := net.SplitHostPort(primary)
	follows := programs.Redis("app", redisPort, fmt.Sprint(redisOptions, " --replicaof ", host, " ", redisPort))
	create(r, r.node, node.PodSpec{Name: r.pod.Object.Name + "-replica", Containers: containers{follows}})
	must(r, node.Await(2*time.Minute, "the replica", func() error {
		time.Sleep(second / 2)
		conn, err := r.node.DialFromNode(r.Context(), "tcp", primary)
		if err != nil {
			return err
		}
		defer conn.Close()
		fmt.Fprint(conn, "INFO replication\r\nQUIT\r\n")
		if info, _ := io.ReadAll(conn); !strings.Contains(string(info), "state=online") {
			return errors.New(string(info))
		}
		return nil
	}))
	time.Sleep(2 * second)
}

// inPodNetwork runs a command of the node's in the pod's network namespace.
func (r *kernelRun) inPodNetwork(command ...string) {
	r.Helper()
	sandbox := r.crictl("pods", "-q", "--label", "io.kubernetes.pod.uid="+string(r.pod.Object.UID))
	pid := r.crictl("inspectp", "-o", "go-template", "--template", "{{.info.pid}}", sandbox)
	_, err := r.node.Run(append([]string{"nsenter", "-t", pid, "-n"}, command...)...)
	must(r, err)
}

// explainsOnceOver waits for the record of the pod's traffic, which comes last, and then checks what explain tells.
func (r *kernelRun) explainsOnceOver(want told) {
	r.Helper()
	r.at("app", node.Died)
	r.Logf("%+v", r.recorded(string(journal.Traffic)))
	want.cause = api.Deleted
	r.explains(r.pod.Object.Namespace+"/"+r.pod.Object.Name, want)
}

// workScenarios show that a drain lasts until the work is done. Those with no floor show that the floor is not what saves them.
var workScenarios = []kernelScenario{{
	name: "DrainEndsChatter", guard: true, pod: withDrain(60, "", redis),
	check: func(r *kernelRun) {
		r.addReplica()
		must(r, r.pod.Delete())
		r.about("the drain", r.at("app", node.Died), 15*second)
		r.recorded(string(journal.DrainChatter))
	},
}, {
	name: "DrainLeavesAHandoverAlone", guard: true,
	pod: node.PodSpec{Namespace: "draining", Grace: 60, Containers: containers{hooked(redis, node.ShellHook("echo hook >$LIFE; redis-cli failover"))}},
	check: func(r *kernelRun) {
		r.addReplica()
		must(r, r.pod.Delete())
		r.about("the handover", r.at("app", node.Hook), 0)
		r.at("app", node.Died)
		r.expect(len(r.records(journal.Filter{Rule: "drain"}.Match)) == 0, "drain holds nothing")
	},
}, {
	name: "DrainAwaitsASlowAnswer", pod: withDrain(30, "drain-floor=0s", nginx),
	check: func(r *kernelRun) { r.answered(r.slowAnswer()) },
}, {
	name: "DrainAwaitsAStream", pod: withDrain(30, "drain-floor=0s", nginx),
	check: func(r *kernelRun) {
		load := r.fromNeighbour(ipv4, programs.ProxyPort)
		r.answered(r.inFlightAtTheDelete(func() error {
			reply, err := load.Client().Get("http://" + load.Target() + "/stream")
			if err != nil {
				return err
			}
			defer reply.Body.Close()
			body, err := io.ReadAll(reply.Body)
			if lines := strings.Count(string(body), "\n"); lines != streamedLines {
				return fmt.Errorf("only %d lines", lines)
			}
			return err
		}))
	},
}, {
	name: "DrainHasAFloorByDefault", pod: withDrain(30, "", nginx),
	check: func(r *kernelRun) {
		load := r.fromNeighbour(ipv4, programs.ProxyPort)
		must(r, r.pod.Delete())
		time.Sleep(4 * second)
		err := load.Request(load.Client(), 0)
		r.expect((err != nil) == r.stock, "a lone request passes only with crishim; it got %v", err)
	},
}, {
	name: "DrainUDP", pod: withDrain(30, "", programs.CoreDNS("app")),
	check: func(r *kernelRun) {
		server := r.fromNeighbour(ipv4, 53).Target()
		resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) { return r.neighbour.Dial(ctx, "udp", server) }}
		must(r, r.pod.Delete())
		failed := 0
		for ; time.Since(r.pod.Zero()) < 8*second; time.Sleep(second / 5) {
			ctx, cancel := context.WithTimeout(r.Context(), 2*second)
			if _, err := resolver.LookupIP(ctx, "ip4", "shop.test."); err != nil {
				failed++
			}
			cancel()
		}
		r.expect((failed > 0) == r.stock, "queries fail only without crishim; %d did", failed)
	},
}, {
	// The app's probe gets the source address of Istio's ambient mode, and the other is one that Istio has rewritten.
	name: "DrainIgnoresAMeshsProbesAndIdleConnections", guard: true,
	pod: withDrain(30, "drain-floor=0s", probed(programs.Node("app", 0), httpProbe), probed(
		program("istio-proxy", "server", "-listen", ":15020", "-forward", "127.0.0.1:8080"),
		corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/app-health/app/readyz", Port: intstr.FromInt32(15020)}})),
	check: func(r *kernelRun) {
		const ambient = "169.254.7.127"
		load := r.fromNeighbour(ipv4, programs.AppPort)
		host, _, _ := net.SplitHostPort(load.Target())
		r.inPodNetwork("ip", "route", "replace", ambient, "via", "198.51.100.1")
		_, err := r.node.Run("iptables", "-t", "nat", "-I", "POSTROUTING", "-s", "198.51.100.1", "-d", host, "-p", "tcp", "--dport", "8080", "-j", "SNAT", "--to-source", ambient)
		must(r, err)
		r.keepIdle(load)
		must(r, r.pod.Delete())
		r.between("SIGTERM", r.at("app", node.Term), 0, quietLimit+late)
		r.recorded(string(journal.TrafficCeased))
	},
}}

// lossScenarios show that only what was lost is counted. None asks for a drain.
var lossScenarios = []kernelScenario{{
	name: "NoLossOfHeartbeats", guard: true,
	pod: node.PodSpec{Grace: 30, Containers: containers{programs.Listening(redisPort, programs.Script("app",
		"redis-server --dir /tmp --protected-mode no "+redisOptions+" &\ntrap 'sleep 3; redis-cli shutdown; sleep 2; exit 0' TERM; wait"))}},
	check: func(r *kernelRun) {
		r.addReplica()
		must(r, r.pod.Delete())
		r.explainsOnceOver(told{outcome: api.Clean, spares: []string{"crishim.io/drain"}})
	},
}, {
	name: "NoLossWhereTheAppServesOn", guard: true,
	pod: node.PodSpec{Grace: 30, Containers: containers{programs.StoppedBy("SIGUSR1", programs.Listening(8080, programs.Script("app",
		programs.File("/tmp/cfg", "global\n maxconn 100\n grace 5s\nfrontend f\n mode http\n timeout client 9s\n bind :8080\n http-request return status 200")+
			"exec haproxy -db -f /tmp/cfg")))}},
	check: func(r *kernelRun) {
		flow := r.send(r.fromNeighbour(ipv4, 8080), r.pod.Delete)
		time.Sleep(3 * second)
		must(r, flow.Stop().FirstError)
		r.explainsOnceOver(told{outcome: api.Clean, spares: []string{"crishim.io/drain"}})
	},
}, {
	name: "NoLossInAGoaway", guard: true,
	pod: node.PodSpec{Grace: 30, Containers: containers{program("app", "server", "-grpc", "-drain", "2s")}},
	check: func(r *kernelRun) {
		load := r.fromNeighbour(ipv4, 8080)
		load.GRPC = true
		r.keepIdle(load)
		must(r, r.pod.Delete())
		r.explainsOnceOver(told{outcome: api.Clean})
		r.expect(r.recorded(string(journal.Traffic)).LastRequest.IsZero(), "no request is on record")
	},
}, {
	name: "NoLossOfAGRPCProbe", guard: true,
	pod: node.PodSpec{Grace: 30, Containers: containers{edited(program("app", "server", "-drain", "7s"), func(c *corev1.Container) {
		c.ReadinessProbe = &corev1.Probe{PeriodSeconds: 3, TimeoutSeconds: 3, ProbeHandler: corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: 8080}}}
	})}},
	check: func(r *kernelRun) {
		must(r, r.pod.Delete())
		r.explainsOnceOver(told{outcome: api.Clean, spares: []string{"crishim.io/drain"}})
	},
}, {
	name: "LossOfARequestInFlight", guard: true, pod: node.PodSpec{Grace: 30, Containers: containers{nginx}},
	check: func(r *kernelRun) {
		r.expect(r.slowAnswer() != nil, "the request is cut")
		r.explainsOnceOver(told{outcome: api.Troubled, findings: []string{"cut-requests"}, says: []string{"1 connection", "crishim.io/drain"}})
	},
}, {
	name: "LossToALateBalancer", guard: true, pod: node.PodSpec{Namespace: "observed", Grace: 30, Containers: containers{webServer}},
	check: func(r *kernelRun) {
		load := r.fromNeighbour(ipv4, 8080)
		load.PerSecond = 50
		flow := r.send(load, r.pod.Delete)
		time.Sleep(4 * second)
		lost, count := int64(flow.Stop().Failed), r.recorded(string(journal.Traffic)).Count
		r.expect(0 < count && count <= lost, "the record has some of the %d requests that failed, and not %d", lost, count)
		text, err := r.explain("observed/" + r.pod.Object.Name)
		must(r, err)
		for _, words := range []string{fmt.Sprint("At least ", count, " request"), "drain would have"} {
			r.expect(strings.Contains(text, words), "explain says %q:\n%s", words, text)
		}
	},
}}
