//go:build e2e && linux

package vm

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/crishim/crishim/test/node"
)

// A pod's containers append lines such as "app term" to /life/POD. That file is
// on the guest's disk, so it tells the order of events also across a reboot.

// script runs as a container's PID 1, where `say` adds a line to the pod's life.
func script(name, text string) corev1.Container {
	return corev1.Container{
		Name: name, Image: node.Busybox, ImagePullPolicy: corev1.PullNever,
		Command:      []string{"sh", "-c", fmt.Sprintf(`say() { echo "%s $*" >>/life/$HOSTNAME; }; %s`, name, text)},
		VolumeMounts: []corev1.VolumeMount{{Name: "life", MountPath: "/life"}},
	}
}

// Parts of scripts.
const (
	idle = "while :; do sleep 3600 & wait; done"
	// untilCue waits for machine.cue.
	untilCue = "until [ -e /life/$HOSTNAME.cue ]; do sleep 1 & wait $!; done"
)

// server runs drain after SIGTERM, and exits.
func server(name, drain string) corev1.Container {
	return script(name, fmt.Sprintf(`trap 'say term; %s; say drained; exit 0' TERM; say start; %s`, drain, idle))
}

// onCue runs a script once it has its cue, and exits with 143 on SIGTERM.
func onCue(name, text string) corev1.Container {
	return script(name, `trap 'say term; exit 143' TERM; say start; `+untilCue+"; "+text+"; "+idle)
}

// stubborn is an app that hears SIGTERM, and runs on.
func stubborn() corev1.Container {
	return script("app", `trap 'say term' TERM; trap 'say dumped' USR1; say start; `+idle)
}

// meshed is an app that takes a while to drain, and a sidecar that it needs for that.
func meshed(drain string) []corev1.Container {
	return []corev1.Container{server("app", drain), server("istio-proxy", ":")}
}

// hook runs a script in the container app.
func hook(text string) *corev1.LifecycleHandler {
	return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: script("app", text).Command}}
}

func newPod(name string, grace int64, containers ...corev1.Container) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}}, Spec: corev1.PodSpec{
		NodeName: "node", TerminationGracePeriodSeconds: &grace, DNSPolicy: corev1.DNSDefault, Containers: containers,
		SecurityContext: &corev1.PodSecurityContext{SELinuxOptions: &corev1.SELinuxOptions{Level: "s0:c1,c2"}}, // so that pods can share a file
		Volumes: []corev1.Volume{{Name: "life", VolumeSource: corev1.VolumeSource{
			HostPath: &corev1.HostPathVolumeSource{Path: "/life", Type: new(corev1.HostPathDirectoryOrCreate)},
		}}},
	}}
}

// asking turns on a feature for a pod.
func asking(feature string, pod *corev1.Pod) *corev1.Pod {
	pod.Annotations["crishim.io/"+feature] = "true"
	return pod
}

func withoutRestarts(pod *corev1.Pod) *corev1.Pod {
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	return pod
}

func withNativeSidecars(pod *corev1.Pod, sidecars ...corev1.Container) *corev1.Pod {
	for _, c := range sidecars {
		c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
	}
	return pod
}

// withScratch gives every container a volume at /scratch.
func withScratch(pod *corev1.Pod, scratch corev1.EmptyDirVolumeSource) *corev1.Pod {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &scratch}})
	for i := range pod.Spec.Containers {
		c := &pod.Spec.Containers[i]
		c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: "scratch", MountPath: "/scratch"})
	}
	return pod
}

func (m machine) create(pod *corev1.Pod) {
	m.Helper()
	m.must(m.control.API.Post().Namespace("default").Resource("pods").Body(pod).Do(m.Context()).Error())
}

// start creates a pod, waits for it to run, and returns its address.
func (m machine) start(pod *corev1.Pod) string {
	m.Helper()
	m.create(pod)
	status := m.awaitStatus(pod.Name, "to run", func(s corev1.PodStatus) bool { return s.Phase == corev1.PodRunning })
	for _, c := range pod.Spec.Containers {
		m.awaitEvent(pod.Name, c.Name+" start")
	}
	return status.PodIP
}

func (m machine) awaitStatus(name, what string, reached func(corev1.PodStatus) bool) corev1.PodStatus {
	m.Helper()
	var pod corev1.Pod
	m.await(name+" "+what, func() error {
		pod = corev1.Pod{}
		if err := m.control.API.Get().Namespace("default").Resource("pods").Name(name).Do(m.Context()).Into(&pod); err != nil || !reached(pod.Status) {
			return errors.Join(err, errors.New(pod.Status.String()))
		}
		return nil
	})
	return pod.Status
}

func (m machine) cue(pod string) { m.sh("touch /life/" + pod + ".cue") }

func (m machine) patch(pod, patch string, subresource ...string) {
	m.Helper()
	m.must(m.control.API.Patch(types.StrategicMergePatchType).Namespace("default").Resource("pods").Name(pod).
		SubResource(subresource...).Body([]byte(patch)).Do(m.Context()).Error())
}

func (m machine) delete(pod string) {
	m.Helper()
	m.must(m.control.API.Delete().Namespace("default").Resource("pods").Name(pod).Do(m.Context()).Error())
}

// deleteWith takes another grace. 0 forces it.
func (m machine) deleteWith(pod string, grace int64) error {
	return m.control.API.Delete().Namespace("default").Resource("pods").Name(pod).Body(&metav1.DeleteOptions{GracePeriodSeconds: &grace}).Do(m.Context()).Error()
}

// firstProcess returns the ID, on the machine, of a container's PID 1. An empty name is the sandbox.
func (m machine) firstProcess(pod, container string) string {
	m.Helper()
	filter := fmt.Sprintf(`labels."io.kubernetes.pod.name"==%s,labels."io.kubernetes.container.name"==%s`, pod, container)
	if container == "" {
		filter = fmt.Sprintf(`labels."io.kubernetes.pod.name"==%s,labels."io.cri-containerd.kind"==sandbox`, pod)
	}
	return m.sh("cat /run/containerd/io.containerd.runtime.v2.task/k8s.io/$(ctr -n k8s.io containers ls -q '" + filter + "')/init.pid")
}

func (m machine) awaitGone(pod string) {
	m.Helper()
	m.await(pod+" to be gone", func() error {
		if err := m.control.API.Get().Namespace("default").Resource("pods").Name(pod).Do(m.Context()).Error(); !apierrors.IsNotFound(err) {
			return errors.Join(err, errors.New("it is still there"))
		}
		return nil
	})
}

func (m machine) awaitEvent(pod, event string) {
	m.Helper()
	m.until(fmt.Sprintf("grep -x '%s' /life/%s", event, pod))
}

func (m machine) life(pod string) []string { return strings.Split(m.sh("cat /life/"+pod), "\n") }

// inOrder checks that each of the events happened, and in this order.
func (m machine) inOrder(pod string, events ...string) {
	m.Helper()
	life := m.life(pod)
	m.Logf("%s: %s", pod, strings.Join(slices.Compact(slices.Clone(life)), ", "))
	for _, event := range events {
		at := slices.Index(life, event)
		if at < 0 {
			m.Errorf("%s should have had, in this order: %s", pod, strings.Join(events, ", "))
			return
		}
		life = life[at+1:]
	}
}

// never checks that an event did not happen.
func (m machine) never(pod, event string) {
	m.Helper()
	if life := m.life(pod); slices.Contains(life, event) {
		m.Errorf("%s should not have had %q: %q", pod, event, life)
	}
}
