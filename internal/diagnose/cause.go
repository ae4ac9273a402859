package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/stop/machine"
)

const (
	askEvents = "The pod's Events, or the kubelet's log, would tell"
	askWatch  = "crishim learns that from the API server: give it --kubeconfig. The pod's Events would tell too"
	askKernel = "The kernel's log would tell"
)

// probably returns the word for a sentence on what is inferred, and the certainty that goes with it.
func probably(inferred bool) (string, api.Certainty) {
	if inferred {
		return "probably ", api.Probably
	}
	return "", api.Known
}

// podCause needs the final runs.
func (d *diagnosis) podCause() api.Cause {
	switch {
	case d.cause.code != "":
		return causeOfPod(d.cause, d.deletion)
	case d.deleted():
		cause := causeOfPod(evidence{code: journal.CauseDeleted}, d.deletion)
		cause.Evidence += "; whether that was an eviction or a preemption is unknown"
		return cause
	case d.lostWithNode():
		return d.runs[len(d.runs)-1].Cause
	case d.byItself:
		var decisive *run
		for _, r := range d.final {
			if !r.stopped() && !r.Sidecar && (decisive == nil || decisive.exitedWith(0)) {
				decisive = r
			}
		}
		if decisive != nil {
			return decisive.Cause
		}
	}
	// Where nothing restarts, the stop of the last container ends the pod.
	for _, r := range slices.Backward(d.final) {
		if r.stopped() && r.cause.code != "" && (r.restartPolicy == "Never" || (r.restartPolicy == "" && len(d.final) == 1)) {
			return r.Cause
		}
	}
	if !d.lateDelete.at.IsZero() {
		return api.Cause{
			Code: api.Deleted, Certainty: api.Probably, Text: "The pod was probably stopped because it was deleted", WouldTell: askEvents,
			Evidence: "The watch showed a delete, but only after the pod had been stopped",
		}
	}
	if d.static {
		return api.Cause{
			Code: api.SpecChanged, Certainty: api.Probably, Text: "The static pod's manifest was probably changed or removed",
			Evidence: "The kubelet stopped the whole pod, and no API call can stop a static one", WouldTell: "The kubelet's log would tell",
		}
	}
	unknown := api.Cause{Code: api.Unknown, Certainty: api.NotKnown, Text: "Why the pod ended is unknown", WouldTell: askEvents}
	watched := slices.ContainsFunc(d.runs, func(r *run) bool { return r.Role != "" })
	switch {
	case len(d.finalizers) > 0:
		unknown.Text = "The pod was deleted after its containers had ended, and why they did is unknown"
	case watched && d.options.Now.Sub(d.last) < time.Minute+d.e.Grace(), watched && !d.e.Over:
		unknown.Evidence = "No delete is on record. The API server learns of a node's eviction, a deadline or a shutdown only after the containers have stopped"
		if !d.e.Over {
			unknown.WouldTell = "Ask again once they have. " + askEvents
		}
	case !watched && slices.ContainsFunc(d.runs, func(r *run) bool { return r.profiled }):
		unknown.WouldTell = askWatch
	}
	return unknown
}

func causeOfPod(why evidence, d deletion) api.Cause {
	known := func(code api.CauseCode, text, evidence string) api.Cause {
		return api.Cause{Code: code, Certainty: api.Known, Text: text, Evidence: evidence}
	}
	switch why.code {
	case journal.CauseDeleted:
		if d.grace == 0 {
			return known(api.Deleted, "The pod was force-deleted", "The API server showed a delete with a grace of 0")
		}
		return known(api.Deleted, "The pod was deleted", "The API server showed the delete")
	case journal.CauseEvictionAPI:
		return known(api.EvictedByAPI, "The pod was evicted through the API, as by a drain or an autoscaler", "Its DisruptionTarget condition said EvictionByEvictionAPI")
	case journal.CauseScheduler:
		return known(api.Preempted, "The scheduler preempted the pod for one of higher priority", "Its DisruptionTarget condition said PreemptionByScheduler")
	case journal.CauseTaint:
		return known(api.EvictedByTaint, "The pod was evicted for a NoExecute taint that it does not tolerate", "Its DisruptionTarget condition said DeletionByTaintManager")
	case journal.CauseDeviceTaint:
		cause := known(api.EvictedByTaint, "The pod was evicted because a device that it uses has a NoExecute taint", "Its DisruptionTarget condition said DeletionByDeviceTaintManager")
		cause.Detail = "device"
		return cause
	case journal.CauseCriticalPod:
		return known(api.Preempted, "The kubelet preempted the pod to make room for a critical one", "Its status said so")
	case journal.CauseNodeShutdown:
		return known(api.NodeShutdown, "The pod was stopped because the node was shutting down", "Its status said so")
	case journal.CauseRejected:
		cause := known(api.Rejected, "The kubelet rejected the pod, as it does one that does not fit the node", "Its status was Failed, with a reason from the kubelet")
		cause.WouldTell = "The pod's status has that reason"
		return cause
	case journal.CauseSandboxLost:
		return known(api.SandboxLost, "The pod lost its sandbox, so the kubelet stopped all its containers", "The runtime reported the sandbox as not ready, and no caller had stopped it")
	case journal.CauseDeadline:
		cause := known(api.DeadlineExceeded, "The pod ran past its activeDeadlineSeconds", "Its status gave the reason DeadlineExceeded")
		if why.seconds != nil {
			cause.Text += fmt.Sprintf(" of %d", *why.seconds)
		}
		return cause
	case journal.CauseNodeEviction:
		cause := known(api.EvictedByNode, "The node evicted the pod", "Its status said so")
		if why.inferred {
			cause.Certainty, cause.Text, cause.WouldTell = api.Probably, "The node probably evicted the pod", askEvents
			cause.Evidence = "It has such a limit, and the kubelet stopped it within 2 s with no delete. Its status is Succeeded, because the kubelet drops the reason when all containers exit with 0"
		}
		cause.Detail, cause.LimitBytes = string(why.resource), why.limit
		if eviction, ok := evictions[why.resource]; !ok {
			cause.Text, cause.WouldTell = cause.Text+", and for what is unknown", "The message in the pod's status would tell"
		} else if cause.Text += ", because " + eviction.because; why.limit > 0 {
			cause.Text += " of " + display.Bytes(why.limit)
		}
		return cause
	}
	return api.Cause{Code: api.Unknown, Certainty: api.NotKnown, Text: "The pod ended for a cause that this crishim does not know", WouldTell: "A newer crishim would tell"}
}

var evictions = map[journal.Resource]struct {
	because string
	advice  remedy
}{
	journal.NodeMemory:       {"the node was low on memory", requestMemory},
	journal.NodeStorage:      {"the node was low on disk space", requestStorage},
	journal.NodeInodes:       {"the node was low on inodes", findSmallFiles},
	journal.NodePIDs:         {"the node was low on process IDs", findProcessLeak},
	journal.EmptyDirSize:     {"an emptyDir volume passed its size limit", raiseSizeLimit},
	journal.ContainerStorage: {"a container passed its ephemeral-storage limit", raiseStorageLimit},
	journal.PodStorage:       {"it passed its containers' total ephemeral-storage limit", raiseStorageLimits},
	journal.AnyStorage:       {"it passed one of its storage limits", raiseStorageLimits},
}

// causeInEnding chooses between a container's own cause and its pod's.
func (d *diagnosis) causeInEnding(r *run) api.Cause {
	pod := d.e.Cause
	switch {
	case r.OOM, r.exitKind == journal.ExitStartError, r.exitKind == journal.ExitLost:
		return r.Cause
	case d.byItself && (r.stopped() || !r.exited()):
		stopper := "The kubelet"
		if r.stoppedBy == machine.StopOnCompletion {
			stopper = "crishim"
		}
		return api.Cause{Code: api.AppFinished, Certainty: api.Known, Text: fmt.Sprintf("%s stopped %s, because the app had finished", stopper, r.Container)}
	case r.stopped() && r.cause.code != "" && d.deleted() && r.asked().Before(d.deletion.at.Add(-time.Second)):
		return r.Cause // it was being restarted when the delete came
	case r.stopped(), !r.exited(), pod.Code == api.SandboxLost && r.exitedWith(killedCode):
		return pod
	case d.deleted() && r.Exit.After(d.deletion.at) && (r.exitedWith(0) || !r.unasked):
		return pod // its hook may have ended it
	}
	return r.Cause
}

// ownCause says why a settled run died, from its own records alone.
func (r *run) ownCause() api.Cause { return r.blameVolume(r.plainCause()) }

func (r *run) plainCause() api.Cause {
	name := r.Container
	switch {
	case r.exitKind == journal.ExitStartError:
		return api.Cause{Code: api.StartFailed, Certainty: api.Known, Text: name + " could not be started", Evidence: "The runtime reported StartError", WouldTell: "The pod's status has the runtime's message"}
	case r.exitKind == journal.ExitLost:
		return api.Cause{
			Code: api.NodeRestarted, Certainty: api.Probably, Text: name + " probably died when the node restarted",
			Evidence: "The runtime found it gone, and has no exit code of its own", WouldTell: "The node's uptime would tell",
		}
	case r.OOM:
		word, certainty := probably(r.ChildKills > 0) // the runtime's word may be about the child
		return api.Cause{Code: api.OutOfMemory, Certainty: certainty, LimitBytes: r.MemoryLimit, Text: name + " " + word + "ran out of memory" + r.againstLimit(), Evidence: "The runtime reported OOMKilled"}
	case r.stopped():
		return r.stopCause()
	case !r.exited():
		return api.Cause{Code: api.NoDeath, Certainty: api.Known, Text: "The log has no exit of " + name}
	case r.ExitCode == nil:
		return api.Cause{Code: api.Unknown, Certainty: api.NotKnown, Text: "Why " + name + " died is unknown", WouldTell: askEvents}
	}
	return r.exitCause()
}

func (r *run) againstLimit() string {
	switch {
	case r.MemoryLimit > 0:
		return ", with a limit of " + display.Bytes(r.MemoryLimit)
	case r.profiled:
		return "; it has no limit of its own, so its pod's or the node's memory ran out"
	}
	return ", against a limit that is unknown"
}

func (r *run) childCause() api.Cause {
	cause := api.Cause{
		Code: api.ChildOutOfMem, Certainty: api.Known, LimitBytes: r.MemoryLimit, Evidence: "The runtime reported OOMKilled, though the container did not die of it",
		Text: fmt.Sprintf("The kernel killed %s in %s for memory%s", display.Count(r.ChildKills, "process"), r.Container, r.againstLimit()),
	}
	if !r.childKilled.IsZero() {
		cause.Evidence = "Its cgroup's oom_kill count rose while it lived on"
	}
	return cause
}

// exitCause is for a container of which no stop is on record.
func (r *run) exitCause() api.Cause {
	name, code := r.Container, *r.ExitCode
	word, certainty := probably(!r.unasked)
	cause := api.Cause{Certainty: certainty, Evidence: "Nothing had asked it to stop"}
	if !r.unasked {
		cause.Evidence, cause.WouldTell = "No stop of it is on record, but the record is not whole", askEvents
	}
	switch {
	case code == 0 && r.Role == api.Init && !r.setUp():
		cause = r.childCause()
		cause.Evidence = "The runtime reported OOMKilled. The kubelet takes such an init container for failed, although it exited with 0"
	case code == 0:
		cause.Code, cause.Text = api.Finished, name+" "+word+"finished, with exit code 0"
	case r.ChildKills > 0 && (r.childKilled.IsZero() || r.Exit.Sub(r.childKilled) < kubeletLag):
		cause = r.childCause()
		cause.Certainty, cause.WouldTell = api.Probably, "Its own log would tell"
		cause.Text = fmt.Sprintf("%s exited with code %d, probably because the kernel had killed a process in it for memory%s", name, code, r.againstLimit())
	case !r.unasked && (code == killedCode || code == terminatedCode):
		cause.Code, cause.Certainty, cause.Text = api.Unknown, api.NotKnown, fmt.Sprintf("%s ended with %s, and why is unknown", name, exitWords(code))
	case code == killedCode && r.MemoryLimit > 0:
		cause.Code, cause.Certainty, cause.LimitBytes, cause.WouldTell = api.OutOfMemory, api.Probably, r.MemoryLimit, askKernel
		cause.Text = name + " probably ran out of memory" + r.againstLimit()
		cause.Evidence = "It exited with " + exitWords(code) + ", and nothing had asked it to stop. The runtime did not report OOMKilled"
	case code == killedCode || code == terminatedCode: // a signal from outside is no crash
		cause.Code, cause.Certainty, cause.Text = api.Unknown, api.NotKnown, fmt.Sprintf("%s ended with %s, and why is unknown", name, exitWords(code))
		cause.Evidence, cause.WouldTell = "Nothing had asked the runtime to stop it", "Its own log, or the kernel's log, would tell"
	default:
		cause.Code, cause.Text = api.Crashed, fmt.Sprintf("%s %scrashed, with %s", name, word, exitWords(code))
	}
	return cause
}

// signals are those that commonly end a process, by the exit code that they give it on Linux.
var signals = map[int32]string{130: "SIGINT", 131: "SIGQUIT", 132: "SIGILL", 134: "SIGABRT", 135: "SIGBUS", 136: "SIGFPE", killedCode: "SIGKILL", 139: "SIGSEGV", 141: "SIGPIPE", terminatedCode: "SIGTERM"}

func exitWords(code int32) string {
	if signal := signals[code]; signal != "" {
		return fmt.Sprintf("exit code %d (%s)", code, signal)
	}
	return fmt.Sprintf("exit code %d", code)
}

// stopCause is for a container that was stopped while its pod was not.
func (r *run) stopCause() api.Cause {
	// soon is within the time that the restarts of its siblings, which come one after another, may take.
	const soon = 5 * time.Minute
	why, since := r.cause, r.asked().Sub(r.cause.at)
	stale := why.changesSpec() && since > soon
	why.inferred = why.inferred || stale
	word, certainty := probably(why.inferred)
	cause := api.Cause{Certainty: certainty, Detail: why.handler, ExitCode: why.exitCode}
	var because string
	switch why.code {
	case journal.CauseLiveness:
		cause.Code, because = api.LivenessFailed, "its "+why.handler+" liveness probe failed"
	case journal.CauseStartup:
		cause.Code, because = api.StartupFailed, "its "+why.handler+" startup probe failed"
	case journal.CauseProbe:
		cause.Code, because = api.ProbeFailed, "an exec probe failed, of a kind that is unknown"
	case journal.CausePostStart:
		cause.Code, because = api.PostStartFailed, "its "+why.handler+" postStart hook failed"
	case journal.CauseImageChange:
		cause.Code, because, cause.Evidence = api.SpecChanged, "its image was changed", "The API server showed the change"
	case journal.CauseResize:
		cause.Code, because, cause.Evidence = api.SpecChanged, "it was resized", "The API server showed the change, and its resizePolicy asks for a restart"
	case journal.CauseRestartAll:
		cause.Code, because = api.RestartedAll, "the kubelet restarted all containers when "+why.other+" exited"
		cause.Evidence = "The restartPolicyRules of " + why.other + " say RestartAllContainers for that code"
	default:
		cause = api.Cause{Code: api.Unknown, Certainty: api.NotKnown, Text: "Why " + r.Container + " was stopped is unknown", WouldTell: askEvents}
		cause.Evidence = "A probe, a changed image, a person with crictl and the start of an eviction can all look so"
		if r.profiled && r.Role == "" {
			cause.WouldTell = askWatch
		}
		return cause
	}
	if why.exitCode != nil {
		because += fmt.Sprintf(", with exit code %d", *why.exitCode)
	}
	cause.Text = fmt.Sprintf("%s was %sstopped because %s", r.Container, word, because)
	cause.Evidence = cmp.Or(cause.Evidence, why.ofProbeOrHook())
	if stale {
		cause.Evidence += ", but that was " + display.Span(since) + " before the stop"
	}
	if why.inferred {
		cause.WouldTell = askEvents
	}
	return cause
}

func (why evidence) ofProbeOrHook() string {
	switch {
	case why.handler != "exec":
		return "The kubelet stopped it alone, and nothing else explains that. Such a probe or hook makes no call that crishim sees"
	case why.code == journal.CausePostStart && why.exitCode == nil:
		return "The runtime could not run the hook, as when its program does not exist"
	case why.code == journal.CausePostStart:
		return "The runtime returned that code"
	case why.exitCode == nil:
		return "It had failed " + display.Count(why.count, "time") + " in a row, and the last time it timed out or could not be run"
	}
	return "It had failed " + display.Count(why.count, "time") + " in a row"
}
