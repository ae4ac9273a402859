package witness

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
)

const (
	maxFinalizers = 8
	// recentFailure is how long ago a pod may have failed, when the watch first shows it, for that to be news.
	recentFailure = 5 * time.Minute
)

// SawPod takes in one event of the watch. It keeps no reference to the pod.
func (w *Witness) SawPod(pod *corev1.Pod, gone bool) {
	containers, memoryLimits := containersOf(pod)
	// A mirror pod has its static pod's spec, and that pod's UID in an annotation.
	uid, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	if !static {
		uid = string(pod.UID)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	spec := w.specs[uid]
	if spec == nil {
		if len(w.specs) >= maxSpecs {
			return
		}
		spec = &podSpec{
			pod:    pods.Pod{Namespace: pod.Namespace, Name: pod.Name, UID: uid, Workload: pods.WorkloadOf(pod.Name, pod.Labels)},
			failed: over(pod) && time.Since(lastExit(pod)) > recentFailure,
		}
		w.specs[uid] = spec
	}
	before := spec.containers
	spec.static, spec.containers, spec.memoryLimits, spec.seen, spec.gone = static, containers, memoryLimits, time.Now(), gone
	spec.resizePending = resizePending(pod)
	if w.node = pod.Spec.NodeName; static { // deleting a mirror pod stops nothing
		return
	}
	spec.owner = ownerOf(pod)
	w.noteChanges(spec, before)
	cause, found := nodesCause(pod)
	if !found && spec.rushed {
		cause, found = silentEviction(pod)
	}
	if found && !spec.failed {
		spec.failed = true
		w.record(spec.pod, cause)
	}
	if pod.DeletionTimestamp != nil {
		w.noteDeletion(spec, pod, gone)
	}
}

// ownerOf returns a pod's controller, or nil.
func ownerOf(pod *corev1.Pod) *api.Owner {
	ref := metav1.GetControllerOfNoCopy(pod)
	if ref == nil {
		return nil
	}
	revision := cmp.Or(pod.Labels["pod-template-generation"], pod.Labels["controller-revision-hash"])
	return &api.Owner{APIVersion: ref.APIVersion, Kind: ref.Kind, Name: ref.Name, Revision: revision}
}

func over(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// disruption returns a pod's DisruptionTarget condition, if that is true.
func disruption(pod *corev1.Pod) (found corev1.PodCondition) {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.DisruptionTarget && condition.Status == corev1.ConditionTrue {
			found = condition
		}
	}
	return found
}

func lastExit(pod *corev1.Pod) (last time.Time) {
	for _, status := range pod.Status.ContainerStatuses {
		if exit := status.State.Terminated; exit != nil {
			last = grace.Latest(last, exit.FinishedAt.Time)
		}
	}
	return last
}

// noteDeletion needs mu.
func (w *Witness) noteDeletion(spec *podSpec, pod *corev1.Pod, gone bool) {
	finalizers := pod.Finalizers[:min(len(pod.Finalizers), maxFinalizers)]
	if gone {
		finalizers = nil
	}
	if !spec.deleted && !over(pod) { // to delete a pod that is over ends nothing
		cause := journal.Record{Event: journal.Cause, Code: deletionCause(pod), Asked: pod.DeletionGracePeriodSeconds}
		if cause.Asked != nil {
			cause.Asked = new(*cause.Asked)
		}
		var running []subject
		for _, sandbox := range w.sandboxesOf(spec.pod) {
			w.eachRunning(sandbox, func(s subject) { running = append(running, s) })
		}
		cause.Count, cause.Owner = int64(len(running)), spec.owner
		w.record(spec.pod, cause)
		for _, s := range running {
			w.profile(s, "")
			w.holdLog(s)
			w.lookBeforeHTTPHook(s)
		}
	}
	if spec.deleted = true; !slices.Equal(finalizers, spec.finalizers) {
		spec.finalizers = slices.Clone(finalizers)
		w.record(spec.pod, journal.Record{Event: journal.Finalizers, Finalizers: spec.finalizers})
	}
}

func deletionCause(pod *corev1.Pod) journal.Code {
	switch disruption(pod).Reason {
	case "EvictionByEvictionAPI":
		return journal.CauseEvictionAPI
	case corev1.PodReasonPreemptionByScheduler, "PreemptionByKubeScheduler":
		return journal.CauseScheduler
	case "DeletionByTaintManager":
		return journal.CauseTaint
	case "DeletionByDeviceTaintManager":
		return journal.CauseDeviceTaint
	}
	return journal.CauseDeleted
}

// nodesCause returns why the kubelet failed a pod. It tells the API server only once the containers have stopped.
func nodesCause(pod *corev1.Pod) (cause journal.Record, found bool) {
	cause.Event = journal.Cause
	reason, message := pod.Status.Reason, pod.Status.Message
	// A pod whose containers exit with 0 may end as Succeeded, with no reason. Its condition stays.
	if condition := disruption(pod); reason == "" && condition.Reason == corev1.PodReasonTerminationByKubelet {
		switch message = condition.Message; {
		case strings.HasPrefix(message, "Pod was preempted"):
			reason = "Preempting"
		case strings.Contains(message, "node shutdown"):
			reason = "Terminated"
		default:
			reason = "Evicted"
		}
	}
	switch reason {
	case "", "NodeLost": // the latter is not the kubelet's, and stops nothing
		return cause, false
	case "Evicted":
		cause.Code = journal.CauseNodeEviction
		cause.Resource, cause.LimitBytes = evictedFor(message)
	case "DeadlineExceeded":
		if cause.Code = journal.CauseDeadline; pod.Spec.ActiveDeadlineSeconds != nil {
			cause.Asked = new(*pod.Spec.ActiveDeadlineSeconds)
		}
	case "Terminated":
		cause.Code = journal.CauseNodeShutdown
	case "Preempting":
		cause.Code = journal.CauseCriticalPod
	default:
		cause.Code = journal.CauseRejected
		return cause, pod.Status.Phase == corev1.PodFailed
	}
	return cause, true
}

// noteStopTime notes a stop with as little time as an eviction for a storage limit gives. It needs mu.
func (w *Witness) noteStopTime(s subject, timeout int64) {
	if s.spec == nil || s.spec.role != journal.Regular || !s.Running() || grace.Duration(timeout) > grace.Minimum {
		return
	}
	// Where nothing restarts, a probe's stop can end the pod as Succeeded too.
	probeGrace := *cmp.Or(s.spec.liveness.grace, s.spec.startup.grace, &s.Grace)
	if s.spec.restartPolicy == "Always" || !s.explained || (!s.certain && grace.Duration(probeGrace) > grace.Minimum) {
		w.specs[s.pod.UID].rushed = true
	}
}

// silentEviction is for a pod that the kubelet stopped in a rush. An eviction for a storage limit sets
// no condition, and if all containers exit with 0 the kubelet drops its reason too.
func silentEviction(pod *corev1.Pod) (cause journal.Record, found bool) {
	if pod.Status.Phase != corev1.PodSucceeded || pod.DeletionTimestamp != nil {
		return cause, false
	}
	cause = journal.Record{Event: journal.Cause, Code: journal.CauseNodeEviction, Inferred: true}
	for _, volume := range pod.Spec.Volumes {
		if dir := volume.EmptyDir; dir != nil && dir.SizeLimit != nil && dir.SizeLimit.Sign() > 0 {
			cause.Resource = journal.EmptyDirSize
		}
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if !c.Resources.Limits.StorageEphemeral().IsZero() {
			cause.Resource = journal.AnyStorage
		}
	}
	return cause, cause.Resource != ""
}

// evictions are the kubelet's messages. A group is the limit that was passed.
var evictions = map[journal.Resource]*regexp.Regexp{
	journal.NodeMemory:       regexp.MustCompile(`^The node was low on resource: memory|The node had condition: \[MemoryPressure\]`),
	journal.NodeStorage:      regexp.MustCompile(`^The node was low on resource: ephemeral-storage|The node had condition: \[DiskPressure\]`),
	journal.NodeInodes:       regexp.MustCompile(`^The node was low on resource: inodes`),
	journal.NodePIDs:         regexp.MustCompile(`^The node was low on resource: pids|The node had condition: \[PIDPressure\]`),
	journal.EmptyDirSize:     regexp.MustCompile(`^Usage of EmptyDir volume "[^"]*" exceeds the limit "(\w+)"`),
	journal.ContainerStorage: regexp.MustCompile(`^Container \S+ exceeded its local ephemeral storage limit "(\w+)"`),
	journal.PodStorage:       regexp.MustCompile(`^Pod ephemeral local storage usage exceeds the total limit of containers (\w+)`),
}

func evictedFor(message string) (journal.Resource, int64) {
	for what, pattern := range evictions {
		if match := pattern.FindStringSubmatch(message); match != nil {
			limit, _ := resource.ParseQuantity(match[len(match)-1]) // 0 where there is no group
			return what, limit.Value()
		}
	}
	return "", 0
}
