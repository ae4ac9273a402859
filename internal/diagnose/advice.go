package diagnose

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/crishim/crishim/internal/api"
)

// remedy is one piece of advice. Its name is published, and never changes.
type remedy struct{ name, format string }

var adviceNames []string

func newRemedy(name, format string) remedy {
	adviceNames = append(adviceNames, name)
	return remedy{name, format}
}

// AdviceNames lists every piece of advice that a finding can have.
func AdviceNames() []string { return slices.Sorted(slices.Values(adviceNames)) }

// For a container's stop.
var (
	raiseGrace       = newRemedy("raise-grace", "Set terminationGracePeriodSeconds: %d")
	shareGrace       = newRemedy("raise-shared-grace", "Set terminationGracePeriodSeconds: %d: hooks, and the containers that stop before it, spend the same grace")
	exitOnSigterm    = newRemedy("exit-on-sigterm", "Make it exit on SIGTERM, or if it needs longer set terminationGracePeriodSeconds: %d")
	raiseCeiling     = newRemedy("raise-grace-max", "Make it exit sooner, or raise grace.max for this namespace")
	exitWithZero     = newRemedy("exit-with-zero", "Make it exit with 0 on SIGTERM, or make it a native sidecar, whose exit code does not count")
	askForDrain      = newRemedy("drain", `Annotate the pod with crishim.io/drain: "true", which holds SIGTERM while requests arrive or are under way`)
	checkDrain       = newRemedy("check-drain", "The pod asks for drain: check that crishim enforces it, and that drain.max and the grace are long enough")
	shortenDrain     = newRemedy("shorten-drain", "Lower drain.max, or set terminationGracePeriodSeconds: %d")
	raiseReserve     = newRemedy("raise-reserve", `Annotate the pod with the time that it needs, such as crishim.io/reserve: %q, or set terminationGracePeriodSeconds: %d`)
	reserveAllOfIt   = newRemedy("raise-grace-or-reserve", `Set terminationGracePeriodSeconds: %d, or annotate the pod with crishim.io/reserve: %q, with which it is not held at all`)
	stopOnCompletion = newRemedy("stop-on-completion", `Annotate the pod with crishim.io/stop-on-completion: "true", or make it a native sidecar`)
	checkCompletion  = newRemedy("check-stop-on-completion", "The pod asks for stop-on-completion, which acts only where crishim enforces it and has the watch")
	nameAndComplete  = newRemedy("stop-order-and-completion", `If that is a sidecar, annotate the pod with crishim.io/stop-order: %q and crishim.io/stop-on-completion: "true"`)
)

// For a stop signal that does not get to its worker.
var (
	deliverSigterm   = newRemedy("deliver-sigterm", `Start %s with exec, or annotate the pod with crishim.io/deliver-sigterm: "true"`)
	execWorker       = newRemedy("exec-worker", "Start %s with exec, so that no shell stands above it")
	waitInHook       = newRemedy("wait-in-hook", "If the preStop hook signals %s, have the hook wait for its exit. If not, start it with exec")
	waitInBackground = newRemedy("wait-in-background", "Start %s with exec, or with & and then wait for it, and have the trap stop it")
	handleSigterm    = newRemedy("handle-sigterm", "Give the program a handler for SIGTERM, or start it under an init such as tini")
	setStopSignal    = newRemedy("set-stop-signal", "Set STOPSIGNAL SIGTERM in its image, which may have inherited another, or give %s a handler for %s")
)

// For hooks.
var (
	boundPreStop   = newRemedy("bound-prestop", "Give the hook a timeout of its own, well inside terminationGracePeriodSeconds")
	fixPreStop     = newRemedy("fix-prestop", "Fix the hook: the kubelet sends SIGTERM as soon as it fails")
	openHookPort   = newRemedy("open-hook-port", "Check the hook's port. The kubelet calls the pod's address, so a port that listens only on localhost needs an exec hook")
	addHookProgram = newRemedy("add-hook-program", "Check that the image has the hook's program. For a delay, the sleep action needs none")
	removePreStop  = newRemedy("remove-prestop", "Its own preStop hook ended it: remove that hook")
	boundPostStart = newRemedy("bound-poststart", "Give the hook a timeout of its own")
	fixPostStart   = newRemedy("fix-poststart", "Fix the hook: the kubelet stops a container whose postStart hook fails")
)

// For the order of containers.
var (
	askForOrder     = newRemedy("stop-order", "If %s needs it, annotate the pod with crishim.io/stop-order: %q")
	enforce         = newRemedy("enforce", "crishim would have held it: set mode: enforce, and remove any crishim.io/mode annotation")
	enforceWithCare = newRemedy("safe-with", "Enforcing would hold it, but do harm as the pod is now. %s")
	nativeGoesEarly = newRemedy("native-stopped-early", "The kubelet stops a native sidecar early only when the grace runs out, or when its own preStop hook ends it")
	lowerReserve    = newRemedy("lower-reserve", `It was not held, because its reserve of %s takes the whole grace: lower it with crishim.io/reserve, to no less than %d s, or set terminationGracePeriodSeconds: %d`)
	graceForReserve = newRemedy("raise-grace-for-reserve", "It was not held, because its reserve of %s takes the whole grace: set terminationGracePeriodSeconds: %d")
	checkOrder      = newRemedy("check-stop-order", "It was not held: check crishim.io/stop-order, and that crishim has the watch if the app has a sleep or HTTP hook")
)

// For a container's death.
var (
	relaxLiveness    = newRemedy("relax-liveness-probe", "Fix what the probe checks, or if it is only slow raise the probe's timeoutSeconds or failureThreshold")
	relaxStartup     = newRemedy("relax-startup-probe", "Fix its start, or if it is only slow raise the startup probe's failureThreshold")
	fixProbe         = newRemedy("fix-probe", "Fix what the probe checks")
	detachFromProbe  = newRemedy("detach-probe-child", "Send the output of what the probe starts elsewhere, as with >/dev/null 2>&1, or have the probe end it")
	raiseProbeGrace  = newRemedy("raise-probe-grace", "If it needs longer to stop, set terminationGracePeriodSeconds: %d on its %s")
	limitVolume      = newRemedy("limit-memory-volume", "Files in %s count against its memory limit, and outlast a restart: set the volume's sizeLimit to %s, or put it on disk")
	raiseMemory      = newRemedy("raise-memory", "Raise its memory limit and request, or find what makes it grow")
	keepLogs         = newRemedy("keep-logs", `Read its last log. With crishim.io/keep-logs: "true", crishim explain --logs on its node has that after the pod is gone`)
	readKeptLogs     = newRemedy("read-kept-logs", "Read its last log, with crishim explain --logs on its node")
	checkCommand     = newRemedy("check-command", "Check its command and its mounts")
	stayInForeground = newRemedy("stay-in-foreground", "Keep its main process in the foreground, or run it as a Job")
)

// For the end of a whole pod.
var (
	raisePriority       = newRemedy("raise-priority", "Give it a higher PriorityClass, or the cluster more room")
	raiseActiveDeadline = newRemedy("raise-active-deadline", "Raise activeDeadlineSeconds, or find why it takes so long")
	findSandboxKiller   = newRemedy("check-sandbox-process", "Look in the runtime's and the kernel's logs for what killed the sandbox's process")
	requestMemory       = newRemedy("request-memory", "Set its memory request to what it uses: the node first evicts pods that use more than they request")
	requestStorage      = newRemedy("request-storage", "Set its ephemeral-storage request to what it uses, or write less to the node's disk")
	findSmallFiles      = newRemedy("find-small-files", "Find what makes many small files on the node")
	findProcessLeak     = newRemedy("find-process-leak", "Find what leaks processes on the node, and set the kubelet's podPidsLimit")
	raiseSizeLimit      = newRemedy("raise-size-limit", "Raise the volume's sizeLimit, or write less to it")
	raiseStorageLimit   = newRemedy("raise-storage-limit", "Raise that limit, or write less: logs count too")
	raiseStorageLimits  = newRemedy("raise-pod-storage-limits", "Raise those limits, or write less: logs and emptyDir volumes count too")
	checkFinalizers     = newRemedy("check-finalizers", "Check the controllers that own those finalizers")
	checkNetworkPlugin  = newRemedy("check-cni", "Check the node's CNI plugin. The runtime's log has its error")
	checkRuntimeLog     = newRemedy("check-runtime-log", "Look for the sandbox's error in the runtime's log")
	findHungProcess     = newRemedy("find-hung-process", "Look on the node for a process of it in state D, as on a mount that hangs, and at the runtime's log")
)

// with fills in the advice's words. The zero remedy gives no advice.
func (m remedy) with(args ...any) api.Advice {
	return api.Advice{Name: m.name, Text: fmt.Sprintf(m.format, args...)}
}

// patching is with, for advice that is a change to the pod's manifest.
func (m remedy) patching(patch object, args ...any) api.Advice {
	advice := m.with(args...)
	advice.Patch, _ = json.Marshal(patch) // of maps, lists, strings and numbers
	return advice
}

// always is the advice of a row where it has no words to fill in.
func (m remedy) always(*diagnosis, *run) api.Advice { return m.with() }

// orMoreGrace is the advice of a row where all that it has to fill in is a longer grace.
func (m remedy) orMoreGrace(d *diagnosis, _ *run) api.Advice {
	return m.patching(gracePatch(d.moreGrace()), d.moreGrace())
}

// object is a part of a manifest.
type object = map[string]any

func annotate(annotations object) object {
	return object{"metadata": object{"annotations": annotations}}
}

// reservesWith is the pod's list of reserves, with one of them set.
func (d *diagnosis) reservesWith(container string, seconds int64) string {
	return api.ReserveList(d.podReserves, map[string]int64{container: seconds})
}

func reservePatch(list string) object { return annotate(object{api.ReserveAnnotation: list}) }

func gracePatch(seconds int64) object {
	return object{"spec": object{"terminationGracePeriodSeconds": seconds}}
}

// defaultGrace is that of a pod which sets none, in seconds.
const defaultGrace = 30

func (d *diagnosis) moreGrace() int64 {
	return max(defaultGrace, 2*d.e.GraceSeconds)
}

// SafeWith is the advice for a sidecar that exits first, where enforcing would do harm.
func SafeWith(p api.Prediction) api.Advice {
	advice := enforceWithCare.with(p.Remedy())
	advice.Patch = p.Advice().Patch
	return advice
}
