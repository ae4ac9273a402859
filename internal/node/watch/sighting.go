package watch

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/crishim/crishim/internal/node/pods"
)

// sighting keeps the few fields of a pod that rules need. A mirror pod needs no
// care: its UID is not its static pod's, so it matches no sandbox.
func sighting(pod *corev1.Pod, gone bool) pods.Sighting {
	s := pods.Sighting{Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID), Gone: gone}
	s.Annotations = pods.OwnAnnotations(func(key string) string { return pod.Annotations[key] })
	s.BeforeKill = pods.ReadBeforeKill(maps.Keys(pod.Annotations), func(key string) string { return pod.Annotations[key] })
	s.Misspelt = pods.Misspelt(maps.Keys(pod.Annotations))
	if pod.Spec.TerminationGracePeriodSeconds != nil {
		s.SpecGrace = *pod.Spec.TerminationGracePeriodSeconds
	}
	if pod.DeletionTimestamp != nil {
		s.Grace = pod.DeletionGracePeriodSeconds
	}
	for i := range pod.Spec.Containers {
		c := &pod.Spec.Containers[i]
		s.Probes = append(s.Probes, kubeletsRequests(c)...)
		if s.Regular = append(s.Regular, c.Name); finishedForGood(pod, c) && !mayAllRestart(pod) {
			s.Finished = append(s.Finished, c.Name)
		}
	}
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			s.Native, s.Probes = append(s.Native, c.Name), append(s.Probes, kubeletsRequests(c)...)
		}
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if hooks := c.Lifecycle; hooks != nil && hooks.PostStart != nil && hooks.PostStart.Exec != nil {
			s.ExecPostStart = append(s.ExecPostStart, c.Name)
		}
	}
	return s
}

// kubeletsRequests returns those that the kubelet makes of a deleted pod's container.
func kubeletsRequests(c *corev1.Container) []pods.Probe {
	requests := readinessProbe(c)
	if c.Lifecycle != nil && c.Lifecycle.PreStop != nil && c.Lifecycle.PreStop.HTTPGet != nil {
		const once = 24 * time.Hour
		requests = append(requests, pods.Probe{Port: PortNumber(c, c.Lifecycle.PreStop.HTTPGet.Port), Every: once})
	}
	return requests
}

// PortNumber returns the number of a port that may be given by its name, or 0 if the container has none such.
func PortNumber(c *corev1.Container, port intstr.IntOrString) int {
	for _, named := range c.Ports {
		if port.Type == intstr.String && named.Name == port.StrVal {
			return int(named.ContainerPort)
		}
	}
	return port.IntValue()
}

// ObjectOf is what the rules would know of a pod from the watch.
func ObjectOf(pod *corev1.Pod) pods.Object { return sighting(pod, false).Object }

// readinessProbe returns the container's, if it has one that comes over the network, once for each connection that it may make.
func readinessProbe(c *corev1.Container) []pods.Probe {
	var port intstr.IntOrString
	dials := 1
	switch probe := c.ReadinessProbe; {
	case probe == nil:
		return nil
	case probe.HTTPGet != nil:
		port = probe.HTTPGet.Port
	case probe.TCPSocket != nil:
		port = probe.TCPSocket.Port
	case probe.GRPC != nil:
		port, dials = intstr.FromInt32(probe.GRPC.Port), grpcDials(min(probe.TimeoutSeconds, probe.PeriodSeconds))
		if probe.TimeoutSeconds > probe.PeriodSeconds/2 { // the tries of two probes may fall into one period
			dials = 2*dials - 1
		}
	default:
		return nil
	}
	return slices.Repeat([]pods.Probe{{Port: PortNumber(c, port), Every: time.Duration(c.ReadinessProbe.PeriodSeconds) * time.Second}}, dials)
}

// grpcDials is how often one gRPC probe may try a closed port in so many seconds. It tries again
// after 1 s, and then after pauses that grow by 1.6, less up to a fifth at random.
func grpcDials(seconds int32) int {
	dials := 1
	for next, pause := 1.0, 1.6; next < float64(seconds); next, pause = next+0.8*pause, 1.6*pause {
		dials++
	}
	return dials
}

// finishedForGood reports whether a container has exited and will not be restarted.
func finishedForGood(pod *corev1.Pod, c *corev1.Container) bool {
	i := slices.IndexFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == c.Name })
	if i < 0 {
		return false
	}
	exit := pod.Status.ContainerStatuses[i].State.Terminated
	if exit == nil || exit.Reason == "ContainerStatusUnknown" || exit.Reason == "RestartingAllContainers" ||
		slices.ContainsFunc(c.RestartPolicyRules, func(r corev1.ContainerRestartRule) bool { return mayRestart(r, exit.ExitCode) }) {
		return false
	}
	policy := pod.Spec.RestartPolicy
	if c.RestartPolicy != nil {
		policy = corev1.RestartPolicy(*c.RestartPolicy)
	}
	return policy == corev1.RestartPolicyNever || (policy == corev1.RestartPolicyOnFailure && exit.ExitCode == 0)
}

// mayAllRestart reports whether the kubelet is restarting all of a pod's containers, or will at some
// container's exit. That runs a finished app again, and stopping a sidecar could be what sets it off.
func mayAllRestart(pod *corev1.Pod) bool {
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		var exit *corev1.ContainerStateTerminated
		if i := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == c.Name }); i >= 0 {
			exit = statuses[i].State.Terminated
		}
		for _, rule := range c.RestartPolicyRules {
			if rule.Action == corev1.ContainerRestartRuleActionRestartAllContainers && (exit == nil || mayRestart(rule, exit.ExitCode)) {
				return true
			}
		}
	}
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.AllContainersRestarting && c.Status == corev1.ConditionTrue
	})
}

// mayRestart is true for a rule that it does not understand.
func mayRestart(rule corev1.ContainerRestartRule, code int32) bool {
	if rule.ExitCodes == nil {
		return true
	}
	listed := slices.Contains(rule.ExitCodes.Values, code)
	switch rule.ExitCodes.Operator {
	case corev1.ContainerRestartRuleOnExitCodesOpIn:
		return listed
	case corev1.ContainerRestartRuleOnExitCodesOpNotIn:
		return !listed
	}
	return true
}
