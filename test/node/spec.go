package node

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PodSpec is a pod whose containers report their lives.
type PodSpec struct {
	// Namespace is "default" if it is empty.
	Namespace, Name string
	Grace           int64
	Annotations     map[string]string
	Containers      []Container
	// Edit, if set, has the last word.
	Edit func(*corev1.Pod)
}

// The Drain of a container that SIGTERM does not end.
const (
	Ignores time.Duration = -1 // it handles the signal, reports it and runs on
	Deaf    time.Duration = -2 // its PID 1 has no handler, so the kernel drops the signal
)

// Container is one container of a PodSpec.
type Container struct {
	Name string
	// Drain is how long it takes from SIGTERM to its exit with Code.
	Drain time.Duration
	Code  int
	// Script runs once it has started.
	Script             string
	Native             bool
	PreStop, PostStart *corev1.LifecycleHandler
	// Unstarted says that starting the pod does not wait for it.
	Unstarted bool
	// HostPaths has the folders of the node that it mounts read-only, by their paths in the container.
	HostPaths map[string]string
	Edit      func(*corev1.Container)
}

// ExecHook is a hook that reports "hook", sleeps and reports "hook-end".
func ExecHook(sleep time.Duration) *corev1.LifecycleHandler { return execHook(Hook, sleep) }

// StartHook is ExecHook for postStart, and reports "start-hook".
func StartHook(sleep time.Duration) *corev1.LifecycleHandler { return execHook(PostStartHook, sleep) }

func execHook(event string, sleep time.Duration) *corev1.LifecycleHandler {
	script := fmt.Sprintf(`echo %[1]s >$LIFE; sleep %[2]g; echo %[1]s-end >$LIFE`, event, sleep.Seconds())
	return ShellHook(script)
}

// ShellHook is a hook that runs a script, which may report to $LIFE.
func ShellHook(script string) *corev1.LifecycleHandler {
	return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", script}}}
}

// SleepHook is a hook that the kubelet sleeps through itself. It reports nothing.
func SleepHook(seconds int64) *corev1.LifecycleHandler {
	return &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: seconds}}
}

// trap is the shell command that says what the container does on SIGTERM.
func (c Container) trap() string {
	switch c.Drain {
	case Deaf:
		return ":"
	case Ignores:
		return "trap 'echo term >&3' TERM"
	}
	// Its exit must not wait for a second SIGTERM's drain.
	return fmt.Sprintf(`trap 'echo term >&3; trap "" TERM; sleep %g; echo drained >&3; exit %d' TERM`, c.Drain.Seconds(), c.Code)
}

// Template is the pod for a controller to make, on any node. Its containers see dir as /life.
func (s PodSpec) Template(dir string) corev1.PodTemplateSpec {
	pod := s.object("", dir)
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Annotations: pod.Annotations}, Spec: pod.Spec}
}

// object makes each container hold a FIFO in dir open and write to it, so that
// its life is timed from outside Kubernetes: end of file is its death.
func (s PodSpec) object(nodeName, dir string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: cmp.Or(s.Namespace, "default"), Name: s.Name, Annotations: s.Annotations},
		Spec: corev1.PodSpec{
			NodeName: nodeName, TerminationGracePeriodSeconds: &s.Grace, DNSPolicy: corev1.DNSDefault,
			Volumes: []corev1.Volume{{Name: "life", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: dir}}}},
		},
	}
	for _, c := range s.Containers {
		container := corev1.Container{
			Name: c.Name, Image: Busybox, ImagePullPolicy: corev1.PullNever,
			Command: []string{"sh", "-c", fmt.Sprintf(
				"exec 3>$LIFE; %s; echo start >&3\n%s\nwhile :; do sleep 3600 & wait; done", c.trap(), c.Script)},
			Env:          []corev1.EnvVar{{Name: "LIFE", Value: "/life/" + c.Name}},
			VolumeMounts: []corev1.VolumeMount{{Name: "life", MountPath: "/life"}},
			Lifecycle:    &corev1.Lifecycle{PreStop: c.PreStop, PostStart: c.PostStart},
		}
		for i, path := range slices.Sorted(maps.Keys(c.HostPaths)) {
			volume := corev1.Volume{Name: fmt.Sprint(c.Name, "-", i)}
			volume.HostPath = &corev1.HostPathVolumeSource{Path: c.HostPaths[path]}
			pod.Spec.Volumes = append(pod.Spec.Volumes, volume)
			container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: volume.Name, MountPath: path, ReadOnly: true})
		}
		if c.Edit != nil {
			c.Edit(&container)
		}
		if c.Native {
			container.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, container)
		} else {
			pod.Spec.Containers = append(pod.Spec.Containers, container)
		}
	}
	if s.Edit != nil {
		s.Edit(pod)
	}
	return pod
}

// The images that ImportServer adds. Each has busybox and /bin/server, which is ./server.
const (
	Server = "localhost/server:test"
	// ServerStoppedByUSR1 has STOPSIGNAL SIGUSR1.
	ServerStoppedByUSR1 = "localhost/server:usr1"
)
