//go:build e2e && linux

package e2e

import (
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/test/node"
)

// deafGrace is when a container that never hears its signal is killed.
const deafGrace = 8

// script is a container whose PID 1 is a shell. The shell holds $LIFE open, so
// the container has not died before it has.
func script(text string) node.Container { return program("app", "sh", "-c", "exec 3>$LIFE; "+text) }

func delivering(all ...node.Container) node.PodSpec {
	return node.PodSpec{Grace: deafGrace, Annotations: asks("deliver-sigterm=true"), Containers: all}
}

// drainsOnce checks that a container's worker got one signal, and had its time.
func (r *kernelRun) drainsOnce(container string) {
	r.Helper()
	r.drains(container)
	r.expect(r.count(container, node.Term) == 1, "%s gets one signal", container)
}

func (r *kernelRun) killedUnwarned() {
	r.Helper()
	r.about("the kill", r.at("app", node.Died), deafGrace*second)
	r.expect(r.count("app", node.Term) == 0, "the worker gets no signal")
}

// reachesTheWorker is the check of a pod whose one worker needs a second.
func reachesTheWorker(r *kernelRun) {
	if must(r, r.pod.Delete()); r.stock {
		r.killedUnwarned()
		return
	}
	r.drainsOnce("app")
	r.between("the container's end", r.at("app", node.Died), second, 2*second+late)
	count := r.recorded(string(journal.DeliveredSignal)).Count
	r.expect(count == 1, "one process is signalled, and not %d", count)
}

func leftAlone(r *kernelRun) {
	must(r, r.pod.Delete())
	r.drainsOnce("app")
	r.signalsNothing()
}

func (r *kernelRun) signalsNothing() {
	r.Helper()
	time.Sleep(second / 2) // for the call log
	for _, what := range []string{string(journal.DeliveredSignal), string(journal.RepeatedSignal), string(journal.Unheard)} {
		r.expect(len(r.recordsOf(what)) == 0, "there is no record of %s", what)
	}
}

// sharingPIDs has a first process that is not PID 1, and so is deaf only because it ignores the signal.
func sharingPIDs(share func(*corev1.Pod)) node.PodSpec {
	pod := delivering(script("trap '' TERM; server -drain 1s; true"), program("bystander", "server", "-listen", ":9090", "-drain", "3s"))
	pod.Edit = share
	return pod
}

func sparesTheBystander(r *kernelRun) {
	reachesTheWorker(r)
	r.drainsOnce("bystander") // for the runtime's SIGTERM
}

var deliverScenarios = []kernelScenario{{
	name: "DeliverPastAShell", pod: delivering(script("server -drain 1s; true")), check: reachesTheWorker,
}, {
	name: "DeliverPastNestedShellsAndAPipe", pod: delivering(script(`sh -c 'server -drain 1s | cat; true'; true`)), check: reachesTheWorker,
}, {
	name: "DeliverAsConfigured", check: reachesTheWorker,
	pod: node.PodSpec{Namespace: "configured", Grace: deafGrace, Annotations: asks("drain=false"), Containers: containers{script("server -drain 1s; true")}},
}, {
	name: "DeliverTheImagesSignal", check: reachesTheWorker,
	pod: delivering(edited(script("server -signal 10 -drain 1s; true"), func(c *corev1.Container) { c.Image = node.ServerStoppedByUSR1 })),
}, {
	name: "DeliverInASharedPIDNamespace", check: sparesTheBystander,
	pod: sharingPIDs(func(pod *corev1.Pod) { pod.Spec.ShareProcessNamespace = new(true) }),
}, {
	name: "DeliverInTheHostsPIDNamespace", check: sparesTheBystander,
	pod: sharingPIDs(func(pod *corev1.Pod) { pod.Spec.HostPID = true }),
}, {
	name: "DeliverAgainToALateTrap",
	pod: delivering(script(`echo start >&3; until [ -e /life/go ]; do sleep 0.2; done; set -e
			sleep 4; trap 'echo term >&3; sleep 1; echo drained >&3; exit' TERM; while :; do sleep 3600 & wait; done`)),
	check: func(r *kernelRun) {
		must(r, os.WriteFile(r.pod.File("go"), nil, 0o600))
		time.Sleep(second)
		if must(r, r.pod.Delete()); r.stock {
			r.killedUnwarned()
			return
		}
		r.about("the signal", r.at("app", node.Term), 3*second)
		r.drainsOnce("app")
		r.recorded(string(journal.RepeatedSignal))
	},
}, {
	name: "DeliverLeavesTiniAlone", guard: true, pod: delivering(program("app", "tini", "--", "server", "-drain", "2s")), check: leftAlone,
}, {
	name: "DeliverLeavesDumbInitAlone", guard: true, pod: delivering(program("app", "dumb-init", "server", "-drain", "2s")), check: leftAlone,
}, {
	name: "DeliverNeverKillsEarly", guard: true, pod: delivering(script("server -drain 1h; true")),
	check: func(r *kernelRun) {
		must(r, r.pod.Delete())
		r.about("the kill", r.at("app", node.Died), deafGrace*second)
		r.expect(r.count("app", node.Term) == 1, "the worker gets one signal")
	},
}, {
	name: "UnaskedDeafnessIsRecorded", guard: true,
	pod: node.PodSpec{Grace: deafGrace, Containers: containers{script("PASSWORD=hunter2 server; true")}},
	check: func(r *kernelRun) {
		must(r, r.pod.Delete())
		r.killedUnwarned()
		name := r.recorded(string(journal.Unheard)).Program
		r.expect(name == "sh", "the program is sh, and not %q", name)
		r.expect(!strings.Contains(r.node.Read("state/calls.jsonl")+r.node.Read("crishim.log"), "hunter2"), "no argument is logged")
	},
}}
