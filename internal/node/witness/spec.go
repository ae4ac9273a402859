package witness

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
)

// podSpec is the little that is kept of a pod from the API server.
type podSpec struct {
	// pod has only its names.
	pod          pods.Pod
	owner        *api.Owner
	static       bool
	containers   map[string]*containerSpec
	memoryLimits []int64

	// resizePending says that the kubelet has put a resize off, or refused it.
	resizePending bool
	// rushed says that a regular container has been stopped as in an eviction, and none started since.
	rushed bool

	seen time.Time
	gone bool
	// deleted, failed and finalizers are what is on record.
	deleted, failed bool
	finalizers      []string
}

type containerSpec struct {
	role                         journal.Role
	restartPolicy                string
	restartRules                 []corev1.ContainerRestartRule
	liveness, startup, readiness probe
	postStart                    string
	// A change in image or size makes the kubelet restart the container.
	image, size commandHash
	shown       shownRun
}

// shownRun is the run that the pod's status has.
type shownRun struct {
	id                 string
	running, startedUp bool
}

// probe is zero if there is none.
type probe struct {
	handler   string
	command   commandHash
	threshold int64
	// expands says that the command has variables, so that the kubelet runs another.
	expands bool
	// grace is its own terminationGracePeriodSeconds. network is nil for an exec.
	grace   *int64
	network *networkProbe
}

// probeFor returns the probe that a cause is about. c may be nil.
func (c *containerSpec) probeFor(cause journal.Code) probe {
	switch {
	case c != nil && cause == journal.CauseLiveness:
		return c.liveness
	case c != nil && cause == journal.CauseStartup:
		return c.startup
	}
	return probe{}
}

// probeKind says which probe runs a command, or "" if that is not known. c may be nil.
func (c *containerSpec) probeKind(command commandHash) string {
	switch {
	case c == nil:
	case c.startup.command == command && !c.shown.startedUp:
		return "startup"
	case c.liveness.command == command:
		return "liveness"
	case c.readiness.command == command:
		return "readiness"
	}
	return ""
}

func containersOf(pod *corev1.Pod) (containers map[string]*containerSpec, memoryLimits []int64) {
	containers = map[string]*containerSpec{}
	for i := range pod.Spec.InitContainers {
		c := &pod.Spec.InitContainers[i]
		spec := newContainerSpec(pod, c, journal.Init)
		if c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			spec.role = journal.Native
		}
		containers[c.Name], memoryLimits = spec, append(memoryLimits, c.Resources.Limits.Memory().Value())
	}
	for i := range pod.Spec.Containers {
		c := &pod.Spec.Containers[i]
		containers[c.Name], memoryLimits = newContainerSpec(pod, c, journal.Regular), append(memoryLimits, c.Resources.Limits.Memory().Value())
	}
	for i := range pod.Spec.EphemeralContainers {
		containers[pod.Spec.EphemeralContainers[i].Name] = &containerSpec{role: journal.Ephemeral, restartPolicy: string(corev1.RestartPolicyNever)}
	}
	for _, statuses := range [...][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for i := range statuses {
			if status := &statuses[i]; containers[status.Name] != nil {
				_, id, _ := strings.Cut(status.ContainerID, "://")
				containers[status.Name].shown = shownRun{id, status.State.Running != nil, status.Started != nil && *status.Started}
			}
		}
	}
	return containers, memoryLimits
}

func newContainerSpec(pod *corev1.Pod, c *corev1.Container, role journal.Role) *containerSpec {
	spec := &containerSpec{
		role: role, restartPolicy: string(pod.Spec.RestartPolicy),
		liveness: newProbe(pod, c, c.LivenessProbe), startup: newProbe(pod, c, c.StartupProbe), readiness: newProbe(pod, c, c.ReadinessProbe),
		image: hashOf([]string{c.Image}),
	}
	for _, rule := range c.RestartPolicyRules {
		spec.restartRules = append(spec.restartRules, *rule.DeepCopy())
	}
	if c.RestartPolicy != nil {
		spec.restartPolicy = string(*c.RestartPolicy)
	}
	if c.Lifecycle != nil {
		spec.postStart = hookHandler(c.Lifecycle.PostStart)
	}
	var size []string
	for _, policy := range c.ResizePolicy {
		if policy.RestartPolicy == corev1.RestartContainer {
			request, limit := c.Resources.Requests[policy.ResourceName], c.Resources.Limits[policy.ResourceName]
			size = append(size, fmt.Sprint(request.MilliValue(), limit.MilliValue()))
		}
	}
	spec.size = hashOf(size)
	return spec
}

func newProbe(pod *corev1.Pod, c *corev1.Container, p *corev1.Probe) (kept probe) {
	switch {
	case p == nil:
		return kept
	case p.Exec != nil:
		kept.handler, kept.command, kept.threshold = "exec", hashOf(p.Exec.Command), int64(p.FailureThreshold)
		kept.expands = slices.ContainsFunc(p.Exec.Command, func(word string) bool { return strings.Contains(word, "$(") || strings.Contains(word, "$$") })
	case p.HTTPGet != nil:
		kept.handler = "httpGet"
	case p.TCPSocket != nil:
		kept.handler = "tcpSocket"
	default:
		kept.handler = "grpc"
	}
	if kept.network = newNetworkProbe(pod, c, p); p.TerminationGracePeriodSeconds != nil {
		kept.grace = new(*p.TerminationGracePeriodSeconds)
	}
	return kept
}

func hookHandler(hook *corev1.LifecycleHandler) string {
	switch {
	case hook == nil:
		return ""
	case hook.Exec != nil:
		return "exec"
	case hook.Sleep != nil:
		return "sleep"
	case hook.HTTPGet != nil:
		return "httpGet"
	}
	return "tcpSocket"
}
