// Package pods keeps what is known of the node's pods and containers: from CRI
// traffic, from listing the runtime, and from the API server where there is a watch.
package pods

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/order"
	"github.com/crishim/crishim/internal/wire"
)

// Pod is a snapshot of one sandbox. Nothing that it refers to ever changes.
type Pod struct {
	Sandbox, Namespace, Name, UID, Workload string
	// Annotations has only crishim's own, and Misspelt the keys that are meant to be.
	Annotations map[string]string
	Misspelt    []string
	// FirstBeforeKill is what the sandbox was created with.
	BeforeKill, FirstBeforeKill BeforeKill
	Traits                      order.Traits
	Containers                  []Container
	API                         Object
	Sign                        Sign
	// Kills has when the containers that have had their stop signal will be killed, by ID.
	Kills map[string]time.Time
	// Stopped says that a StopPodSandbox has succeeded.
	Stopped bool
}

// Object is what the API server says of a pod. It is zero without the watch.
type Object struct {
	// Regular and Native name the containers and the native sidecars, in order.
	Regular, Native []string
	// Finished names the regular containers that the kubelet will not restart.
	Finished []string
	// ExecPostStart names the containers whose postStart hook is an exec.
	ExecPostStart []string
	Annotations   map[string]string
	Misspelt      []string
	BeforeKill    BeforeKill
	// Probes are the kubelet's own requests after a delete: readiness probes, and HTTP preStop hooks.
	Probes   []Probe
	Deletion Deletion
}

// Probe is the kubelet connecting to a port now and again.
type Probe struct {
	Port  int
	Every time.Duration
}

// Deletion is timed on this node's monotonic clock, so that skew against the
// API server's cannot kill early. It is zero for a pod that is not deleted.
type Deletion struct {
	// Seen is when the first delete was seen. A shortened grace counts from then too.
	Seen time.Time
	// Grace is the shortest seen, in seconds. It is 0 if the first delete was forced.
	Grace     int64
	Shortened bool
	// Forced is when a grace of 0 was first seen.
	Forced time.Time
	// Lenient says that the grace is never shortened, because Karpenter is
	// disrupting the node. It deletes terminating pods again with the time that is
	// left from now, which the API server counts from the first delete, and relies
	// on the kubelet ignoring that.
	Lenient bool
	// FirstGrace is the first that was seen. It is less than Grace only if that is lenient.
	FirstGrace int64
}

// With returns the deletion after seeing it with a grace of seconds.
func (d Deletion) With(now time.Time, seconds int64) Deletion {
	if d.Seen.IsZero() {
		d.Seen, d.Grace, d.FirstGrace = now, seconds, seconds
	}
	switch {
	case seconds == 0 && d.Forced.IsZero():
		d.Forced = now
	case seconds > 0 && seconds < d.Grace && !d.Lenient:
		d.Grace, d.Shortened = seconds, true
	}
	return d
}

// Container is one run of a container.
type Container struct {
	ID, Name string
	Attempt  int64
	State    cri.ContainerState
	// Started is when its StartContainer came back, if that came through this process.
	Started time.Time
	// Finished is when it was seen to exit, or the earlier time that its status gives.
	Finished    time.Time
	FromKubelet bool
	// Seeded says that only an earlier process has told of it, so its hook is not known.
	Seeded bool
	// Grace is the spec's terminationGracePeriodSeconds.
	Grace int64
	// PreStop is nil if there is no hook. It may hold secrets.
	PreStop *corev1.LifecycleHandler
	// ExecHook is what PreStop does, if it is an exec.
	ExecHook order.Hook
	// StatusRead says that the runtime has told how it exited, and Killed that
	// this was by SIGKILL and not for memory.
	StatusRead, Killed bool
}

// Running reports whether the container has started and is not known to have exited.
func (c Container) Running() bool {
	return c.State == cri.ContainerState_CONTAINER_RUNNING || c.State == cri.ContainerState_CONTAINER_UNKNOWN
}

// Container finds a container by its full ID.
func (p Pod) Container(id string) (Container, bool) {
	if i := p.index(id); i >= 0 {
		return p.Containers[i], true
	}
	return Container{}, false
}

func (p Pod) index(id string) int {
	return slices.IndexFunc(p.Containers, func(c Container) bool { return c.ID == id })
}

// With adds the API server's word, which has the latest annotations. A sandbox keeps those that it was created with.
func (p Pod) With(object Object) Pod {
	p.API, p.Annotations, p.Misspelt, p.BeforeKill = object, object.Annotations, object.Misspelt, object.BeforeKill
	return p
}

// Running reports whether any container is running.
func (p Pod) Running() bool { return slices.ContainsFunc(p.Containers, Container.Running) }

// Deleted reports whether the API server is known to have deleted the pod.
func (p Pod) Deleted() bool { return !p.API.Deletion.Seen.IsZero() }

// Stamp returns r as a record about this pod.
func (p Pod) Stamp(r journal.Record) journal.Record {
	r.Namespace, r.Pod, r.UID, r.Workload = p.Namespace, p.Name, p.UID, p.Workload
	if c, ok := p.Container(r.ContainerID); ok {
		r.Container = c.Name
	}
	return r
}

func newPod(s wire.Sandbox) Pod {
	pod := Pod{
		Sandbox: s.ID, Namespace: s.Namespace, Name: s.Name, UID: s.UID,
		Workload: workload(s.Name, s.Labels.Get), Annotations: OwnAnnotations(s.Annotations.Get), Misspelt: Misspelt(s.Annotations.Keys),
	}
	pod.BeforeKill = ReadBeforeKill(s.Annotations.Keys, s.Annotations.Get)
	pod.FirstBeforeKill = pod.BeforeKill
	pod.Traits = order.ReadTraits(pod.Workload, s.Labels.Get, s.Annotations.Get)
	return pod
}

// workload names a pod's controller from the labels that controllers set.
func workload(pod string, label func(key string) string) string {
	stem := pod[:max(strings.LastIndexByte(pod, '-'), 0)]
	switch hash, job := label("pod-template-hash"), label("job-name"); {
	case hash != "":
		return "deployment/" + strings.TrimSuffix(stem, "-"+hash)
	case job != "":
		// A CronJob names its Jobs by the minute since 1970, in eight digits.
		if cron := strings.TrimRight(job, "0123456789"); len(job)-len(cron) == 8 && strings.HasSuffix(cron, "-") {
			return "cronjob/" + strings.TrimSuffix(cron, "-")
		}
		return "job/" + job
	case label("statefulset.kubernetes.io/pod-name") != "":
		return "statefulset/" + stem
	case label("pod-template-generation") != "":
		return "daemonset/" + stem
	}
	return "pod/" + pod
}

func newContainer(c wire.Container) Container {
	container := Container{ID: c.ID, Name: c.Name, Attempt: c.Attempt, State: c.State, FromKubelet: c.FromKubelet()}
	container.Grace, _ = strconv.ParseInt(c.Annotations.Get("io.kubernetes.pod.terminationGracePeriod"), 10, 64)

	var hook corev1.LifecycleHandler
	if json.Unmarshal([]byte(c.Annotations.Get("io.kubernetes.container.preStopHandler")), &hook) != nil ||
		hook == (corev1.LifecycleHandler{}) {
		return container
	}
	if get := hook.HTTPGet; get != nil && get.Port.StrVal != "" {
		var ports []corev1.ContainerPort
		_ = json.Unmarshal([]byte(c.Annotations.Get("io.kubernetes.container.ports")), &ports)
		for _, port := range ports {
			if port.Name == get.Port.StrVal {
				get.Port.StrVal = strconv.Itoa(int(port.ContainerPort))
			}
		}
	}
	if container.PreStop = &hook; hook.Exec != nil {
		container.ExecHook = order.KindOfHook(hook.Exec.Command)
	}
	return container
}
