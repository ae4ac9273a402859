package story

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/stop/machine"
)

// Cause is why a container died, or a pod ended.
type Cause struct {
	Code      CauseCode `json:"code"`
	Certainty Certainty `json:"certainty"`
	// Detail is the resource of an eviction, or the kind of a probe or hook.
	Detail string `json:"detail,omitempty"`
	// ExitCode is that of the probe or hook that failed, and LimitBytes the limit that was passed.
	ExitCode   *int32 `json:"exitCode,omitempty"`
	LimitBytes int64  `json:"limitBytes,omitempty"`
	// Text is one sentence. Evidence is what it rests on, and WouldTell where to look if it is not known.
	Text      string `json:"text"`
	Evidence  string `json:"evidence,omitempty"`
	WouldTell string `json:"wouldTell,omitempty"`
}

// Certainty says how far a Cause can be trusted.
type Certainty string

// The certainties.
const (
	Known    Certainty = "known"
	Probably Certainty = "probably"
	NotKnown Certainty = "unknown"
)

// CauseCode is a Cause in a word that programs may match on. docs/causes.md lists them.
type CauseCode string

// Why a whole pod ends.
const (
	Deleted          CauseCode = "deleted"
	EvictedByAPI     CauseCode = "evicted-by-api"
	EvictedByTaint   CauseCode = "evicted-by-taint"
	Preempted        CauseCode = "preempted"
	EvictedByNode    CauseCode = "evicted-by-node"
	DeadlineExceeded CauseCode = "deadline-exceeded"
	NodeShutdown     CauseCode = "node-shutdown"
	Rejected         CauseCode = "rejected"
	SandboxLost      CauseCode = "sandbox-lost"
)

// Why one container dies.
const (
	LivenessFailed  CauseCode = "liveness-probe"
	StartupFailed   CauseCode = "startup-probe"
	ProbeFailed     CauseCode = "probe"
	PostStartFailed CauseCode = "post-start-hook"
	OutOfMemory     CauseCode = "out-of-memory"
	ChildOutOfMem   CauseCode = "child-out-of-memory"
	Crashed         CauseCode = "crashed"
	StartFailed     CauseCode = "start-failed"
	SpecChanged     CauseCode = "spec-changed"
	NodeRestarted   CauseCode = "node-restarted"
	Finished        CauseCode = "finished"
	AppFinished     CauseCode = "app-finished"
	NoDeath         CauseCode = "none"
	Unknown         CauseCode = "unknown"
)

const (
	askEvents = "The pod's Events, or the kubelet's log, would tell"
	askWatch  = "crishim learns that from the API server: give it --kubeconfig. The pod's Events would tell too"
	askKernel = "The kernel's log would tell"
)

// probably returns the word for a sentence on what is inferred, and the certainty that goes with it.
func probably(inferred bool) (string, Certainty) {
	if inferred {
		return "probably ", Probably
	}
	return "", Known
}

// podCause needs the cast.
func (s *telling) podCause() Cause {
	switch {
	case s.cause.code != "":
		return causeOfPod(s.cause, s.deletion)
	case s.deleted():
		cause := causeOfPod(evidence{code: journal.CauseDeleted}, s.deletion)
		cause.Evidence += "; whether that was an eviction or a preemption is unknown"
		return cause
	case s.byItself:
		var decisive *run
		for _, r := range s.cast {
			if !r.stopped() && !r.Sidecar && (decisive == nil || decisive.exitedWith(0)) {
				decisive = r
			}
		}
		if decisive != nil {
			return decisive.Cause
		}
	}
	// Where nothing restarts, the stop of the last container ends the pod.
	for _, r := range slices.Backward(s.cast) {
		if r.stopped() && r.cause.code != "" && (r.restartPolicy == "Never" || (r.restartPolicy == "" && len(s.cast) == 1)) {
			return r.Cause
		}
	}
	if !s.lateDelete.at.IsZero() {
		return Cause{
			Code: Deleted, Certainty: Probably, Text: "The pod was probably stopped because it was deleted", WouldTell: askEvents,
			Evidence: "The watch showed a delete, but only after the pod had been stopped",
		}
	}
	if s.static {
		return Cause{
			Code: SpecChanged, Certainty: Probably, Text: "The static pod's manifest was probably changed or removed",
			Evidence: "The kubelet stopped the whole pod, and no API call can stop a static one", WouldTell: "The kubelet's log would tell",
		}
	}
	unknown := Cause{Code: Unknown, Certainty: NotKnown, Text: "Why the pod ended is unknown", WouldTell: askEvents}
	watched := slices.ContainsFunc(s.runs, func(r *run) bool { return r.Role != "" })
	switch {
	case len(s.finalizers) > 0:
		unknown.Text = "The pod was deleted after its containers had ended, and why they did is unknown"
	case watched && s.options.Now.Sub(s.last) < time.Minute+s.e.Grace(), watched && !s.e.Over:
		unknown.Evidence = "No delete is on record. The API server learns of a node's eviction, a deadline or a shutdown only after the containers have stopped"
		if !s.e.Over {
			unknown.WouldTell = "Ask again once they have. " + askEvents
		}
	case !watched && slices.ContainsFunc(s.runs, func(r *run) bool { return r.profiled }):
		unknown.WouldTell = askWatch
	}
	return unknown
}

func causeOfPod(why evidence, d deletion) Cause {
	known := func(code CauseCode, text, evidence string) Cause {
		return Cause{Code: code, Certainty: Known, Text: text, Evidence: evidence}
	}
	switch why.code {
	case journal.CauseDeleted:
		if d.grace == 0 {
			return known(Deleted, "The pod was force-deleted", "The API server showed a delete with a grace of 0")
		}
		return known(Deleted, "The pod was deleted", "The API server showed the delete")
	case journal.CauseEvictionAPI:
		return known(EvictedByAPI, "The pod was evicted through the API, as by a drain or an autoscaler", "Its DisruptionTarget condition said EvictionByEvictionAPI")
	case journal.CauseScheduler:
		return known(Preempted, "The scheduler preempted the pod for one of higher priority", "Its DisruptionTarget condition said PreemptionByScheduler")
	case journal.CauseTaint:
		return known(EvictedByTaint, "The pod was evicted for a NoExecute taint that it does not tolerate", "Its DisruptionTarget condition said DeletionByTaintManager")
	case journal.CauseCriticalPod:
		return known(Preempted, "The kubelet preempted the pod to make room for a critical one", "Its status said so")
	case journal.CauseNodeShutdown:
		return known(NodeShutdown, "The pod was stopped because the node was shutting down", "Its status said so")
	case journal.CauseRejected:
		cause := known(Rejected, "The kubelet rejected the pod, as it does one that does not fit the node", "Its status was Failed, with a reason from the kubelet")
		cause.WouldTell = "The pod's status has that reason"
		return cause
	case journal.CauseSandboxLost:
		return known(SandboxLost, "The pod lost its sandbox, so the kubelet stopped all its containers", "The runtime reported the sandbox as not ready, and no caller had stopped it")
	case journal.CauseDeadline:
		cause := known(DeadlineExceeded, "The pod ran past its activeDeadlineSeconds", "Its status gave the reason DeadlineExceeded")
		if why.seconds != nil {
			cause.Text += fmt.Sprintf(" of %d", *why.seconds)
		}
		return cause
	case journal.CauseNodeEviction:
		cause := known(EvictedByNode, "The node evicted the pod", "Its status said so")
		cause.Detail, cause.LimitBytes = string(why.resource), why.limit
		if eviction, ok := evictions[why.resource]; !ok {
			cause.Text, cause.WouldTell = cause.Text+", and for what is unknown", "The message in the pod's status would tell"
		} else if cause.Text += ", because " + eviction.because; why.limit > 0 {
			cause.Text += " of " + display.Bytes(why.limit)
		}
		return cause
	}
	return Cause{Code: Unknown, Certainty: NotKnown, Text: "The pod ended for a cause that this crishim does not know", WouldTell: "A newer crishim would tell"}
}

var evictions = map[journal.Resource]struct{ because, advice string }{
	journal.NodeMemory:       {"the node was low on memory", "Set its memory request to what it uses: the node first evicts pods that use more than they request"},
	journal.NodeStorage:      {"the node was low on disk space", "Set its ephemeral-storage request to what it uses, or write less to the node's disk"},
	journal.NodeInodes:       {"the node was low on inodes", "Find what makes many small files on the node"},
	journal.NodePIDs:         {"the node was low on process IDs", "Find what leaks processes on the node, and set the kubelet's podPidsLimit"},
	journal.EmptyDirSize:     {"an emptyDir volume passed its size limit", "Raise the volume's sizeLimit, or write less to it"},
	journal.ContainerStorage: {"a container passed its ephemeral-storage limit", "Raise that limit, or write less: logs count too"},
	journal.PodStorage:       {"it passed its containers' total ephemeral-storage limit", "Raise those limits, or write less: logs and emptyDir volumes count too"},
}

// causeInEnding chooses between a container's own cause and its pod's.
func (s *telling) causeInEnding(r *run) Cause {
	pod := s.e.Cause
	switch {
	case r.OOM, r.exitKind == journal.ExitStartError, r.exitKind == journal.ExitLost:
		return r.Cause
	case s.byItself && (r.stopped() || !r.exited()):
		stopper := "The kubelet"
		if r.stoppedBy == machine.StopOnCompletion {
			stopper = "crishim"
		}
		return Cause{Code: AppFinished, Certainty: Known, Text: fmt.Sprintf("%s stopped %s, because the app had finished", stopper, r.Container)}
	case r.stopped() && r.cause.code != "" && s.deleted() && r.asked().Before(s.deletion.at.Add(-time.Second)):
		return r.Cause // it was being restarted when the delete came
	case r.stopped(), !r.exited(), pod.Code == SandboxLost && r.exitedWith(killedCode):
		return pod
	case s.deleted() && r.Exit.After(s.deletion.at) && (r.exitedWith(0) || !r.unasked):
		return pod // its hook may have ended it
	}
	return r.Cause
}

// ownCause says why a settled run died, from its own records alone.
func (r *run) ownCause() Cause {
	name := r.Container
	switch {
	case r.exitKind == journal.ExitStartError:
		return Cause{Code: StartFailed, Certainty: Known, Text: name + " could not be started", Evidence: "The runtime reported StartError", WouldTell: "The pod's status has the runtime's message"}
	case r.exitKind == journal.ExitLost:
		return Cause{
			Code: NodeRestarted, Certainty: Probably, Text: name + " probably died when the node restarted",
			Evidence: "The runtime found it gone, and has no exit code of its own", WouldTell: "The node's uptime would tell",
		}
	case r.OOM:
		word, certainty := probably(r.ChildKills > 0) // the runtime's word may be about the child
		return Cause{Code: OutOfMemory, Certainty: certainty, LimitBytes: r.MemoryLimit, Text: name + " " + word + "ran out of memory" + r.againstLimit(), Evidence: "The runtime reported OOMKilled"}
	case r.stopped():
		return r.stopCause()
	case !r.exited():
		return Cause{Code: NoDeath, Certainty: Known, Text: "The log has no exit of " + name}
	case r.ExitCode == nil:
		return Cause{Code: Unknown, Certainty: NotKnown, Text: "Why " + name + " died is unknown", WouldTell: askEvents}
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

func (r *run) childCause() Cause {
	cause := Cause{
		Code: ChildOutOfMem, Certainty: Known, LimitBytes: r.MemoryLimit, Evidence: "The runtime reported OOMKilled, though the container did not die of it",
		Text: fmt.Sprintf("The kernel killed %s in %s for memory%s", count(r.ChildKills, "process"), r.Container, r.againstLimit()),
	}
	if !r.childKilled.IsZero() {
		cause.Evidence = "Its cgroup's oom_kill count rose while it lived on"
	}
	return cause
}

// exitCause is for a container of which no stop is on record.
func (r *run) exitCause() Cause {
	name, code := r.Container, *r.ExitCode
	word, certainty := probably(!r.unasked)
	cause := Cause{Certainty: certainty, Evidence: "Nothing had asked it to stop"}
	if !r.unasked {
		cause.Evidence, cause.WouldTell = "No stop of it is on record, but the record is not whole", askEvents
	}
	switch {
	case code == 0:
		cause.Code, cause.Text = Finished, name+" "+word+"finished, with exit code 0"
	case r.ChildKills > 0 && (r.childKilled.IsZero() || r.Exit.Sub(r.childKilled) < kubeletLag):
		cause = r.childCause()
		cause.Certainty, cause.WouldTell = Probably, "Its own log would tell"
		cause.Text = fmt.Sprintf("%s exited with code %d, probably because the kernel had killed a process in it for memory%s", name, code, r.againstLimit())
	case !r.unasked && (code == killedCode || code == terminatedCode):
		cause.Code, cause.Certainty, cause.Text = Unknown, NotKnown, fmt.Sprintf("%s ended with %s, and why is unknown", name, exitWords(code))
	case code == killedCode && r.MemoryLimit > 0:
		cause.Code, cause.Certainty, cause.LimitBytes, cause.WouldTell = OutOfMemory, Probably, r.MemoryLimit, askKernel
		cause.Text = name + " probably ran out of memory" + r.againstLimit()
		cause.Evidence = "It exited with " + exitWords(code) + ", and nothing had asked it to stop. The runtime did not report OOMKilled"
	case code == killedCode || code == terminatedCode: // a signal from outside is no crash
		cause.Code, cause.Certainty, cause.Text = Unknown, NotKnown, fmt.Sprintf("%s ended with %s, and why is unknown", name, exitWords(code))
		cause.Evidence, cause.WouldTell = "Nothing had asked the runtime to stop it", "Its own log, or the kernel's log, would tell"
	default:
		cause.Code, cause.Text = Crashed, fmt.Sprintf("%s %scrashed, with %s", name, word, exitWords(code))
	}
	return cause
}

// signals are those that commonly end a process, by the exit code that they give it on Linux.
var signals = map[int32]string{130: "SIGINT", 132: "SIGILL", 134: "SIGABRT", 135: "SIGBUS", 136: "SIGFPE", killedCode: "SIGKILL", 139: "SIGSEGV", 141: "SIGPIPE", terminatedCode: "SIGTERM"}

func exitWords(code int32) string {
	if signal := signals[code]; signal != "" {
		return fmt.Sprintf("exit code %d (%s)", code, signal)
	}
	return fmt.Sprintf("exit code %d", code)
}

// stopCause is for a container that was stopped while its pod was not.
func (r *run) stopCause() Cause {
	// soon is within the time that the restarts of its siblings, which come one after another, may take.
	const soon = 5 * time.Minute
	why, since := r.cause, r.asked().Sub(r.cause.at)
	stale := why.changesSpec() && since > soon
	why.inferred = why.inferred || stale
	word, certainty := probably(why.inferred)
	cause := Cause{Certainty: certainty, Detail: why.handler, ExitCode: why.exitCode}
	var because string
	switch why.code {
	case journal.CauseLiveness:
		cause.Code, because = LivenessFailed, "its "+why.handler+" liveness probe failed"
	case journal.CauseStartup:
		cause.Code, because = StartupFailed, "its "+why.handler+" startup probe failed"
	case journal.CauseProbe:
		cause.Code, because = ProbeFailed, "an exec probe failed, of a kind that is unknown"
	case journal.CausePostStart:
		cause.Code, because = PostStartFailed, "its "+why.handler+" postStart hook failed"
	case journal.CauseImageChange:
		cause.Code, because, cause.Evidence = SpecChanged, "its image was changed", "The API server showed the change"
	case journal.CauseResize:
		cause.Code, because, cause.Evidence = SpecChanged, "it was resized", "The API server showed the change, and its resizePolicy asks for a restart"
	default:
		cause = Cause{Code: Unknown, Certainty: NotKnown, Text: "Why " + r.Container + " was stopped is unknown", WouldTell: askEvents}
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
		return "It had failed " + count(why.count, "time") + " in a row, and the last time it timed out or could not be run"
	}
	return "It had failed " + count(why.count, "time") + " in a row"
}
