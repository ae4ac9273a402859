//go:build e2e && linux

package vm

import (
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/order"
	"github.com/crishim/crishim/test/node"
)

// endless is a grace that outlasts the test's patience, so a pod that goes was ended by the rule.
const endless = 3000

// hasRule waits for the rule to be on the pod's record.
func hasRule(m machine, t trial) {
	m.Log(m.until("crishim logs --pod " + t.name + " --rule " + t.shows() + " | grep " + t.shows() + " | sed -n 1p"))
}

// ends deletes a pod, and checks its events once it is gone.
func (m machine) ends(pod string, events ...string) {
	m.Helper()
	m.delete(pod)
	m.awaitGone(pod)
	m.inOrder(pod, events...)
}

func keepsOrder(grace int64) func(machine, string) {
	return func(m machine, pod string) {
		m.start(newPod(pod, grace, meshed("sleep 8")...))
		m.ends(pod, ordered...)
	}
}

// cutShort deletes a pod again after an event.
func (m machine) cutShort(pod, after string, grace int64) {
	m.Helper()
	m.delete(pod)
	m.awaitEvent(pod, after)
	m.must(m.deleteWith(pod, grace))
}

func (m machine) killCrishim() { m.sh("systemctl kill --signal KILL crishim") }

var ruleTrials = []trial{
	{name: "stop-order", do: keepsOrder(90)},
	{name: "clamp-grace", do: keepsOrder(math.MaxInt64)},
	{name: "huge-grace", do: keepsOrder(9999999999)},
	{name: "silent-hooks", do: func(m machine, pod string) {
		containers := meshed("sleep 2")
		containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 15}}}
		m.start(newPod(pod, 90, containers...))
		m.ends(pod, ordered...)
	}},
	{name: "overtime", do: func(m machine, pod string) {
		m.start(newPod(pod, 60, server("app", "sleep 30"), server("istio-proxy", "sleep 40")))
		m.ends(pod, append(slices.Clone(ordered), "istio-proxy drained")...)
	}},
	{name: "native-order", do: func(m machine, pod string) {
		m.start(withNativeSidecars(newPod(pod, 120, server("app", ":")), server("first", ":"), onCue("middle", "exit 1"), server("last", "sleep 10")))
		m.cue(pod)
		m.awaitStatus(pod, "to have a sidecar that backs off", func(s corev1.PodStatus) bool {
			return s.InitContainerStatuses[1].RestartCount > 2 && s.InitContainerStatuses[1].State.Running == nil
		})
		m.ends(pod, "app drained", "last drained", "first term")
	}},
	{name: "stop-on-completion", do: completes},
	{name: "shortened-grace", do: func(m machine, pod string) {
		m.start(newPod(pod, endless, stubborn()))
		m.cutShort(pod, "app term", 10)
		m.awaitGone(pod)
	}},
	{name: "hung-prestop", do: func(m machine, pod string) {
		app := stubborn()
		app.Lifecycle = &corev1.Lifecycle{PreStop: hook("say hook; sleep 3600")}
		m.start(newPod(pod, endless, app))
		m.cutShort(pod, "app hook", 10)
		m.awaitGone(pod)
	}},
	{name: "hung-poststart", do: func(m machine, pod string) {
		app := server("app", ":")
		app.Lifecycle = &corev1.Lifecycle{PostStart: hook("say hook; sleep 3600")}
		m.create(newPod(pod, 60, app))
		m.awaitEvent(pod, "app hook")
		m.ends(pod, "app term", "app drained")
	}},
	{name: "before-kill", do: func(m machine, pod string) {
		spec := newPod(pod, 30, stubborn())
		spec.Annotations[pods.BeforeKillPrefix+"app"] = "SIGUSR1"
		m.start(spec)
		m.ends(pod, "app term", "app dumped")
	}},
	{name: "exit-status", do: func(m machine, pod string) {
		spec := newPod(pod, 30, script("app", "trap 'exit 42' TERM; say start; "+idle), script("filler", "say start; "+untilCue+"; "+fillScratch+"; "+idle))
		m.start(withScratch(spec, corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1Mi"))}))
		m.cue(pod)
		status := m.awaitStatus(pod, "to be evicted", func(s corev1.PodStatus) bool {
			return s.Phase == corev1.PodFailed && s.ContainerStatuses[0].State.Terminated != nil
		})
		if exit := status.ContainerStatuses[0].State.Terminated; exit.ExitCode != 42 {
			m.Errorf("the app's exit with 42 is reported as %d, %s", exit.ExitCode, exit.Reason)
		}
	}},
	{name: "deliver-sigterm", do: deliverSigterm},

	{name: "remove-once", alone: true, do: removeOnce},
	{name: "drain", alone: true, do: drain},
	{name: "stop-order--clients", alone: true, do: proxyWithClients},
	{name: "cancel-pull", alone: true, do: cancelPull},
	{name: "force-delete", alone: true, do: func(m machine, pod string) {
		m.start(newPod(pod, endless, stubborn()))
		first := m.firstProcess(pod, "app")
		m.cutShort(pod, "app term", 0)
		m.until("[ ! -e /proc/" + first + " ]")
	}},
	{name: "admission", alone: true, do: admission},
	{name: "late-kubelet", alone: true, do: func(m machine, pod string) {
		m.start(newPod(pod, 90, meshed("sleep 4")...))
		m.sh("systemctl kill --signal STOP kubelet")
		defer m.sh("systemctl kill --signal CONT kubelet")
		m.delete(pod)
		m.awaitEvent(pod, "istio-proxy term")
		m.inOrder(pod, ordered...)
	}},
	{name: "earliest-deadline", alone: true, do: func(m machine, pod string) {
		m.start(newPod(pod, 80, stubborn()))
		m.delete(pod)
		m.awaitEvent(pod, "app term")
		m.restartKubelet(":")
		m.awaitGone(pod)
		m.sh("crishim explain " + pod + " | grep -E 'had not exited (79|8[0-4])'") // and not 80 s from the restart
	}},
	{name: "sandbox-guard", alone: true, do: func(m machine, pod string) {
		m.start(newPod(pod, 200, meshed(untilCue)...))
		m.delete(pod)
		m.awaitEvent(pod, "app term")
		m.killCrishim()
		m.until("journalctl -b -u kubelet --grep 'Kill container failed.*default/" + pod + "'")
		time.Sleep(10 * time.Second) // in which StopPodSandbox would kill the app
		m.cue(pod)
		m.awaitGone(pod)
		m.inOrder(pod, ordered...)
	}},
	{name: "poststart-guard", alone: true, do: crashInPostStart},
	{name: "stranded-sidecars", alone: true, do: strandedSidecars}, // last, since it leaves an old kubelet
}

const fillScratch = "dd if=/dev/zero of=/scratch/file bs=1M count=2"

func crashInPostStart(m machine, pod string) {
	app := server("app", ":")
	app.Lifecycle = &corev1.Lifecycle{PostStart: hook("say hook; " + untilCue + "; say hook-end")}
	m.create(newPod(pod, 60, app))
	m.awaitEvent(pod, "app hook")
	m.killCrishim()
	m.until("[ $(grep -cx 'app hook' /life/" + pod + ") -ge 2 ]")
	m.cue(pod)
	m.awaitStatus(pod, "to run", hasPhase(corev1.PodRunning))
	m.never(pod, "app term")
}

func completes(m machine, pod string) {
	m.start(asking("stop-on-completion", withoutRestarts(newPod(pod, 60, onCue("app", "exit 0"), server("istio-proxy", ":")))))
	m.cue(pod)
	m.awaitStatus(pod, "to succeed", hasPhase(corev1.PodSucceeded))
	m.inOrder(pod, "istio-proxy term", "istio-proxy drained")
}

// removeOnce repeats the removal itself. A kubelet as slow as this one leaves all to its garbage collector, and repeats nothing.
func removeOnce(m machine, pod string) {
	cued(onCue("app", "exit 0"))(m, pod)
	id := strings.TrimPrefix(m.awaitStatus(pod, "to succeed", hasPhase(corev1.PodSucceeded)).ContainerStatuses[0].ContainerID, "containerd://")
	remove := func(socket string) string { return "crictl --config /dev/null -t 1m -r unix://" + socket + " rm " + id }
	m.sh(remove("/run/crishim/crishim.sock") + "; " + remove("/run/crishim/crishim.sock"))
	if out, err := m.try(remove(node.RuntimeSocket)); err == nil || !strings.Contains(out, "not found") {
		m.Errorf("the runtime itself should fail a repeated removal: %s", out)
	}
}

// deliverSigterm has a worker below a shell that keeps the signal from it.
func deliverSigterm(m machine, pod string) {
	wrapped := script("app", `sh -c 'trap "echo worker term >>/life/$HOSTNAME; exit" TERM; echo app start >>/life/$HOSTNAME; `+idle+`'; say ended`)
	m.start(newPod("unheard", 15, wrapped))
	m.start(asking("deliver-sigterm", newPod(pod, 120, wrapped)))
	m.ends("unheard")
	m.never("unheard", "worker term")
	m.ends(pod, "worker term", "app ended")
}

// drain has a client that goes on for 40 requests after it hears of the delete, as a late balancer does.
func drain(m machine, drained string) {
	web := script("app", `echo ok >/tmp/index.html; httpd -p 8080 -h /tmp; trap 'say term; exit' TERM; say start; `+idle)
	for _, pod := range []*corev1.Pod{newPod("undrained", 240, web), asking("drain", newPod(drained, 240, web))} {
		address, client := m.start(pod), pod.Name+"-client"
		m.start(newPod(client, 1, script("client", `say start
			ask() { timeout 20 wget -qO /dev/null http://`+address+`:8080/ && result=served || result=failed; echo "request $result" >>/life/`+pod.Name+`; }
			until [ -e /life/$HOSTNAME.cue ]; do ask; sleep 0.2; done
			for _ in $(seq 40); do [ $result = failed ] || ask; sleep 0.2; done
			say done; sleep 3600`)))
		m.awaitEvent(pod.Name, "request served")
		m.delete(pod.Name)
		m.cue(client)
		m.awaitEvent(client, "client done")
		m.awaitGone(pod.Name)
		m.delete(client)
	}
	m.inOrder("undrained", "app term", "request failed")
	m.never(drained, "request failed")
	if life := m.life(drained); life[len(life)-1] != "app term" {
		m.Error("SIGTERM came before the last request")
	}
}

// proxyWithClients has a held sidecar that a client uses, so crishim signals it and the runtime must not.
func proxyWithClients(m machine, pod string) {
	proxy := script("envoy", `echo ok >/tmp/index.html; httpd -p 8080 -h /tmp; trap 'say term; leaving=1' TERM; say start
		until [ $leaving ]; do sleep 1 & wait $!; done; sleep 5 & wait $!; say drained`)
	app := script("app", `httpd -p 8081 -h /tmp; trap 'say term; sleep 15; say drained; exit' TERM; say start; `+idle)
	spec := newPod(pod, 120, app, proxy)
	spec.Annotations[order.StopOrder] = "envoy"
	address, client := m.start(spec), pod+"-client"
	m.start(newPod(client, 1, script("client", `say start; while sleep 0.2; do wget -qO /dev/null http://`+address+`:8080/; done`)))
	defer m.delete(client)
	m.ends(pod, "app drained", "envoy term", "envoy drained")
	m.sh("crishim logs -o json --pod " + pod + " | grep " + string(journal.DirectSignal))
	if signals := m.sh("grep -cx 'envoy term' /life/" + pod); signals != "1" {
		m.Errorf("the proxy got %s signals", signals)
	}
}

// cancelPull has a registry that never answers.
func cancelPull(m machine, pod string) {
	registry := newPod("registry", 1, script("registry", `say start; exec nc -ll -p 5000 -e sh -c 'echo registry asked >>/life/`+pod+`; sleep 3600'`))
	registry.Spec.HostNetwork = true
	m.create(registry)
	defer m.delete("registry")
	m.awaitEvent("node", "registry start")
	app := server("app", ":")
	app.Image, app.ImagePullPolicy = "localhost:5000/slow:test", corev1.PullAlways
	m.create(newPod(pod, 30, app))
	m.awaitEvent(pod, "registry asked")
	m.ends(pod)
}

// admission has a force-deleted pod that cannot be killed for a while, since its shim is stopped.
func admission(m machine, successor string) {
	m.start(newPod("forced", endless, script("app", `trap 'echo forced term >>/life/`+successor+`; exit' TERM; say start; `+idle)))
	shim := m.sh("awk '/^PPid/ {print $2}' /proc/" + m.firstProcess("forced", "app") + "/status")
	m.sh("kill -STOP " + shim)
	defer m.try("kill -CONT " + shim) //nolint:errcheck // it may be gone by then
	m.must(m.deleteWith("forced", 0))
	m.create(newPod(successor, 5, server("app", ":")))
	time.Sleep(20 * time.Second) // longer than a start takes, and shorter than the rule waits
	m.sh("echo shim continued >>/life/" + successor + "; kill -CONT " + shim)
	m.awaitEvent(successor, "app start")
	m.inOrder(successor, "shim continued", "app start")
}

// strandedSidecars goes back to the oldest kubelet, which cannot read the checkpoints of a newer one.
func strandedSidecars(m machine, pod string) {
	m.restartKubelet("cp /old-kubelet /usr/local/bin/kubelet; rm -f /var/lib/kubelet/*_state")
	missing := server("third", ":")
	missing.Image = "localhost/missing:test"
	m.create(withNativeSidecars(newPod(pod, endless, server("app", ":")), server("first", ":"), server("second", "sleep 2"), missing))
	m.awaitStatus(pod, "to lack an image", func(s corev1.PodStatus) bool {
		return len(s.InitContainerStatuses) == 3 && s.InitContainerStatuses[2].State.Waiting != nil && s.InitContainerStatuses[2].State.Waiting.Reason == "ErrImageNeverPull"
	})
	m.delete(pod)
	m.awaitEvent(pod, "first term")
	m.inOrder(pod, "second drained", "first term")
}
