//go:build e2e && linux

package e2e

import (
	"errors"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/test/node"
)

// currentScenarios have what newer kubelets let a pod ask for. Each must go as it does without crishim.
var currentScenarios = []scenario{
	{name: "OwnStopSignal", since: 33, check: ownStopSignal, pod: node.PodSpec{
		Grace: 3, Edit: func(pod *corev1.Pod) { pod.Spec.OS = &corev1.PodOS{Name: corev1.Linux} },
		Containers: containers{{Name: "app", Edit: func(c *corev1.Container) { c.Lifecycle = &corev1.Lifecycle{StopSignal: new(corev1.SIGUSR1)} }}},
	}},
	{name: "RestartRule", since: 35, needsWatch: true, check: sidecarOutlastsARestart, pod: node.PodSpec{
		Grace: 30, Annotations: map[string]string{"crishim.io/stop-on-completion": "true"}, Edit: neverRestarts,
		Containers: containers{{Name: "app", Script: exitsOnCue, Edit: onExit(42, corev1.ContainerRestartRuleActionRestart)}, {Name: "istio-proxy"}},
	}},
	{name: "RestartAll", since: 36, check: restartsAllPromptly, pod: node.PodSpec{
		Grace: 30, Edit: neverRestarts,
		Containers: containers{
			{Name: "istio-proxy"},
			{Name: "worker", PreStop: node.SleepHook(20)},
			{Name: "app", Script: exitsOnCue, Edit: onExit(42, corev1.ContainerRestartRuleActionRestartAllContainers)},
		},
	}},
	{name: "SidecarRestartsAll", since: 36, needsWatch: true, check: appRunsOnce, pod: node.PodSpec{
		Grace: 30, Annotations: map[string]string{"crishim.io/stop-on-completion": "true"}, Edit: neverRestarts,
		Containers: containers{{Name: "app", Script: exitsOnCue}, {Name: "istio-proxy", Code: 1, Edit: onExit(1, corev1.ContainerRestartRuleActionRestartAllContainers)}},
	}},
}

// exitsOnCue exits with 42 once cue has been called, and runs on after a restart.
const exitsOnCue = `until rm $LIFE.cue 2>/dev/null; do sleep 0.2; done; exit 42`

func (r *run) cue() {
	r.pod.Mark()
	must(r, os.WriteFile(r.pod.File("app.cue"), nil, 0o600))
}

func onExit(code int32, action corev1.ContainerRestartRuleAction) func(*corev1.Container) {
	return func(c *corev1.Container) {
		c.RestartPolicy = new(corev1.ContainerRestartPolicyNever)
		c.RestartPolicyRules = []corev1.ContainerRestartRule{{
			Action: action, ExitCodes: &corev1.ContainerRestartRuleOnExitCodes{Operator: corev1.ContainerRestartRuleOnExitCodesOpIn, Values: []int32{code}},
		}}
	}
}

// restarted waits for a container's first start since the cue, and returns its time since then.
func (r *run) restarted(container string) (after time.Duration) {
	r.Helper()
	must(r, node.Await(time.Minute, container+" to start again", func() error {
		for _, at := range r.pod.Starts(container) {
			if after = at.Sub(r.pod.Zero()); after > 0 {
				return nil
			}
		}
		return errors.New("it has not")
	}))
	return after
}

// ownStopSignal has a PID 1 that handles SIGTERM, and not the signal that its pod names.
func ownStopSignal(r *run) {
	must(r, r.pod.Delete())
	must(r, r.pod.AwaitGone(30*second))
	honoured := !strings.HasPrefix(r.node.Containerd, "1.")
	r.expect((r.count("app", node.Term) == 0) == honoured, "the runtime sends the pod's signal: %v", honoured)
	if !r.stock {
		unheard := r.records(func(record journal.Record) bool { return record.Event == journal.Unheard })
		r.expect((len(unheard) == 1) == honoured, "crishim judges PID 1 by the signal that it gets: %+v", unheard)
	}
}

func sidecarOutlastsARestart(r *run) {
	r.cue()
	r.restarted("app")
	r.expect(r.count("istio-proxy", node.Term) == 0, "an app that a rule restarts has not completed")
}

// restartsAllPromptly has a sleep hook, which the kubelet skips here, and which nothing may wait for.
func restartsAllPromptly(r *run) {
	r.cue()
	r.between("the restart", r.restarted("worker"), 0, 15*second)
}

func appRunsOnce(r *run) {
	r.cue()
	r.at("app", node.Died)
	time.Sleep(5 * second)
	r.expect(r.count("istio-proxy", node.Term) == 0, "a sidecar whose exit would restart the app is not stopped")
}
