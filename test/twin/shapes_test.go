//go:build e2e && linux

package twin

import (
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/crishim/crishim/test/node"
)

// This file has containers that end as well-known sidecars and common apps do.

type containers = []node.Container

// shape is a container, with words for it.
type shape struct {
	name string
	node.Container
}

func execs(command ...string) *corev1.LifecycleHandler {
	return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: command}}
}

var (
	drainingApp = node.Container{Name: "app", Drain: 4 * second}
	stubbornApp = node.Container{Name: "app", Drain: node.Ignores}
	hookedApp   = node.Container{Name: "app", Drain: second, PreStop: node.ExecHook(3 * second)}
	sleepingApp = node.Container{Name: "app", Drain: second, PreStop: node.SleepHook(3)}

	istio     = node.Container{Name: "istio-proxy", Drain: 5 * second}
	linkerd   = node.Container{Name: "linkerd-proxy"}
	fluentBit = node.Container{Name: "fluent-bit", Drain: 5 * second}
	cloudSQL  = node.Container{Name: "cloud-sql-proxy", Code: 143}

	revokingVault   = node.Container{Name: "vault-agent", PreStop: node.ShellHook(`echo hook >$LIFE; sleep 1.5; echo disarmed >$LIFE; echo hook-end >$LIFE`)}
	quittingShipper = node.Container{Name: "fluent-bit", PreStop: node.ShellHook(`echo hook >$LIFE; sleep 1; echo hook-end >$LIFE; kill 1`)}
)

var apps = []shape{
	{"an app that drains", drainingApp},
	{"an app with an exec hook", hookedApp},
	{"an app with a sleep hook", sleepingApp},
	{"an app that ignores SIGTERM", stubbornApp},
	{"an app that cannot hear SIGTERM", node.Container{Name: "app", Drain: node.Deaf}},
}

// sidecars take the time that the real ones do by default. Those with no fixed time take a few seconds.
var sidecars = []shape{
	{"istio-proxy", istio},
	{"native istio-proxy", node.Container{Name: "istio-proxy", Native: true, Drain: second, PreStop: execs("sh", "-c", "true request POST drain")}},
	{"linkerd-proxy with its hooks", node.Container{Name: "linkerd-proxy", PostStart: execs("true"), PreStop: execs("/bin/sleep", "2")}},
	{"kuma-sidecar", node.Container{Name: "kuma-sidecar", Drain: 30 * second}},
	{"consul-dataplane", node.Container{Name: "consul-dataplane", Drain: 30 * second}},
	{"App Mesh's envoy", node.Container{Name: "envoy", PreStop: node.ShellHook("sleep 20")}},
	{"vault-agent that revokes", node.Container{Name: "vault-agent", PreStop: node.ShellHook(`echo hook >$LIFE; sleep 5; echo disarmed >$LIFE; echo hook-end >$LIFE`)}},
	{"cloud-sql-proxy", cloudSQL},
	{"fluent-bit", fluentBit},
	{"fluentd", node.Container{Name: "fluentd", Drain: 10 * second}},
	{"otc-container with a hook", node.Container{Name: "otc-container", Drain: 3 * second, PreStop: node.ExecHook(2 * second)}},
	{"daprd", node.Container{Name: "daprd", Drain: 5 * second}},
}

// Knative's app has a hook that waits until queue-proxy has drained.
var knative = containers{
	{Name: "app", PreStop: node.ShellHook(`echo hook >$LIFE; until [ -e /life/queue-empty ]; do sleep 0.2; done; echo hook-end >$LIFE`)},
	{Name: "queue-proxy", Script: `trap 'echo term >&3; sleep 4; touch /life/queue-empty; sleep 1; echo drained >&3; exit 0' TERM`},
}

// exitsWhenTold is a Script that exits with the code in the file NAME.exit, once that exists.
const exitsWhenTold = `until [ -s $LIFE.exit ]; do sleep 0.3 & wait; done; echo drained >&3; exit $(cat $LIFE.exit)`

// withHTTPHook gives a container a preStop hook that reports, and runs a script in between.
func withHTTPHook(c node.Container, script string) node.Container {
	c.Script = `mkdir -p /tmp/www/cgi-bin
printf '#!/bin/sh\necho hook >%s; ` + script + `; echo hook-end >%s; echo; echo\n' $LIFE $LIFE >/tmp/www/cgi-bin/stop
chmod +x /tmp/www/cgi-bin/stop; httpd -p 8080 -h /tmp/www`
	c.PreStop = &corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/cgi-bin/stop", Port: intstr.FromInt32(8080)}}
	return c
}

// probed gives a container a liveness probe that fails once when told to.
func probed(c node.Container) node.Container {
	c.Edit = func(c *corev1.Container) {
		c.LivenessProbe = &corev1.Probe{PeriodSeconds: 3, FailureThreshold: 1, TimeoutSeconds: 30, ProbeHandler: corev1.ProbeHandler{
			Exec: &corev1.ExecAction{Command: []string{"sh", "-c", `[ ! -e $LIFE.sick ] || { rm $LIFE.sick; echo sick >$LIFE; exit 1; }`}},
		}}
	}
	return c
}

// underAShell starts a container as sh -c 'worker; true' does, which passes no signal on.
func underAShell(c node.Container) node.Container {
	c.Edit = func(c *corev1.Container) { c.Command = append([]string{"sh", "-c", `"$@"; true`, "sh"}, c.Command...) }
	return c
}

// neverStarts is a native sidecar whose image the node lacks, and may not pull.
var neverStarts = node.Container{Name: "last", Native: true, Unstarted: true, Edit: func(c *corev1.Container) { c.Image = "localhost/missing:test" }}

// beforeItsPull is a pod whose app waits behind an init container until there is a file "pull".
var beforeItsPull = node.PodSpec{Grace: 10, Containers: containers{{Name: "app", Unstarted: true}}, Edit: func(pod *corev1.Pod) {
	app := &pod.Spec.Containers[0]
	app.ImagePullPolicy = corev1.PullIfNotPresent
	pod.Spec.InitContainers = []corev1.Container{{
		Name: "gate", Image: node.Busybox, ImagePullPolicy: corev1.PullNever, VolumeMounts: app.VolumeMounts,
		Command: []string{"sh", "-c", "until [ -e /life/pull ]; do sleep 0.5; done"},
	}}
}}

func needing(drain time.Duration, name string) node.Container {
	return node.Container{Name: name, Drain: drain}
}

func pod(grace int64, all ...node.Container) node.PodSpec {
	return node.PodSpec{Grace: grace, Containers: all}
}

// asking adds one of crishim's annotations.
func asking(key, value string, spec node.PodSpec) node.PodSpec {
	annotations := map[string]string{"crishim.io/" + key: value}
	maps.Copy(annotations, spec.Annotations)
	spec.Annotations = annotations
	return spec
}

// named gives a pod the start of its name, and the label that its chart would.
func named(name string, spec node.PodSpec) node.PodSpec {
	spec.Name = name
	spec.Edit = func(pod *corev1.Pod) { pod.Labels = map[string]string{"app.kubernetes.io/name": name} }
	return spec
}

func asJob(spec node.PodSpec) node.PodSpec {
	spec.Edit = func(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyNever }
	return spec
}

// withScratch adds a container that overfills the pod's volume when told to, and is the last to exit.
func withScratch(spec node.PodSpec) node.PodSpec {
	spec.Containers = append(spec.Containers, node.Container{
		Name: "filler", Drain: node.Ignores,
		Script: `until [ -e /life/fill ]; do sleep 0.5 & wait; done; dd if=/dev/zero of=/scratch/file bs=1M count=2`,
		Edit: func(c *corev1.Container) {
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: "scratch", MountPath: "/scratch"})
		},
	})
	spec.Edit = func(pod *corev1.Pod) {
		scratch := &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1Mi"))}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: scratch}})
	}
	return spec
}
