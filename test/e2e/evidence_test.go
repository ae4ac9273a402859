//go:build e2e && linux

package e2e

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/programs"
)

// waitsOnDatabase is an app whose shutdown waits for a server that says nothing. Its argument and its variable are secret.
const waitsOnDatabase = `httpd -p 5432; trap 'sleep 99 | PASSWORD=` + secretWord + ` nc 127.0.0.1 5432 2>/dev/null' TERM`

func dumping(value string, spec node.PodSpec) node.PodSpec {
	if spec.Annotations == nil {
		spec.Annotations = map[string]string{}
	}
	spec.Annotations[pods.BeforeKillPrefix+"app"] = value
	return spec
}

func livenessGet(path string, timeout int32) func(*corev1.Container) {
	return func(c *corev1.Container) {
		get := &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(8080)}
		c.LivenessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: get}, PeriodSeconds: 1, TimeoutSeconds: timeout, FailureThreshold: 3}
	}
}

// goServer is a program in Go, which SIGQUIT ends. It takes so long from SIGTERM to its exit with 0.
func goServer(drain string, edit func(*corev1.Container)) containers {
	return containers{programs.Listening(8080, node.Container{Name: "app", Edit: func(c *corev1.Container) {
		c.Image, c.Command = node.Server, []string{"server", "-drain", drain}
		edit(c)
	}})}
}

func asItIs(*corev1.Container) {}

const deadlock = "java -Xmx64m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 Deadlock.java"

func jams(r *run) {
	_, err := programs.AwaitReady(r.pod)
	must(r, err)
	touches("jam")(r)
	r.at("app", "jammed")
}

// unharmed checks that the app got its SIGTERM and exited by itself, and that before-kill did nothing.
func unharmed(r *run) {
	r.drains("app")
	acts := r.records(func(record journal.Record) bool { return record.Rule == "before-kill" && !record.Observed })
	r.expect(len(acts) == 0, "before-kill does nothing, and not %+v", acts)
}

// evidenceCauses need CPU at their deadlines, and so have a round of their own.
var evidenceCauses = []causeScenario{{
	// The shell above it would drop the signal.
	name: "JVMDeadlockFailsItsProbe", do: jams,
	pod: dumping("SIGQUIT", keepingLogs(node.PodSpec{Grace: 2, Edit: neverRestarts, Containers: containers{
		programs.Edited(programs.Listening(8080, programs.Command("app", "sh", "-c", deadlock+"; true")), livenessGet("/", 2)),
	}})),
	want: told{
		cause: api.LivenessFailed, certainty: api.Probably, outcome: api.Killed, findings: []string{"liveness-probe", "unheard"},
		says: []string{"Found one Java-level deadlock", `"restock"`, "Liveness probe failed: Get", "context deadline exceeded", "on port 8080"},
	},
}, {
	name: "JVMDeadlockAtItsDeadline", do: func(r *run) { jams(r); deletes(r) },
	pod: dumping(`["jcmd", "1", "Thread.print"]`, node.PodSpec{Grace: 10, Containers: containers{
		programs.Listening(8080, programs.Command("app", strings.Fields(deadlock)...)),
	}}),
	want: told{cause: api.Deleted, outcome: api.Killed, findings: []string{"killed"}, says: []string{"Found one Java-level deadlock", `"checkout"`}},
	then: func(r *run) { r.about("the kill", r.at("app", node.Died)-r.at("app", node.Term), 10*second) },
}, {
	name: "GoAtAShortenedDeadline", pod: dumping("SIGQUIT", node.PodSpec{Grace: 300, Containers: goServer("1h", asItIs)}),
	do: func(r *run) {
		deletes(r)
		r.at("app", node.Term)
		must(r, r.pod.DeleteWith(6))
	},
	want: told{cause: api.Deleted, outcome: api.Killed, findings: []string{"killed"}, says: []string{"goroutine 1 ", "time.Sleep", "main.main", "before-kill signal ended it"}},
}, {
	// Held for 4 s, it has them back. At the grace's end it is at work, and must not be ended.
	name: "GoInOvertime", do: deletes,
	pod:  dumping("SIGQUIT", node.PodSpec{Grace: 12, Annotations: annotated("stop-order", "app"), Containers: append(goServer("10s", asItIs), node.Container{Name: "first", Drain: 4 * second})}),
	want: told{cause: api.Deleted, outcome: api.Clean}, then: unharmed,
}, {
	name: "GoExitsLateInItsGrace", pod: dumping("SIGQUIT", node.PodSpec{Grace: 6, Containers: goServer("4s", asItIs)}), do: deletes,
	want: told{cause: api.Deleted, outcome: api.Clean, spares: []string{"was doing"}}, then: unharmed,
}, {
	// The hook must not be lost to a signal that ends the program.
	name: "GoFailsItsProbe", do: touches("sick"),
	pod: dumping("quit", node.PodSpec{Edit: neverRestarts, Containers: goServer("0s", func(c *corev1.Container) {
		c.LivenessProbe, c.Lifecycle.PreStop = execProbe("[ ! -e /life/sick ]"), node.ExecHook(0)
	})}),
	want: told{
		cause: api.LivenessFailed, outcome: api.Troubled, findings: []string{"liveness-probe"},
		says: []string{"goroutine 1 ", "main.main", "listens on port 8080"}, spares: []string{"crashed"},
	},
	then: func(r *run) { r.expect(r.count("app", node.Hook) == 1, "its hook runs") },
}, {
	// The kubelet stops it just as it would for its HTTP probe.
	name: "GoIsHealthyAndPastItsActiveDeadline", pod: dumping("SIGQUIT", node.PodSpec{Containers: goServer("1s", livenessGet("/", 5))}),
	do: func(r *run) {
		_, err := programs.AwaitReady(r.pod)
		must(r, err)
		patches(`{"spec": {"activeDeadlineSeconds": 1}}`)(r)
	},
	want: told{cause: api.DeadlineExceeded, outcome: api.Troubled, findings: []string{"deadline-exceeded"}, spares: []string{"was doing"}}, then: unharmed,
}, {
	name: "ObservedAtItsDeadline", do: deletes,
	pod: dumping(`["touch", "/life/ran"]`, node.PodSpec{Grace: 3, Annotations: annotated("mode", "observe"), Containers: containers{{Name: "app", Script: waitsOnDatabase}}}),
	want: told{
		cause: api.Deleted, outcome: api.Killed, findings: []string{"killed"},
		says: []string{" nc ", "connected to 127.0.0.1:5432", "Would have started app's command"}, spares: []string{secretWord},
	},
	then: func(r *run) {
		ran, _ := filepath.Glob(r.pod.File("ran"))
		r.expect(ran == nil, "the command is not run")
	},
}, {
	name: "RotatedLog",
	pod: keepingLogs(node.PodSpec{Edit: neverRestarts, Containers: containers{{
		Name: "app", Script: `yes $(printf %01000d 0) | head -c 13000000; echo; echo farewell; echo out of cheese >/dev/termination-log; ` + untilTold,
	}}}),
	do: func(r *run) {
		must(r, node.Await(time.Minute, "the kubelet to rotate the log", func() error {
			time.Sleep(second / 2)
			if rotated, _ := filepath.Glob(r.node.Inside("/var/log/pods/*_rotatedlog_*/app/0.log.*")); rotated == nil {
				return errors.New("it has not")
			}
			return nil
		}))
		r.tellToExit("app", "3")
	},
	want: told{cause: api.Crashed, outcome: api.Troubled, findings: []string{"crashed"}, says: []string{"farewell", "Its termination message\n  out of cheese"}},
}, {
	name: "HTTPProbesWords",
	pod: keepingLogs(node.PodSpec{Edit: neverRestarts, Containers: containers{
		programs.Listening(8080, node.Container{Name: "app", Drain: 2 * second, Script: "httpd -p 8080 -h /tmp", Edit: livenessGet("/missing", 5)}),
	}}),
	want: told{cause: api.LivenessFailed, certainty: api.Probably, outcome: api.Troubled, findings: []string{"liveness-probe"}, says: []string{"as crishim repeated it", "Liveness probe failed: HTTP probe failed with statuscode: 404"}},
}}

// withMemoryVolume mounts one at /cache.
func withMemoryVolume(pod *corev1.Pod) {
	cache := &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "cache", VolumeSource: corev1.VolumeSource{EmptyDir: cache}})
	app := &pod.Spec.Containers[0]
	app.VolumeMounts = append(app.VolumeMounts, corev1.VolumeMount{Name: "cache", MountPath: "/cache"})
}

func hookOn(port int32) *corev1.LifecycleHandler {
	return &corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/drain", Port: intstr.FromInt32(port)}}
}

func deletesOnceReady(r *run) {
	_, err := programs.AwaitReady(r.pod)
	must(r, err)
	deletes(r)
}

// hiddenCauses look like something else from the kubelet's calls alone.
var hiddenCauses = []causeScenario{{
	name: "InitLosesAChild", since: 32,
	pod: node.PodSpec{Containers: containers{{Name: "app", Unstarted: true}}, Edit: func(pod *corev1.Pod) {
		setup := corev1.Container{Name: "setup", Image: node.Busybox, ImagePullPolicy: corev1.PullNever, Command: []string{"sh", "-c", "tail /dev/zero; true"}}
		littleMemory(&setup)
		pod.Spec.InitContainers = []corev1.Container{setup}
	}},
	want: told{cause: api.ChildOutOfMem, limit: 32 * mebibyte, outcome: api.RunningOn, restarts: 2, findings: []string{"child-out-of-memory"}, says: []string{"in setup"}},
	then: func(r *run) {
		deletes(r)
		r.explains("initlosesachild", told{cause: api.Deleted, outcome: api.Troubled, findings: []string{"child-out-of-memory"}})
	},
}, {
	name: "FullMemoryVolume",
	pod: node.PodSpec{Edit: withMemoryVolume, Containers: containers{{
		Name: "app", Unstarted: true, Script: "exec dd if=/dev/zero of=/cache/$(date +%s) bs=64k", Edit: littleMemory,
	}}},
	want: told{
		cause: api.OutOfMemory, certainty: anyCertainty, detail: "memory-volume", outcome: api.RunningOn, restarts: 2, findings: []string{"out-of-memory"},
		says: []string{"volume cache", "sizeLimit"}, spares: []string{"Raise its memory"},
	},
}, {
	name: "RefusedHook", do: deletesOnceReady,
	pod: node.PodSpec{Containers: containers{
		{Name: "app"}, {Name: "proxy", Drain: second, Script: "httpd -p 127.0.0.1:15000", PreStop: hookOn(15000)},
	}},
	want: told{cause: api.Deleted, outcome: api.Troubled, findings: []string{"hook-failed"}, says: []string{"port 15000"}, spares: []string{"request"}},
}, {
	// It leaves the request unread, so its connection ends with a reset and leaves no trace.
	name: "HookClosesItsOwnPort", do: deletesOnceReady,
	pod: one(programs.Listening(8080, node.Container{
		Drain: second, PreStop: hookOn(15000), Script: `httpd -p 8080; { sleep 999 | nc -l -p 15000 -e sh -c 'read line; sleep 1; printf "HTTP/1.0 200 OK\r\n\r\n"'; } &`,
	})),
	want: told{cause: api.Deleted, outcome: api.Unproven, spares: []string{"probably failed"}},
}, {
	name: "ProbesOwnGrace", do: touches("sick"),
	pod: node.PodSpec{Grace: 3600, Containers: containers{{Name: "app", Drain: node.Ignores, Edit: func(c *corev1.Container) {
		c.LivenessProbe = execProbe("[ ! -e /life/sick ]")
		c.LivenessProbe.TerminationGracePeriodSeconds = new(int64(2))
		c.Command[2] = "rm -f /life/sick; " + c.Command[2] // so that it fails only once
	}}}},
	want: told{
		cause: api.LivenessFailed, outcome: api.RunningOn, restarts: 1, findings: []string{"liveness-probe", "killed"},
		says: []string{"livenessProbe has a terminationGracePeriodSeconds of 2", "the pod's 3600"},
	},
}, {
	name: "ProbeHangs", do: touches("sick"),
	pod: one(node.Container{Edit: func(c *corev1.Container) {
		c.LivenessProbe = execProbe("[ ! -e /life/sick ] || { tail -f /dev/null & exit 1; }")
		c.LivenessProbe.TimeoutSeconds = 3
	}}),
	want: told{cause: api.ProbeHangs, outcome: api.RunningOn, findings: []string{"probe-hangs"}, says: []string{"liveness probe hung", "on tail, which"}},
}, {
	name: "OutOfMemoryAsItStops", do: deletesOnceReady,
	pod:  one(node.Container{Script: "trap 'exec tail /dev/zero' TERM", Edit: littleMemory}),
	want: told{cause: api.Deleted, outcome: api.Troubled, findings: []string{"out-of-memory"}, spares: []string{"had not exited"}},
}, {
	name: "DeviceTainted", since: 26, do: disrupts("DeletionByDeviceTaintManager"),
	want: told{cause: api.EvictedByTaint, detail: "device", outcome: api.Troubled, findings: []string{"evicted-by-taint"}},
}, {
	// Its probe would be taken for the cause of any other stop.
	name: "Resized", since: 33,
	pod: node.PodSpec{Containers: goServer("0s", func(c *corev1.Container) {
		livenessGet("/", 5)(c)
		c.Resources.Requests = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("32Mi")}
		c.ResizePolicy = []corev1.ContainerResizePolicy{{ResourceName: corev1.ResourceMemory, RestartPolicy: corev1.RestartContainer}}
	})},
	do: func(r *run) {
		_, err := programs.AwaitReady(r.pod)
		must(r, err)
		patches(`{"spec": {"containers": [{"name": "app", "resources": {"requests": {"memory": "48Mi"}}}]}}`, "resize")(r)
	},
	want: told{cause: api.SpecChanged, outcome: api.RunningOn, restarts: 1, says: []string{"resized"}},
}}

// evidenceScenarios run under the packaged unit, with a container of an ordinary user.
var evidenceScenarios = []kernelScenario{{
	name: "ActivityOfAnotherUser", guard: true,
	pod: node.PodSpec{Grace: 3, Containers: containers{
		program("app", "sh", "-c", "exec 3>$LIFE; "+waitsOnDatabase+"; echo start >&3; while :; do sleep 3600 & wait; done"),
	}},
	check: func(r *kernelRun) {
		must(r, r.pod.Delete())
		record := r.recorded(string(journal.BeforeDeadline))
		r.expect(slices.ContainsFunc(record.Processes, func(p api.Process) bool {
			return p.Name == "nc" && len(p.Connections) == 1 && p.Connections[0].Peer == "127.0.0.1:5432"
		}), "nc is seen with its connection in %+v", record)
	},
}}
