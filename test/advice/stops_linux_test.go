package advice

import (
	"net"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/programs"
	"github.com/crishim/crishim/test/rollout"
)

var stopTrials = map[string]trial{
	"raise-grace":        {pod: pod(10, of(needs("app", 8300*time.Millisecond)))},
	"raise-shared-grace": {pod: pod(8, of(node.Container{Name: "app", Drain: 5 * second, PreStop: node.ExecHook(5 * second)}))},
	"exit-on-sigterm":    {pod: pod(3, of(needs("app", 6*second))), ways: []way{{name: "exit", change: with(needs("app", 0))}}},
	"raise-grace-max": {
		pod:  pod(30, of(needs("app", 6*second)), in("capped")),
		ways: []way{{name: "exit sooner", change: with(needs("app", 0))}, {name: "a higher grace.max", change: in("default")}},
	},
	"drain": {pod: pod(30, of(programs.Node("app", 0))), provoke: deletesBehindALateBalancer},
	"check-drain": {
		pod: pod(30, of(programs.Node("app", 0)), asking("drain=true drain-floor=1s drain-max=1s")), provoke: deletesBehindALateBalancer,
		ways: []way{{name: "a longer drain.max", change: asking("drain-max=15s")}},
	},
	"shorten-drain": {
		pod:  pod(14, of(needs("app", 9*second)), in("hard"), asking("drain=true drain-floor=7s")),
		ways: []way{{name: "a shorter drain.max", change: asking("drain-floor=1s drain-max=1s")}},
	},
	"stop-on-completion": {
		pod: pod(30, of(runs(untilTold), needs("istio-proxy", 0)), asAJob), provoke: finishes,
		ways: []way{{name: "native", change: with(node.Container{Name: "istio-proxy", Native: true})}},
	},
	"check-stop-on-completion": {
		pod: pod(30, of(runs(untilTold), needs("istio-proxy", 0)), asAJob, asking("stop-on-completion=true"), in("observed")), provoke: finishes,
		ways: []way{{name: "enforce", change: in("default")}},
	},
	"stop-order-and-completion": {pod: pod(30, of(runs(untilTold), needs("helper", 0)), asAJob), provoke: finishes},
	"exit-with-zero": {
		pod: pod(30, of(runs(untilTold), node.Container{Name: "istio-proxy", Code: 143}), asAJob, asking("stop-on-completion=true")), provoke: finishes,
		ways: []way{
			{name: "exit with 0", change: with(needs("istio-proxy", 0))},
			{name: "native", change: with(node.Container{Name: "istio-proxy", Native: true, Code: 143})},
		},
	},
}

func deletesBehindALateBalancer(r *run) {
	ip, err := programs.AwaitReady(r.pod)
	r.must(err)
	target := func() string { return net.JoinHostPort(ip, strconv.Itoa(programs.AppPort)) }
	flow := rollout.Load{Dial: r.neighbour.Dial, Target: target, PerSecond: 20}.Start()
	time.Sleep(second)
	deletes(r)
	time.Sleep(4 * second)
	if tally := flow.Stop(); (tally.Failed == 0) != r.followed {
		r.Errorf("%d of %d requests failed", tally.Failed, tally.Sent)
	}
}

const noExec = programs.Worker + "; true"

var byExec = way{name: "exec", change: with(programs.Shell("app", "exec "+programs.Worker))}

func hookedUnderTini(hook, script string) node.Container {
	c := programs.Command("app", "tini", "--", "sh", "-c", script)
	c.PreStop = node.ShellHook(hook)
	return c
}

// noHandler is a program that SIGTERM would end, if it were not PID 1.
var noHandler = []string{"python3", "-c", "import os, time; os.write(3, b'start\\n'); time.sleep(3600)"}

var signalTrials = map[string]trial{
	"deliver-sigterm": {pod: pod(6, of(programs.Command("app", "tini", "--", "sh", "-c", noExec))), ways: []way{
		{name: "exec", change: with(programs.Command("app", "tini", "--", "sh", "-c", "exec "+programs.Worker))},
		{name: "with no init", change: all(with(programs.Shell("app", noExec)), asking("deliver-sigterm=true"))},
	}},
	"exec-worker": {
		pod:  pod(6, of(programs.Supervisord("app", noExec))),
		ways: []way{{name: "exec", change: with(programs.Supervisord("app", "exec "+programs.Worker))}},
	},
	"wait-in-hook": {pod: pod(20, of(hookedUnderTini("kill $(cat /tmp/pid)", noExec))), ways: []way{
		{name: "the hook waits", change: with(hookedUnderTini("kill $(cat /tmp/pid); while [ -e /proc/$(cat /tmp/pid) ]; do sleep 0.1; done", noExec))},
		{name: "exec", change: with(hookedUnderTini("mkdir /tmp/leaving", "exec "+programs.Worker))},
	}},
	"wait-in-background": {pod: pod(6, of(programs.Shell("app", "trap 'echo bye' TERM; "+noExec))), ways: []way{
		byExec,
		{name: "& and wait", change: with(programs.Shell("app", "trap 'kill $!; wait' TERM; "+programs.Worker+" & wait"))},
	}},
	"handle-sigterm": {pod: pod(6, of(programs.Command("app", noHandler...))), ways: []way{
		{name: "a handler", change: byExec.change},
		{name: "tini", change: with(programs.Command("app", append([]string{"tini", "--"}, noHandler...)...)), unreported: true},
	}},
	"set-stop-signal": {pod: pod(6, of(programs.StoppedBy("SIGQUIT", programs.Shell("app", "exec "+programs.Worker)))), ways: []way{
		{name: "STOPSIGNAL SIGTERM", change: byExec.change},
		{name: "a handler", change: with(programs.StoppedBy("SIGQUIT", programs.Shell("app", "exec "+programs.Worker+" SIGQUIT")))},
	}},
}

func withHook(hook *corev1.LifecycleHandler) node.Container {
	return node.Container{Name: "app", PreStop: hook}
}

func withStartHook(script string) node.Container {
	return node.Container{Name: "app", PostStart: node.ShellHook(script)}
}

// calledOn has an HTTP hook on port 15000, and listens on an address.
func calledOn(address string) node.Container {
	return node.Container{
		Name: "app", Drain: second, Script: "echo ok >/tmp/index.html; httpd -h /tmp -p " + address,
		PreStop: &corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(15000)}},
	}
}

var hookTrials = map[string]trial{
	"bound-prestop": {
		pod:  pod(6, of(withHook(node.ShellHook("sleep 3600")))),
		ways: []way{{name: "a timeout", change: with(withHook(node.ShellHook("timeout 1 sleep 3600; true")))}},
	},
	"fix-prestop": {
		pod:  pod(30, of(withHook(node.ShellHook("rm /tmp/ready")))),
		ways: []way{{name: "fixed", change: with(withHook(node.ShellHook("rm -f /tmp/ready")))}},
	},
	"add-hook-program": {
		pod: pod(30, of(withHook(&corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"/opt/sleep", "1"}}}))),
		ways: []way{
			{name: "the program", change: editingApp(func(c *corev1.Container) { c.Lifecycle.PreStop = node.ShellHook("sleep 1") })},
			{name: "the sleep action", change: with(withHook(node.SleepHook(1)))},
		},
	},
	"open-hook-port": {
		pod: pod(30, of(calledOn("127.0.0.1:15000"))),
		ways: []way{
			{name: "an open port", change: with(calledOn("15000"))},
			{name: "an exec hook", change: editingApp(func(c *corev1.Container) { c.Lifecycle.PreStop = node.ShellHook("wget -q -O - 127.0.0.1:15000") })},
		},
	},
	"remove-prestop": {
		pod:  pod(30, of(needs("app", 4*second), quitByItsHook("fluent-bit", false))),
		ways: []way{{name: "no hook", change: with(needs("fluent-bit", 0))}},
	},
	"bound-poststart": {
		pod:  pod(20, of(withStartHook("sleep 3600")), in("observed")),
		ways: []way{{name: "a timeout", change: with(withStartHook("timeout 1 sleep 3600; true"))}},
	},
	"fix-poststart": {
		pod: pod(30, of(withStartHook("sleep 1; rm /tmp/lock"))), provoke: waits,
		ways: []way{{name: "fixed", change: with(withStartHook("sleep 1; rm -f /tmp/lock"))}},
	},
}

var orderTrials = map[string]trial{
	"stop-order": {pod: pod(30, of(needs("app", 4*second), needs("db", 0)))},
	"enforce": {
		pod:  pod(30, of(needs("app", 4*second), needs("istio-proxy", 0)), in("observed"), asking("mode=observe")),
		ways: []way{{name: "enforce", change: all(in("default"), asking("mode="))}},
	},
	// Without the patch, enforcing would kill ship, as in the trial of raise-reserve.
	"safe-with": {
		pod:       pod(20, of(needs("app", 16*second), needs("ship", 6*second)), in("hard-observed"), asking("stop-order=ship reserve=ship=3s")),
		withPatch: in("hard"), leaves: []string{"sidecar-first"},
	},
	"native-stopped-early": {
		pod:  pod(30, of(needs("app", 4*second), quitByItsHook("ship", true))),
		ways: []way{{name: "no hook", change: with(node.Container{Name: "ship", Native: true})}},
	},
	"lower-reserve":           {pod: pod(20, of(needs("app", 4*second), needs("kuma-sidecar", 0)))},
	"raise-grace-for-reserve": {pod: pod(10, of(needs("app", 9*second), needs("kuma-sidecar", 7*second)))},
	"raise-reserve": {
		pod:    pod(20, of(needs("app", 16*second), needs("ship", 6*second)), in("hard"), asking("stop-order=ship reserve=ship=3s")),
		leaves: []string{"sidecar-first"}, // the grace has no room for both
		ways:   []way{{name: "more grace", change: func(spec *node.PodSpec) { spec.Grace = 40 }}},
	},
	"raise-grace-or-reserve": {
		pod:  pod(10, of(needs("app", 5*second), needs("ship", 7*second)), in("hard"), asking("stop-order=ship")),
		ways: []way{{name: "a reserve", change: asking("reserve=ship=13s")}},
	},
	"check-stop-order": {
		pod: pod(30, of(withHook(node.SleepHook(4)), needs("istio-proxy", 0))), alone: withoutTheWatch,
		ways: []way{{name: "the watch", alone: waits}},
	},
}
