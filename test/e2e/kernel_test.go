//go:build e2e && linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/programs"
)

// kernelScenario is one for a rule that reads the kernel. It runs on a stock
// node, and on one with crishim under the packaged systemd unit.
type kernelScenario struct {
	name  string
	pod   node.PodSpec
	check func(*kernelRun)
	// guard marks a pod that ends well on a stock node. It shows that the rule does no harm, and runs only with crishim.
	guard bool
}

type kernelRun struct {
	*run
	neighbour *node.Neighbour
}

const kernelConfig = `namespaces: {configured: {drain: {enabled: true, max: 4s}, deliverSigterm: true}, draining: {drain: true}, observed: {mode: observe}}`

func TestKernelRules(t *testing.T) {
	for name, options := range map[string]node.Options{"stock": {}, "unit": {Systemd: true, Config: kernelConfig}} {
		options.Name, options.Versions = "kernel-"+name, newest()
		t.Run(name, func(t *testing.T) {
			n := startNode(t, options)
			neighbour, err := n.AddNeighbour()
			must(t, err)
			must(t, n.ImportServer(tools.Bin("tini"), tools.Bin("dumb-init")))
			must(t, programs.Install(n))
			listener, err := neighbour.Listen(80) // for the pods' outgoing requests
			must(t, err)
			defer listener.Close()
			go http.Serve(listener, http.HandlerFunc(answerSlowly)) //nolint:errcheck // it ends with the listener
			waves := [][]kernelScenario{slices.Concat(workScenarios, lossScenarios, frontScenarios, drainScenarios, deliverScenarios, workerScenarios, unreachedScenarios, evidenceScenarios)}
			if n.Systemd {
				must(t, n.StartUnit())
				waves = append(waves, append(restartScenarios, reachThroughARestart), upgradeScenarios, unprivilegedScenarios, watchlessScenarios)
			}
			runWaves(t, n, neighbour, waves)
		})
	}
}

// runWaves starts every pod before it ends any. A wave's scenarios run side by
// side, and the first of them may restart crishim.
func runWaves(t *testing.T, n *node.Node, neighbour *node.Neighbour, waves [][]kernelScenario) {
	pods := map[string]*node.Pod{}
	for _, s := range slices.Concat(waves...) {
		if (n.Systemd || !s.guard) && regexp.MustCompile(*only).MatchString(s.name) {
			s.pod.Name = strings.ToLower(s.name)
			pods[s.name] = create(t, n, s.pod)
			// Containers of any user report there.
			must(t, os.Chmod(pods[s.name].File(""), 0o777))
			for _, c := range s.pod.Containers {
				must(t, os.Chmod(pods[s.name].File(c.Name), 0o666))
			}
		}
	}
	for _, pod := range pods {
		must(t, pod.AwaitStart())
		_, err := pod.AwaitStatus(time.Minute, "the pod to be ready", func(s corev1.PodStatus) bool {
			return s.PodIP != "" && !slices.ContainsFunc(s.ContainerStatuses, func(c corev1.ContainerStatus) bool { return !c.Ready })
		})
		must(t, err)
	}
	for _, wave := range waves {
		var running sync.WaitGroup
		for _, s := range wave {
			if pod := pods[s.name]; pod != nil {
				running.Go(func() {
					t.Run(s.name, func(t *testing.T) { s.check(&kernelRun{newRun(t, n, pod, !n.Systemd), neighbour}) })
				})
				time.Sleep(600 * time.Millisecond) // tearing a pod down takes the node much of that
			}
		}
		running.Wait()
	}
}

// program is a container of the server's image that runs as an ordinary user,
// whose processes take crishim the most rights to see.
func program(name string, command ...string) node.Container {
	return node.Container{Name: name, Edit: func(c *corev1.Container) {
		c.Image, c.Command = node.Server, command
		c.SecurityContext = &corev1.SecurityContext{RunAsUser: new(int64(1000))}
	}}
}

// edited is a container with one more change.
func edited(c node.Container, edit func(*corev1.Container)) node.Container {
	first := c.Edit
	c.Edit = func(container *corev1.Container) { first(container); edit(container) }
	return c
}

// asks is a pod's annotations, given as "drain=true drain-max=4s".
func asks(pairs string) map[string]string {
	annotations := map[string]string{}
	for pair := range strings.FieldsSeq(pairs) {
		key, value, _ := strings.Cut(pair, "=")
		annotations["crishim.io/"+key] = value
	}
	return annotations
}

// recorded waits for a record of the pod with that code or event.
func (r *kernelRun) recorded(what string) (found journal.Record) {
	r.Helper()
	must(r, node.Await(20*second, "a record of "+what, func() error {
		if records := r.recordsOf(what); len(records) > 0 {
			found = records[0]
			return nil
		}
		time.Sleep(200 * time.Millisecond)
		return fmt.Errorf("there are only %+v", r.records(func(journal.Record) bool { return true }))
	}))
	return found
}

func (r *kernelRun) recordsOf(what string) []journal.Record {
	return r.records(func(record journal.Record) bool { return string(record.Code) == what || string(record.Event) == what })
}

// Each of these four waves restarts crishim.
var restartScenarios = []kernelScenario{{
	name: "DrainOutlastsARestart",
	pod:  withDrain(30, "", webServer),
	check: func(r *kernelRun) {
		flow := r.send(r.fromNeighbour(ipv4, 8080), r.pod.Delete)
		time.Sleep(2 * second)
		_, err := r.node.Run("systemctl", "kill", "--signal", "KILL", "crishim") // a gentler end waits for the hold
		must(r, err)
		time.Sleep(4 * second)
		r.losesNone(flow.Stop())
	},
}, {
	name: "DeliverOnceThroughARestart",
	pod:  node.PodSpec{Grace: 30, Annotations: asks("deliver-sigterm=true"), Containers: containers{script("server -drain 6s; true")}},
	check: func(r *kernelRun) {
		must(r, r.pod.Delete())
		r.drainsOnce("app")
	},
}}

var upgradeScenarios = []kernelScenario{{
	name: "DrainOfADeleteBetweenTwoProcesses",
	pod:  withDrain(30, "", webServer),
	check: func(r *kernelRun) {
		away, restarted := r.node.Inside("/run/away"), make(chan error, 1)
		r.balancerIsLate(r.fromNeighbour(ipv4, 8080), func() error {
			go func() { restarted <- r.node.RestartUnit(`ExecStartPre=+/bin/sh -c "touch /run/away; sleep 2"`) }()
			must(r, node.Await(time.Minute, "crishim to be away", func() error { _, err := os.Stat(away); return err }))
			return r.pod.Delete()
		}, 6*second)
		must(r, <-restarted)
	},
}}

var unprivilegedScenarios = []kernelScenario{{
	name: "WithoutCapabilities",
	pod: node.PodSpec{Grace: 5, Annotations: asks("drain=true drain-floor=1s deliver-sigterm=true"), Containers: containers{
		program("server", "server"), script("server -listen :9090; true"),
	}},
	check: func(r *kernelRun) {
		must(r, r.node.RestartUnit("CapabilityBoundingSet="))
		r.send(r.fromNeighbour(ipv4, 8080), r.pod.Delete)
		r.about("the floor", r.at("server", node.Term), second)
		r.about("the deaf container", r.at("app", node.Died), 5*second)
		r.expect(r.count("app", node.Term) == 0, "the worker gets no signal")
		for _, code := range []journal.Code{journal.TrafficUnseen, journal.ProcessUnseen} {
			reason := r.recorded(string(code)).Reason
			r.expect(strings.Contains(reason, "CAP_"), "%s names a capability, and not only %q", code, reason)
		}
	},
}}

var watchlessScenarios = []kernelScenario{{
	name: "DrainWithoutTheWatch",
	pod:  node.PodSpec{Namespace: "configured", Grace: 30, Containers: containers{webServer}},
	check: func(r *kernelRun) {
		must(r, r.node.RestartUnit("Environment=CRISHIM_ARGS="))
		r.send(r.fromNeighbour(ipv4, 8080), r.pod.Delete)
		r.about("SIGTERM", r.at("app", node.Term), 0)
		status, err := r.node.Run("/usr/bin/crishim", "status")
		r.expect(err != nil && regexp.MustCompile(`drain.*watch|watch.*drain`).MatchString(status), "status fails, and says that drain needs the watch:\n%s", status)
	},
}}
