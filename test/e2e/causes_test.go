//go:build e2e && linux

package e2e

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/test/node"
)

// secretWord is what pods print. Only explain --logs may show it.
const secretWord = "hunter2"

const mebibyte = 1 << 20

func deletes(r *run) { must(r, r.pod.Delete()) }

func patches(patch string, subresource ...string) func(*run) {
	return func(r *run) { must(r, r.pod.Patch(patch, subresource...)) }
}

func touches(file string) func(*run) {
	return func(r *run) { must(r, os.WriteFile(r.pod.File(file), nil, 0o600)) }
}

// onceThereIs is the start of a Script that waits for a file.
func onceThereIs(file string) string {
	return "until [ -e /life/" + file + " ]; do sleep 0.5 & wait; done; "
}

func disrupts(reason string) func(*run) {
	return func(r *run) { // as the scheduler and the taint manager do
		patches(`{"status": {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "`+reason+`"}]}}`, "status")(r)
		deletes(r)
	}
}

func one(c node.Container) node.PodSpec {
	c.Name = "app"
	return node.PodSpec{Containers: containers{c}}
}

func keepingLogs(spec node.PodSpec) node.PodSpec {
	spec.Annotations = annotated("keep-logs", "true")
	return spec
}

func neverRestarts(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyNever }

func littleMemory(c *corev1.Container) {
	c.Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("32Mi")}
}

func execProbe(script string) *corev1.Probe {
	return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: node.ShellHook(script).Exec}, PeriodSeconds: 1, TimeoutSeconds: 20, FailureThreshold: 2}
}

// sandboxPID returns the ID, inside the node, of the sandbox's process.
func (r *run) sandboxPID() string {
	sandbox := r.crictl("pods", "-q", "--label", "io.kubernetes.pod.uid="+string(r.pod.Object.UID))
	return r.crictl("inspectp", "-o", "go-template", "--template", "{{.info.pid}}", sandbox)
}

func (r *run) onNode(args ...string) string {
	r.Helper()
	out, err := r.node.Run(args...)
	must(r, err)
	return strings.TrimSpace(out)
}

var podCauses = []causeScenario{{
	name: "Deleted", pod: keepingLogs(node.PodSpec{Containers: containers{{Name: "app", Drain: 2 * second}, {Name: "istio-proxy"}}}), do: deletes,
	want: told{cause: api.Deleted, outcome: api.Clean, says: []string{"of a grace of 30 s", "istio-proxy", "No logs are kept"}},
}, {
	name: "Killed", do: deletes,
	pod:  keepingLogs(node.PodSpec{Grace: 3, Containers: containers{{Name: "app", Drain: node.Ignores, Script: "echo " + secretWord}}}),
	want: told{cause: api.Deleted, outcome: api.Killed, findings: []string{"killed"}, says: []string{secretWord, "of a grace of 3 s"}, spares: []string{"ignored"}},
}, {
	name: "Unheard", pod: node.PodSpec{Grace: 4, Containers: containers{{Name: "app", Drain: node.Deaf}}}, do: deletes,
	want: told{cause: api.Deleted, outcome: api.Killed, findings: []string{"unheard"}, says: []string{"PID 1, sh, could not hear", "a handler for SIGTERM"}},
}, {
	name: "Drained", since: 26, do: func(r *run) { must(r, r.pod.Evict()) },
	want: told{cause: api.EvictedByAPI, outcome: api.Clean},
}, {
	name: "PreemptedByScheduler", since: 26, do: disrupts("PreemptionByScheduler"),
	want: told{cause: api.Preempted, outcome: api.Troubled, findings: []string{"preempted"}, says: []string{"The scheduler"}},
}, {
	name: "Tainted", since: 26, do: disrupts("DeletionByTaintManager"),
	want: told{cause: api.EvictedByTaint, outcome: api.Troubled, findings: []string{"evicted-by-taint"}},
}, {
	name: "EvictedForStorage", do: touches("fill"),
	pod:  fillsItsVolume(143),
	want: told{cause: api.EvictedByNode, detail: "empty-dir-limit", limit: mebibyte, outcome: api.Troubled, findings: []string{"evicted-by-node"}},
}, {
	name: "EvictedAndSucceeded", since: 31, do: touches("fill"),
	pod:  fillsItsVolume(0),
	want: told{cause: api.EvictedByNode, certainty: anyCertainty, detail: "empty-dir-limit", outcome: api.Troubled, findings: []string{"evicted-by-node"}},
	then: func(r *run) { // a race in the kubelet decides whether its status ever has the reason
		text, err := r.explain("evictedandsucceeded")
		must(r, err)
		shown := r.records(func(record journal.Record) bool {
			return record.Event == journal.Cause && record.LimitBytes == mebibyte
		})
		r.expect(strings.Contains(text, "probably evicted") == (len(shown) == 0), "it says probably unless the status named the limit: %+v", shown)
	},
}, {
	name: "PastDeadline", do: patches(`{"spec": {"activeDeadlineSeconds": 1}}`),
	want: told{cause: api.DeadlineExceeded, outcome: api.Troubled, findings: []string{"deadline-exceeded"}, says: []string{"activeDeadlineSeconds of 1"}},
}, {
	name: "LostSandbox", do: func(r *run) { r.onNode("sh", "-c", "kill -KILL "+r.sandboxPID()) },
	want: told{cause: api.SandboxLost, outcome: api.Troubled, findings: []string{"sandbox-lost"}},
	then: func(r *run) { // its next sandbox has an ending of its own
		r.awaitStatus("a new sandbox", func(s corev1.PodStatus) bool {
			return s.ContainerStatuses[0].RestartCount > 0 && s.ContainerStatuses[0].State.Running != nil
		})
		deletes(r)
		r.explains("lostsandbox", told{cause: api.Deleted, outcome: api.Clean, says: []string{"lost its sandbox"}})
	},
}, {
	name: "ForcedBeforeItsStart", pod: one(node.Container{Unstarted: true, Edit: missingImage}),
	do: func(r *run) {
		r.awaitStatus("its pull to fail", func(s corev1.PodStatus) bool { return s.PodIP != "" })
		must(r, r.pod.DeleteWith(0))
	},
	want: told{cause: api.Deleted, outcome: api.Clean, says: []string{"force-deleted", "no container running"}},
}, {
	name: "DebugContainer", pod: node.PodSpec{Grace: 4, Containers: containers{{Name: "app"}, {Name: "istio-proxy"}}},
	do:   func(r *run) { must(r, r.pod.Debug()); deletes(r) },
	want: told{cause: api.Deleted, outcome: api.Clean, says: []string{"The debug container debugger"}, spares: []string{"before debugger", "terminationGrace"}},
}, {
	name: "MissingHook", do: deletes,
	pod:  keepingLogs(one(node.Container{PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"/" + secretWord}}}})),
	want: told{cause: api.Deleted, outcome: api.Troubled, findings: []string{"hook-failed"}, says: []string{"could not be run", secretWord}},
}, {
	name: "FailedHook", pod: one(node.Container{PreStop: node.ShellHook("echo " + secretWord + "; exit 7")}), do: deletes,
	want: told{cause: api.Deleted, outcome: api.Troubled, findings: []string{"hook-failed"}, says: []string{"exit code 7"}, spares: []string{secretWord}},
}, {
	name: "Finished", pod: node.PodSpec{Containers: containers{{Name: "app", Script: untilTold}}, Edit: neverRestarts},
	do:   func(r *run) { r.tellToExit("app", "0") },
	want: told{cause: api.Finished, outcome: api.Clean},
}, {
	name: "FinishedWithNative", since: 29, do: func(r *run) { r.tellToExit("app", "0") },
	pod:  node.PodSpec{Containers: containers{{Name: "proxy", Native: true, Code: 143}, {Name: "app", Script: untilTold}}, Edit: neverRestarts},
	want: told{cause: api.Finished, outcome: api.Clean},
}, {
	name: "FailedByCompletion", pod: job(corev1.RestartPolicyNever, node.Container{Name: "istio-proxy", Code: 143}),
	do:   func(r *run) { r.tellToExit("app", "0") },
	want: told{cause: api.Finished, outcome: api.Troubled, findings: []string{"completion-failed"}},
	then: func(r *run) {
		r.awaitStatus("the pod to have failed", func(s corev1.PodStatus) bool { return s.Phase == corev1.PodFailed })
	},
}}

var containerCauses = []causeScenario{{
	name: "Liveness", do: touches("sick"),
	pod: keepingLogs(one(node.Container{Edit: func(c *corev1.Container) {
		c.LivenessProbe, c.ReadinessProbe = execProbe("[ ! -e /life/sick ] || { echo "+secretWord+"; exit 3; }"), execProbe("exit 9")
		c.ReadinessProbe.PeriodSeconds = 5
	}})),
	want: told{cause: api.LivenessFailed, detail: "exec", exitCode: 3, outcome: api.RunningOn, restarts: 2, findings: []string{"liveness-probe"}, says: []string{secretWord, "Restarts"}},
}, {
	name: "HTTPLiveness",
	pod: one(node.Container{Edit: func(c *corev1.Container) {
		c.LivenessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(80)}}, PeriodSeconds: 2}
	}, Unstarted: true}),
	want: told{cause: api.LivenessFailed, certainty: api.Probably, detail: "httpGet", outcome: api.RunningOn, restarts: 1, findings: []string{"liveness-probe"}},
}, {
	name: "Startup",
	pod:  one(node.Container{Unstarted: true, Edit: func(c *corev1.Container) { c.StartupProbe, c.LivenessProbe = execProbe("exit 4"), execProbe("true") }}),
	want: told{cause: api.StartupFailed, exitCode: 4, outcome: api.RunningOn, restarts: 1, findings: []string{"startup-probe"}},
}, {
	name: "PostStart", pod: one(node.Container{PostStart: node.ShellHook("sleep 1; exit 5")}),
	want: told{cause: api.PostStartFailed, exitCode: 5, outcome: api.RunningOn, restarts: 1, findings: []string{"post-start-hook"}},
}, {
	name: "OutOfMemory", do: touches("grow"),
	pod:  one(node.Container{Script: onceThereIs("grow") + "rm /life/grow; exec tail /dev/zero", Edit: littleMemory}),
	want: told{cause: api.OutOfMemory, limit: 32 * mebibyte, outcome: api.RunningOn, restarts: 1, findings: []string{"out-of-memory"}, says: []string{"32Mi"}},
}, {
	name: "ChildOutOfMemory", since: 32, do: touches("grow"),
	pod:  one(node.Container{Script: onceThereIs("grow") + "tail /dev/zero", Edit: littleMemory}),
	want: told{cause: api.ChildOutOfMem, limit: 32 * mebibyte, outcome: api.RunningOn, findings: []string{"child-out-of-memory"}},
	then: func(r *run) {
		deletes(r)
		r.explains("childoutofmemory", told{cause: api.Deleted, outcome: api.Troubled, findings: []string{"child-out-of-memory"}, spares: []string{"ran out of memory"}})
	},
}, {
	name: "Crash", pod: keepingLogs(one(node.Container{Script: "echo " + secretWord + "; sleep 1; exit 3"})),
	want: told{cause: api.Crashed, outcome: api.RunningOn, restarts: 2, findings: []string{"crashed"}, says: []string{"exit code 3", secretWord}},
	then: func(r *run) { // its last crash is not its end
		deletes(r)
		must(r, r.pod.AwaitGone(time.Minute))
		r.explains("crash", told{cause: api.Deleted, outcome: api.Troubled, restarts: 2, findings: []string{"crashed"}, says: []string{secretWord}})
	},
}, {
	name: "NoSuchProgram", pod: one(node.Container{Unstarted: true, Edit: func(c *corev1.Container) { c.Command = []string{"/" + secretWord} }}),
	want: told{cause: api.StartFailed, outcome: api.RunningOn, restarts: 1, findings: []string{"start-failed"}},
}, {
	name: "ChangedImage", do: patches(`{"spec": {"containers": [{"name": "app", "image": "` + node.NextBusybox + `"}]}}`),
	want: told{cause: api.SpecChanged, outcome: api.RunningOn, restarts: 1},
}, {
	name: "StoppedByHand", do: func(r *run) { r.crictl("stop", "-t", "10", r.containerIDs()[0]) },
	want: told{cause: api.Unknown, certainty: api.NotKnown, outcome: api.RunningOn, restarts: 1, findings: []string{"unknown"}, says: []string{"would tell"}},
}, {
	name: "Static", pod: one(node.Container{Unstarted: true, Edit: missingImage}), do: endsStaticPodTwice,
	want: told{cause: api.Deleted, outcome: api.Clean},
}}

const staticPod = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "manifest"}, "spec": {"dnsPolicy": "Default", "containers": [{
  "name": "app", "image": %q, "imagePullPolicy": "Never", "command": ["sh", "-c", "trap 'exit 0' TERM; sleep 3600 & wait"]}]}}`

// endsStaticPodTwice expects two endings, although both have one UID.
func endsStaticPodTwice(r *run) {
	manifest := r.node.File("static/pod.json")
	awaitContainers := func(want int) {
		must(r, node.Await(90*second, "the static pod", func() error {
			time.Sleep(second)
			if ids := strings.Fields(r.crictl("ps", "-q", "--label", "io.kubernetes.pod.name=manifest-node")); len(ids) != want {
				return fmt.Errorf("it has %d containers, not %d", len(ids), want)
			}
			return nil
		}))
	}
	for range 2 {
		must(r, os.WriteFile(manifest, fmt.Appendf(nil, staticPod, node.Busybox), 0o600))
		awaitContainers(1)
		time.Sleep(second) // for its trap
		must(r, os.Remove(manifest))
		awaitContainers(0)
	}
	r.explains("manifest-node", told{cause: api.SpecChanged, certainty: api.Probably, outcome: api.Unproven, says: []string{"Other endings"}, spares: []string{"Restarts"}})
	deletes(r)
}

var stuckCauses = []causeScenario{{
	name: "KeptAlive", do: func(r *run) { r.tellToExit("app", "0") },
	pod: node.PodSpec{Containers: containers{{Name: "app", Script: untilTold}, {Name: "istio-proxy"}}, Edit: func(pod *corev1.Pod) {
		neverRestarts(pod)
		pod.Labels = map[string]string{"job-name": "nightly-29000000"}
	}},
	want: told{cause: api.Finished, outcome: api.IsStuck, stuck: api.OnSidecar, findings: []string{"stuck-on-sidecar"}, says: []string{"stop-on-completion"}},
}, {
	// It observes, or crishim would end the hook when the grace is cut.
	name: "HungHook", do: deletes,
	pod:  node.PodSpec{Grace: 120, Annotations: annotated("mode", "observe"), Containers: containers{{Name: "app", PreStop: node.ShellHook(onceThereIs("done"))}}},
	want: told{cause: api.Deleted, outcome: api.UnderWay},
	then: func(r *run) {
		time.Sleep(35*second - time.Since(r.pod.Zero()))
		r.explains("hunghook", told{cause: api.Deleted, outcome: api.UnderWay})
		must(r, r.pod.DeleteWith(2))
		r.explains("hunghook", told{cause: api.Deleted, outcome: api.IsStuck, stuck: api.OnHook, findings: []string{"stuck-on-hook"}})
		touches("done")(r)
		must(r, r.pod.AwaitGone(time.Minute)) // or it would keep the node's shutdown waiting
	},
}, {
	name: "NetworkFails",
	do:   func(r *run) { must(r, os.WriteFile(r.node.File("network/networkfails"), nil, 0o600)); deletes(r) },
	want: told{cause: api.Deleted, outcome: api.IsStuck, stuck: api.OnTeardown, findings: []string{"stuck-on-teardown"}, says: []string{"network"}},
	then: func(r *run) {
		must(r, os.Remove(r.node.File("network/networkfails")))
		r.explains("networkfails", told{cause: api.Deleted, outcome: api.Troubled, findings: []string{"teardown-failed"}})
	},
}, {
	name: "Finalizer", pod: node.PodSpec{Edit: func(pod *corev1.Pod) { pod.Finalizers = []string{"example.com/backup"} }}, do: deletes,
	want: told{cause: api.Deleted, outcome: api.IsStuck, stuck: api.OnFinalizers, findings: []string{"stuck-on-finalizers"}, says: []string{"example.com/backup"}},
	then: func(r *run) {
		patches(`{"metadata": {"finalizers": null}}`)(r)
		r.explains("finalizer", told{cause: api.Deleted, outcome: api.Clean})
	},
}}

// nodeCauses are rounds of scenarios that disturb the whole node.
func nodeCauses(bus *logind) [][]causeScenario {
	return [][]causeScenario{{{
		// With its shim stopped, the runtime can kill nothing in the pod, and has no statistics for evictions.
		name: "CannotBeKilled", pod: node.PodSpec{Grace: 2},
		do: func(r *run) {
			shim := r.onNode("awk", "/^PPid/ {print $2}", "/proc/"+r.sandboxPID()+"/status")
			r.onNode("sh", "-c", "kill -STOP "+shim)
			r.Cleanup(func() { r.onNode("sh", "-c", "kill -CONT "+shim) })
			deletes(r)
		},
		want: told{cause: api.Deleted, outcome: api.IsStuck, stuck: api.OnProcess, findings: []string{"stuck-on-process"}},
	}, {
		name: "PreemptedByKubelet", pod: one(node.Container{Edit: func(c *corev1.Container) { c.Resources.Requests = mostOfTheMemory() }}),
		do: func(r *run) {
			critical := one(node.Container{Edit: func(c *corev1.Container) { c.Resources.Requests = mostOfTheMemory() }})
			critical.Name, critical.Edit = "critical", func(pod *corev1.Pod) { pod.Spec.PriorityClassName = "system-node-critical" }
			pod := create(r, r.node, critical)
			r.Cleanup(func() { must(r, pod.DeleteWith(0)) })
		},
		want: told{cause: api.Preempted, outcome: api.Troubled, findings: []string{"preempted"}, says: []string{"The kubelet preempted"}},
	}}, {{
		name: "NodeShutdown", do: func(r *run) { must(r, bus.announce(true)) },
		want: told{cause: api.NodeShutdown, outcome: api.Troubled, findings: []string{"node-shutdown"}},
		then: func(r *run) {
			must(r, bus.announce(false))
			must(r, node.Await(time.Minute, "the kubelet to admit pods again", func() error {
				if !strings.Contains(r.node.Read("kubelet.log"), `new shutdown event" event="cancelled"`) {
					return errors.New("it is still shutting down")
				}
				return nil
			}))
		},
	}}, {{
		// Without a request, the restarted kubelet may reject the pod before it can evict it.
		name: "NodeLowOnMemory", pod: one(node.Container{Edit: littleMemory}),
		do: func(r *run) {
			restartKubelet(r.T, r.node, func(config string) string {
				// A hard threshold would come out of what is allocatable, and have the pod rejected.
				return config + "evictionSoft: {memory.available: 99.9%}\nevictionSoftGracePeriod: {memory.available: 1s}\nevictionMaxPodGracePeriod: 5\n"
			})
		},
		want: told{cause: api.EvictedByNode, detail: "memory", outcome: api.Troubled, findings: []string{"evicted-by-node"}},
	}}}
}

// mostOfTheMemory is a request of which the node has room for one.
func mostOfTheMemory() corev1.ResourceList {
	var info syscall.Sysinfo_t
	_ = syscall.Sysinfo(&info) // which fails only for a bad pointer
	return corev1.ResourceList{corev1.ResourceMemory: *resource.NewQuantity(int64(info.Totalram)*int64(info.Unit)/5*3, resource.BinarySI)}
}

// fillsItsVolume is a pod that passes an emptyDir's limit, and exits with code on SIGTERM.
func fillsItsVolume(code int) node.PodSpec {
	return node.PodSpec{
		Containers: containers{{Name: "app", Code: code, Script: onceThereIs("fill") + "dd if=/dev/zero of=/scratch/file bs=1M count=2"}},
		Edit: func(pod *corev1.Pod) {
			scratch := &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1Mi"))}
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: scratch}})
			app := &pod.Spec.Containers[0]
			app.VolumeMounts = append(app.VolumeMounts, corev1.VolumeMount{Name: "scratch", MountPath: "/scratch"})
		},
	}
}
