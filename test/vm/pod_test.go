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

// server runs drain after SIGTERM, and exits.
func server(name, drain string) corev1.Container {
	return script(name, fmt.Sprintf(`trap 'say term; %s; say drained; exit' TERM; say start; while :; do sleep 3600 & wait; done`, drain))
}

// meshed is an app that takes a while to drain, and a sidecar that it needs for that.
func meshed(drain string) []corev1.Container {
	return []corev1.Container{server("app", drain), server("istio-proxy", ":")}
}

// start waits for a pod to run, and returns its address. It may ask for one feature.
func (m machine) start(name string, grace int64, feature string, containers ...corev1.Container) string {
	m.Helper()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{
		NodeName: "node", TerminationGracePeriodSeconds: &grace, DNSPolicy: corev1.DNSDefault, Containers: containers,
		Volumes: []corev1.Volume{{Name: "life", VolumeSource: corev1.VolumeSource{
			HostPath: &corev1.HostPathVolumeSource{Path: "/life", Type: new(corev1.HostPathDirectoryOrCreate)},
		}}},
	}}
	if feature != "" {
		pod.Annotations = map[string]string{"crishim.io/" + feature: "true"}
	}
	m.must(m.control.API.Post().Namespace("default").Resource("pods").Body(pod).Do(m.Context()).Error())
	m.await(name+" to run", func() error {
		if err := m.control.API.Get().Namespace("default").Resource("pods").Name(name).Do(m.Context()).Into(pod); err != nil || pod.Status.Phase != corev1.PodRunning {
			return errors.Join(err, errors.New(pod.Status.String()))
		}
		return nil
	})
	for _, c := range containers {
		m.awaitEvent(name, c.Name+" start")
	}
	return pod.Status.PodIP
}

func (m machine) delete(pod string) {
	m.Helper()
	m.must(m.control.API.Delete().Namespace("default").Resource("pods").Name(pod).Do(m.Context()).Error())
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
