//go:build e2e && linux

package e2e

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/programs"
)

// This file has deliver-sigterm with real launchers and real workers.

// noExec is an entry point that lacks an exec.
const noExec = programs.Worker + "; true"

func launched(command ...string) node.PodSpec { return delivering(programs.Command("app", command...)) }

func sharingProcesses(spec node.PodSpec) node.PodSpec {
	spec.Edit = func(pod *corev1.Pod) { pod.Spec.ShareProcessNamespace = new(true) }
	return spec
}

func withPreStop(script string, c node.Container) node.Container {
	c.PreStop = node.ShellHook(script)
	return c
}

// finishesItsJob is the check of a worker that only crishim gets its signal to.
func finishesItsJob(r *kernelRun) {
	must(r, r.pod.Delete())
	if died := r.at("app", node.Died); r.stock {
		r.expect(r.count("app", node.Drained) == 0, "the worker is killed")
	} else {
		r.drainsOnce("app")
		r.between("from the job's end to the container's", died-r.at("app", node.Drained), 0, late)
		r.recorded(string(journal.DeliveredSignal))
	}
}

func lasting(grace int64, spec node.PodSpec) node.PodSpec {
	spec.Grace = grace
	return spec
}

var workerScenarios = []kernelScenario{
	{name: "ReachNodeUnderNpm", pod: delivering(programs.NpmStart("app", 2*second)), check: finishesItsJob},
	{name: "ReachNodeUnderAShellAndNpm", pod: launched("sh", "-c", "npm start -- 2; true"), check: finishesItsJob},
	{name: "ReachPastTiniAndAScript", pod: launched("tini", "--", "sh", "-c", noExec), check: finishesItsJob},
	{name: "ReachPastDumbInitAndAScript", pod: launched("dumb-init", "sh", "-c", noExec), check: finishesItsJob},
	{name: "ReachPastSu", pod: launched("su", "-s", "/bin/sh", "-c", "python3 worker.py 3; true"), check: finishesItsJob},
	{name: "ReachPastAnExitTrap", pod: launched("bash", "-c", "trap 'rm /tmp/pid' EXIT; "+noExec), check: finishesItsJob},
	{name: "ReachPastAShellThatIsNotPID1", pod: sharingProcesses(launched("sh", "-c", noExec)), check: finishesItsJob},
	{
		name: "ReachPastDashWithSigint", check: finishesItsJob,
		pod: delivering(programs.StoppedBy("SIGINT", programs.Shell("app", programs.Worker+" SIGINT; true"))),
	},
	{
		name: "ReachPastBashWithSigint", check: finishesItsJob,
		pod: delivering(programs.StoppedBy("SIGINT", programs.Command("app", "bash", "-c", programs.Worker+" SIGINT; true"))),
	},
	{name: "ReachAmong1100Processes", pod: launched("sh", "-c", "for i in $(seq 1100); do sleep 3600 & done; "+noExec), check: finishesItsJob},
	{
		name: "ReachAtAForceDelete", pod: launched("sh", "-c", "python3 worker.py 0.5; true"),
		check: func(r *kernelRun) {
			must(r, r.pod.DeleteWith(0))
			if r.at("app", node.Died); r.stock {
				r.expect(r.count("app", node.Term) == 0, "the worker gets no signal")
			} else {
				r.drainsOnce("app")
			}
		},
	},

	// This ends well without crishim. The twin has more such pods, and the masters that manage workers of their own.
	{
		name: "ReachLeavesTheWorkerToItsHook", guard: true,
		pod: delivering(withPreStop("sleep 1 && kill -TERM $(cat /tmp/pid)", programs.Shell("app", noExec))),
		check: func(r *kernelRun) {
			must(r, r.pod.Delete())
			r.drainsOnce("app")
		},
	},
	{name: "ReachAfterAHookThatSleeps", pod: delivering(withPreStop("sleep 1", programs.Command("app", "tini", "--", "sh", "-c", noExec))), check: finishesItsJob},
	{
		name: "ReachNeverKillsEarlyOrLate", guard: true, pod: launched("tini", "--", "sh", "-c", "python3 worker.py 3600; true"),
		check: func(r *kernelRun) {
			must(r, r.pod.Delete())
			r.about("the kill", r.at("app", node.Died), deafGrace*second)
			r.expect(r.count("app", node.Term) == 1, "the worker gets one signal")
		},
	},
}

// says is the check of a pod that does not ask for deliver-sigterm, and of what explain tells of it.
func says(outcome api.Outcome, finding string, words, spares []string) func(*kernelRun) {
	return func(r *kernelRun) {
		must(r, r.pod.Delete())
		r.at("app", node.Died)
		r.expect(r.count("app", node.Term) == 0, "the worker gets no signal")
		r.explains(r.pod.Object.Name, told{cause: api.Deleted, outcome: outcome, findings: []string{finding}, says: words, spares: spares})
	}
}

func unasked(c node.Container) node.PodSpec { return node.PodSpec{Grace: 4, Containers: containers{c}} }

var unreachedScenarios = []kernelScenario{{
	name: "SaysThatAWorkerDiedWithTini", guard: true, pod: unasked(programs.Command("app", "tini", "--", "sh", "-c", noExec)),
	check: says(api.Troubled, "worker-unreached", []string{"python3 died with PID 1, tini, and never had SIGTERM"}, []string{"such as tini"}),
}, {
	name: "SaysThatATrapWaited", guard: true, pod: unasked(programs.Shell("app", "trap 'echo bye' TERM; "+noExec)),
	check: says(api.Killed, "trap-waited", []string{"waited for python3 in the foreground"}, nil),
}, {
	name: "SaysThatTheSignalIsInherited", guard: true, pod: unasked(programs.StoppedBy("SIGQUIT", programs.Shell("app", "exec "+programs.Worker))),
	check: says(api.Killed, "wrong-stop-signal", []string{"SIGQUIT at", "python3 handles only SIGTERM"}, []string{"SIGTERM at"}),
}, {
	name: "SaysThatTheProgramHasNoHandler", guard: true, pod: unasked(programs.Script("app", "exec sleep 3600")),
	check: says(api.Killed, "unheard", []string{"a handler for SIGTERM"}, []string{"with exec", "deliver-sigterm"}),
}}

// reachThroughARestart runs beside a scenario that kills crishim after 2 s. dumb-init would signal the worker again.
var reachThroughARestart = kernelScenario{
	name: "ReachOnceThroughARestart", pod: lasting(30, launched("dumb-init", "sh", "-c", "python3 worker.py 8; true")),
	check: func(r *kernelRun) {
		must(r, r.pod.Delete())
		r.drainsOnce("app")
	},
}
