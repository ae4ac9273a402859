//go:build e2e && linux

package vm

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/test/node"
)

// hasCause waits for explain to give the cause to the pod. Only a container can have app-finished.
func hasCause(m machine, t trial) {
	want := api.CauseCode(t.shows())
	m.await("explain to say "+t.shows(), func() error {
		time.Sleep(3 * time.Second) // it takes the guest a second to ask
		out, err := m.try("crishim explain -o json default/" + t.name)
		if err != nil {
			return err
		}
		var ending api.Ending
		m.must(json.Unmarshal([]byte(out), &ending))
		if ending.Cause.Code == want || (want == api.AppFinished && strings.Contains(out, `"`+string(want)+`"`)) {
			m.Log(ending.Cause.Text)
			return nil
		}
		return fmt.Errorf("it says %+v", ending.Cause)
	})
}

// explains waits for words in what explain tells a person.
func (m machine) explains(pod string, words ...string) {
	m.Helper()
	m.await(fmt.Sprintf("explain to say %q", words), func() error {
		time.Sleep(3 * time.Second)
		out, _ := m.try("crishim explain --logs default/" + pod)
		if slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(out, w) }) {
			return fmt.Errorf("it says: %s", out)
		}
		return nil
	})
}

// cued runs a pod of one container that is never restarted, and gives it its cue.
func cued(app corev1.Container) func(machine, string) {
	return func(m machine, pod string) {
		m.start(withoutRestarts(newPod(pod, 30, app)))
		m.cue(pod)
	}
}

// suffers runs a plain pod, and does something to it.
func suffers(harm func(m machine, pod string)) func(machine, string) {
	return func(m machine, pod string) {
		m.start(newPod(pod, 30, onCue("app", ":")))
		harm(m, pod)
	}
}

// disrupted does as the scheduler and the taint manager do.
func disrupted(reason string) func(machine, string) {
	return suffers(func(m machine, pod string) {
		m.patch(pod, `{"status": {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "`+reason+`"}]}}`, "status")
		m.delete(pod)
	})
}

func edited(c corev1.Container, edit func(*corev1.Container)) corev1.Container {
	edit(&c)
	return c
}

func littleMemory(c *corev1.Container) {
	c.Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("32Mi")}
}

// probe is an exec probe that runs a script once the pod has its cue, and passes until then.
func probe(text string) *corev1.Probe {
	exec := hook("[ -e /life/$HOSTNAME.cue ] || exit 0; " + text).Exec
	return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: exec}, PeriodSeconds: 8, TimeoutSeconds: 20, FailureThreshold: 1}
}

var (
	failsLiveness = edited(onCue("app", ":"), func(c *corev1.Container) { c.LivenessProbe = probe("exit 3") })
	// greedyChild is PID 1 with a child that takes all its memory.
	greedyChild = edited(onCue("app", "tail /dev/zero; say survived"), littleMemory)
)

var causeTrials = []trial{
	{name: "deleted", do: func(m machine, pod string) {
		app := script("app", `httpd -p 5432; trap 'echo farewell; sleep 999 | nc 127.0.0.1 5432' TERM; say start; `+idle)
		m.start(asking("keep-logs", newPod(pod, 20, app)))
		m.ends(pod)
		m.explains(pod, "was killed", " nc ", "connected to 127.0.0.1:5432", "farewell")
	}},
	{name: "evicted-by-api", do: suffers(func(m machine, pod string) {
		eviction := fmt.Appendf(nil, `{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": %q}}`, pod)
		m.must(m.control.API.Post().Namespace("default").Resource("pods").Name(pod).SubResource("eviction").
			SetHeader("Content-Type", "application/json").Body(eviction).Do(m.Context()).Error())
	})},
	{name: "evicted-by-taint", do: disrupted("DeletionByTaintManager")},
	{name: "preempted", do: disrupted("PreemptionByScheduler")},
	{name: "evicted-by-node", do: func(m machine, pod string) {
		m.start(withScratch(newPod(pod, 30, onCue("app", fillScratch)), corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1Mi"))}))
		m.cue(pod)
		m.awaitStatus(pod, "to be evicted", hasPhase(corev1.PodFailed))
	}},
	{name: "deadline-exceeded", do: suffers(func(m machine, pod string) { m.patch(pod, `{"spec": {"activeDeadlineSeconds": 1}}`) })},
	{name: "sandbox-lost", do: suffers(func(m machine, pod string) { m.sh("kill -KILL " + m.firstProcess(pod, "")) })},
	{name: "liveness-probe", do: cued(failsLiveness)},
	{name: "startup-probe", do: func(m machine, pod string) {
		m.cue(pod)
		m.create(withoutRestarts(newPod(pod, 30, edited(server("app", ":"), func(c *corev1.Container) { c.StartupProbe = probe("exit 4") }))))
	}},
	{name: "probe-hangs", do: cued(edited(onCue("app", ":"), func(c *corev1.Container) { c.LivenessProbe = probe("tail -f /dev/null & exit 1") }))},
	{name: "post-start-hook", do: func(m machine, pod string) {
		app := server("app", ":")
		app.Lifecycle = &corev1.Lifecycle{PostStart: hook("exit 5")}
		m.create(withoutRestarts(newPod(pod, 30, app)))
	}},
	{name: "out-of-memory", do: cued(edited(onCue("app", "exec tail /dev/zero"), littleMemory))},
	{name: "out-of-memory--group", do: func(m machine, pod string) { // cgroup v2 kills PID 1 with its child
		cued(greedyChild)(m, pod)
		m.awaitStatus(pod, "to fail", hasPhase(corev1.PodFailed))
		m.never(pod, "app survived")
	}},
	{name: "out-of-memory--volume", do: func(m machine, pod string) {
		app := edited(onCue("app", "exec dd if=/dev/zero of=/scratch/file bs=64k"), littleMemory)
		m.start(withScratch(withoutRestarts(newPod(pod, 30, app)), corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}))
		m.cue(pod)
		m.explains(pod, "volume scratch")
	}},
	{name: "crashed", do: cued(onCue("app", "exit 3"))},
	{name: "finished", do: cued(onCue("app", "exit 0"))},
	{name: "app-finished", do: completes},
	{name: "start-failed", do: func(m machine, pod string) {
		m.create(withoutRestarts(newPod(pod, 30, edited(server("app", ":"), func(c *corev1.Container) { c.Command = []string{"/missing"} }))))
	}},
	{name: "spec-changed", do: suffers(func(m machine, pod string) {
		m.patch(pod, `{"spec": {"containers": [{"name": "app", "image": "`+node.NextBusybox+`"}]}}`)
	})},
	{name: "restart-all-containers", do: restartsAll},
	{name: "unknown", do: suffers(func(m machine, pod string) { m.sh("kill -KILL " + m.firstProcess(pod, "app")) })},

	{name: "none", alone: true, do: crashInPostStart},
	{name: "probe", alone: true, do: func(m machine, pod string) {
		m.sh("cp /etc/crishim/crishim.env /; echo CRISHIM_ARGS= >>/etc/crishim/crishim.env; systemctl restart crishim") // with no watch
		defer m.sh("cp /crishim.env /etc/crishim/; systemctl restart crishim")
		cued(failsLiveness)(m, pod)
		m.awaitStatus(pod, "to fail", hasPhase(corev1.PodFailed))
	}},
	{name: "child-out-of-memory", alone: true, do: func(m machine, pod string) {
		m.restartKubelet("echo 'singleProcessOOMKill: true' >>/var/lib/kubelet/config.yaml")
		cued(greedyChild)(m, pod)
		m.awaitEvent(pod, "app survived")
	}},
	{name: "rejected", alone: true, do: func(m machine, pod string) {
		label := func(value string) {
			patch := []byte(`{"metadata": {"labels": {"fits": ` + value + `}}}`)
			m.must(m.control.API.Patch(types.MergePatchType).Resource("nodes").Name("node").Body(patch).Do(m.Context()).Error())
		}
		label(`"yes"`)
		spec := newPod(pod, 30, onCue("app", ":"))
		spec.Spec.NodeSelector = map[string]string{"fits": "yes"}
		m.start(spec)
		label("null")
		m.restartKubelet(":")
	}},
	{name: "node-shutdown", alone: true, do: suffers(func(m machine, _ string) { m.reboot() })},
	{name: "node-restarted", alone: true, do: suffers(func(m machine, _ string) {
		m.send("sync; systemctl reboot --force --force")
		m.awaitBoot()
	})},
}

// restartsAll has an app whose rule restarts its sibling too.
func restartsAll(m machine, pod string) {
	app := onCue("app", "rm /life/$HOSTNAME.cue; exit 42")
	app.RestartPolicy = new(corev1.ContainerRestartPolicyNever)
	app.RestartPolicyRules = []corev1.ContainerRestartRule{{
		Action:    corev1.ContainerRestartRuleActionRestartAllContainers,
		ExitCodes: &corev1.ContainerRestartRuleOnExitCodes{Operator: corev1.ContainerRestartRuleOnExitCodesOpIn, Values: []int32{42}},
	}}
	m.start(withoutRestarts(newPod(pod, 30, app, server("worker", ":"))))
	m.cue(pod)
}
