package advice

import (
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/crishim/crishim/test/node"
)

func probe(script string, timeout, failures int32) *corev1.Probe {
	return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: node.ShellHook(script).Exec}, PeriodSeconds: 1, TimeoutSeconds: timeout, FailureThreshold: failures}
}

func liveness(p *corev1.Probe) change {
	return editingApp(func(c *corev1.Container) { c.LivenessProbe = p })
}

func startup(p *corev1.Probe) change {
	return editingApp(func(c *corev1.Container) { c.StartupProbe = p })
}

// unstarted is an app that may never report its start, or may do so and die before the kubelet sees it run.
func unstarted(script string) node.Container {
	return node.Container{Name: "app", Unstarted: true, Script: script}
}

var (
	needsAMode  = runs(`[ "$MODE" ] || { echo MODE is not set; sleep 1; exit 3; }`)
	setsTheMode = way{name: "what the log asks for", change: editingApp(func(c *corev1.Container) { c.Env = append(c.Env, corev1.EnvVar{Name: "MODE", Value: "on"}) })}
)

var deathTrials = map[string]trial{
	"relax-liveness-probe": {pod: pod(30, of(unstarted("")), liveness(probe("sleep 2", 1, 2))), provoke: waits, ways: []way{
		{name: "fixed", change: liveness(probe("true", 5, 2))}, {name: "a longer timeout", change: liveness(probe("sleep 2", 10, 2))},
	}},
	"relax-startup-probe": {
		pod: pod(30, of(unstarted("(sleep 6; touch /tmp/up) &")), startup(probe("[ -e /tmp/up ]", 10, 2))), provoke: waits,
		ways: []way{{name: "a higher threshold", change: startup(probe("[ -e /tmp/up ]", 10, 30))}},
	},
	"fix-probe": {
		pod: pod(30, of(unstarted("")), liveness(probe("[ -e /tmp/healthy ]", 10, 3))), provoke: waits, alone: withoutTheWatch,
		ways: []way{{name: "fixed", change: with(unstarted("touch /tmp/healthy"))}},
	},
	"detach-probe-child": {
		pod: pod(30, of(unstarted("")), liveness(probe("tail -f /dev/null & true", 3, 3))), provoke: waits,
		ways: []way{
			{name: "its output elsewhere", change: liveness(probe("tail -f /dev/null >/dev/null 2>&1 & true", 3, 3))},
			{name: "the probe ends it", change: liveness(probe("tail -f /dev/null & kill $!", 3, 3))},
		},
	},
	"raise-probe-grace": {
		pod: pod(30, of(needs("app", 5*second)), liveness(probe("! rm /life/go", 10, 1)),
			editingApp(func(c *corev1.Container) { c.LivenessProbe.TerminationGracePeriodSeconds = new(int64(2)) })),
		restarts: 1, leaves: []string{"liveness-probe"},
		provoke: func(r *run) {
			r.write("go", "")
			r.must(node.Await(patience, "the restart", func() error {
				if len(r.pod.Starts("app")) < 2 {
					return errors.New("it has not started again")
				}
				return nil
			}))
		},
	},
	"limit-memory-volume": {
		pod: pod(30, of(unstarted("dd if=/dev/zero of=/scratch/cache bs=64k count=1000; [ $? != 137 ] || exit 137")), withScratch("0"), scratchOn(corev1.StorageMediumMemory),
			limited(corev1.ResourceMemory, "32Mi")),
		provoke: waits, ways: []way{{name: "on disk", change: scratchOn(corev1.StorageMediumDefault)}},
	},
	"raise-memory": {
		pod: pod(30, of(runs("sleep 1; dd if=/dev/zero of=/dev/null bs=40M count=1")), limited(corev1.ResourceMemory, "32Mi")), provoke: waits,
	},
	"keep-logs": {pod: pod(30, of(needsAMode)), provoke: waits, patchLeadsTo: "read-kept-logs"},
	"read-kept-logs": {
		pod: pod(30, of(needsAMode), asking("keep-logs=true")), provoke: waits, ways: []way{setsTheMode},
		looks: func(r *run) {
			deletes(r)
			r.must(r.pod.AwaitGone(patience))
			text, _ := r.explain("--logs")
			r.finds("explain --logs", text, "MODE is not set")
		},
	},
	"check-command": {
		pod:     pod(30, of(node.Container{Name: "app", Unstarted: true, Edit: func(c *corev1.Container) { c.Command[0] = "/opt/sh" }})),
		provoke: waits, ways: []way{{name: "the right command", change: with(needs("app", 0))}},
	},
	"stay-in-foreground": {
		pod: pod(30, of(runs(untilTold))), provoke: finishes,
		ways: []way{{name: "in the foreground", change: with(needs("app", 0))}, {name: "a Job", change: asAJob}},
	},
}

// withScratch gives the app an emptyDir at /scratch. "0" sets no limit.
func withScratch(limit string) change {
	return editing(func(pod *corev1.Pod) {
		scratch := &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse(limit))}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: scratch}})
		app := &pod.Spec.Containers[0]
		app.VolumeMounts = append(app.VolumeMounts, corev1.VolumeMount{Name: "scratch", MountPath: "/scratch"})
	})
}

func scratchOn(medium corev1.StorageMedium) change {
	return editing(func(pod *corev1.Pod) { pod.Spec.Volumes[len(pod.Spec.Volumes)-1].EmptyDir.Medium = medium })
}

var (
	fillsScratch = runs("dd if=/dev/zero of=/scratch/file bs=1M count=2")
	writesLess   = way{name: "write less", change: with(needs("app", 0))}
)

// outlastsEviction gives the kubelet, which measures every 10 s, the time to evict a pod that has followed advice.
func outlastsEviction(r *run) {
	if r.followed {
		time.Sleep(25 * second)
	}
}

func activeFor(seconds int64) change {
	return editing(func(pod *corev1.Pod) { pod.Spec.ActiveDeadlineSeconds = &seconds })
}

var podTrials = map[string]trial{
	"raise-active-deadline": {
		pod: pod(30, of(runs("sleep 20 & wait; echo drained >&3; exit")), asAJob, activeFor(8)),
		provoke: func(r *run) {
			r.pod.Mark()
			_, err := r.pod.Await("app", node.Died, patience)
			r.must(err)
		},
		ways: []way{{name: "a later deadline", change: activeFor(60)}},
	},
	"raise-size-limit": {
		pod: pod(30, of(fillsScratch), withScratch("1Mi")), provoke: outlastsEviction,
		ways: []way{writesLess, {name: "a higher limit", change: editing(func(pod *corev1.Pod) {
			pod.Spec.Volumes[len(pod.Spec.Volumes)-1].EmptyDir.SizeLimit = new(resource.MustParse("8Mi"))
		})}},
	},
	"raise-storage-limit": {
		pod: pod(30, of(runs("yes 0123456789012345678901234567890123456789 | head -n 40000"), needs("roomy", 0)), limited(corev1.ResourceEphemeralStorage, "1Mi"),
			editing(func(pod *corev1.Pod) {
				pod.Spec.Containers[1].Resources.Limits = amount(corev1.ResourceEphemeralStorage, "64Mi")
			})),
		provoke: outlastsEviction, ways: []way{writesLess, {name: "a higher limit", change: limited(corev1.ResourceEphemeralStorage, "16Mi")}},
	},
	"raise-pod-storage-limits": {
		pod: pod(30, of(fillsScratch), withScratch("0"), limited(corev1.ResourceEphemeralStorage, "1Mi")), provoke: outlastsEviction,
		ways: []way{writesLess, {name: "higher limits", change: limited(corev1.ResourceEphemeralStorage, "16Mi")}},
	},
	"check-finalizers": {
		pod:  pod(30, of(needs("app", 0)), editing(func(pod *corev1.Pod) { pod.Finalizers = []string{"example.com/backup"} })),
		mend: func(r *run) { r.must(r.pod.Patch(`{"metadata": {"finalizers": null}}`)) }, // as its controller does once it runs
	},
	"check-sandbox-process": {
		pod: pod(30, of(needs("app", 0))), ways: []way{{name: "nothing kills it", provoke: waits}},
		provoke: func(r *run) {
			pid := r.sandboxPID()
			r.onNode("kill -KILL " + pid)
		},
		looks: func(r *run) { r.finds("the runtime's log", r.node.Read("containerd.log"), "exit_status:137") },
	},
}
