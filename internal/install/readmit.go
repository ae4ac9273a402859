package install

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/version"
	podresource "k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// forecast is what a restart of the kubelet would do to its pods, which it
// admits anew as if they had just been scheduled.
type forecast struct {
	// rejected has "NAMESPACE/NAME: why" for each pod that it would kill.
	rejected []string
	// unready are the pods that would leave their Services until their probes pass again.
	unready []string
	// ending are the pods that would get their preStop hooks and their grace again.
	ending []string
	// unknown says why the pods could not be looked at.
	unknown error
}

// keepsReadiness is the first kubelet that leaves a probed pod Ready across a restart.
var keepsReadiness = version.MajorMinor(1, 35)

// readmit follows the kubelet: static pods first, then the others by age, each
// beside those that have been admitted before it.
func readmit(node *corev1.Node, pods []corev1.Pod) (f forecast) {
	pods = slices.Clone(pods)
	slices.SortStableFunc(pods, func(a, b corev1.Pod) int {
		if isStatic(&a) != isStatic(&b) {
			return map[bool]int{true: -1, false: 1}[isStatic(&a)]
		}
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
	kubeletVersion, err := version.ParseGeneric(node.Status.NodeInfo.KubeletVersion)
	dropsReadiness := err != nil || kubeletVersion.LessThan(keepsReadiness)

	free := node.Status.Allocatable.DeepCopy()
	for i := range pods {
		pod := &pods[i]
		if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		why := misfit(node, pod)
		if why == "" {
			why = takeResources(free, pod)
		}
		switch name := pod.Namespace + "/" + pod.Name; {
		case pod.DeletionTimestamp != nil:
			f.ending = append(f.ending, name)
		case why != "":
			f.rejected = append(f.rejected, name+": "+why)
		case dropsReadiness && isReady(pod) && isProbed(pod):
			f.unready = append(f.unready, name)
		}
	}
	return f
}

// misfit says why a pod no longer belongs on a node, if it does not.
func misfit(node *corev1.Node, pod *corev1.Pod) string {
	if os, labelled := pod.Labels[corev1.LabelOSStable]; labelled && os != "linux" {
		return fmt.Sprintf("its label %s is %q", corev1.LabelOSStable, os)
	}
	if matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); !matches {
		return "its nodeSelector or node affinity no longer matches the node's labels"
	}
	evicts := func(taint *corev1.Taint) bool { return taint.Effect == corev1.TaintEffectNoExecute }
	if taint, found := scheduling.FindMatchingUntoleratedTaint(logr.Discard(), node.Spec.Taints, pod.Spec.Tolerations, evicts, true); found && !isStatic(pod) {
		return "it does not tolerate the taint " + taint.ToString()
	}
	if isCritical(pod) {
		return ""
	}
	for _, condition := range node.Status.Conditions {
		if condition.Status == corev1.ConditionTrue && keepsOut(condition.Type, pod) {
			return "the node has " + string(condition.Type) + ", under which it may be turned away"
		}
	}
	return ""
}

// keepsOut follows the eviction manager, whose first look at the node races with the admissions.
func keepsOut(condition corev1.NodeConditionType, pod *corev1.Pod) bool {
	if condition == corev1.NodeMemoryPressure {
		taint := &corev1.Taint{Key: corev1.TaintNodeMemoryPressure, Effect: corev1.TaintEffectNoSchedule}
		return pod.Status.QOSClass == corev1.PodQOSBestEffort && !scheduling.TolerationsTolerateTaint(logr.Discard(), pod.Spec.Tolerations, taint, true)
	}
	return condition == corev1.NodeDiskPressure || condition == corev1.NodePIDPressure
}

// takeResources takes a pod's requests from free, or says which does not fit.
// Extended resources are left out: a running container keeps its devices, also
// those that the node no longer counts.
func takeResources(free corev1.ResourceList, pod *corev1.Pod) string {
	requests := podresource.PodRequests(asAllocated(pod), podresource.PodResourcesOptions{})
	requests[corev1.ResourcePods] = resource.MustParse("1")
	maps.DeleteFunc(requests, func(name corev1.ResourceName, _ resource.Quantity) bool {
		_, counted := free[name]
		return !counted || strings.Contains(string(name), "/")
	})
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if asked, left := requests[name], free[name]; asked.Cmp(left) > 0 {
			why := fmt.Sprintf("it requests %s of %s, and older pods leave %s", &asked, name, &left)
			if isCritical(pod) {
				why += "; as it is critical, others would be evicted in its place"
			}
			return why
		}
	}
	for name, asked := range requests {
		left := free[name]
		left.Sub(asked)
		free[name] = left
	}
	return ""
}

// asAllocated returns a pod with the requests that it has, and not those of a resize that waits.
func asAllocated(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
			i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == status.Name })
			if i >= 0 && status.AllocatedResources != nil {
				containers[i].Resources.Requests = status.AllocatedResources
			}
		}
	}
	return pod
}

func isStatic(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror
}

func isCritical(pod *corev1.Pod) bool {
	const systemClusterCritical = 2_000_000_000
	return isStatic(pod) || (pod.Spec.Priority != nil && *pod.Spec.Priority >= systemClusterCritical)
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// isProbed needs no test for native sidecars: other init containers may have no probes.
func isProbed(pod *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		return c.ReadinessProbe != nil || c.StartupProbe != nil
	})
}
