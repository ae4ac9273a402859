package journal

import "github.com/crishim/crishim/internal/api"

// Why a pod is to end, in a Cause record without a container. The first five are
// deletes: Asked is their grace, and Count is of the containers that were running.
const (
	CauseDeleted      Code = "pod-delete"
	CauseEvictionAPI  Code = "eviction-api"       // as by kubectl drain
	CauseScheduler    Code = "scheduler-preempts" // for a pod of higher priority
	CauseTaint        Code = "taint"              // a NoExecute taint that it does not tolerate
	CauseDeviceTaint  Code = "device-taint"       // the same, on a device that it uses
	CauseNodeEviction Code = "node-eviction"      // Resource says for what
	CauseCriticalPod  Code = "kubelet-preempts"   // for a critical pod
	CauseDeadline     Code = "active-deadline"    // Asked is its activeDeadlineSeconds
	CauseNodeShutdown Code = "node-shutdown"
	CauseRejected     Code = "rejected" // the kubelet failed it for another reason, as at admission
	CauseSandboxLost  Code = "sandbox-lost"
)

// Why one container is to be stopped, in a Cause record. For an exec, ExitCode
// is set if its program ran to its end. For a probe, Asked is its own grace, if it has one.
const (
	CauseLiveness    Code = "liveness-failed"
	CauseStartup     Code = "startup-failed"
	CauseProbe       Code = "probe-failed" // of a kind that only the watch could tell
	CausePostStart   Code = "post-start-failed"
	CauseImageChange Code = "image-changed"
	CauseResize      Code = "resized"
	CauseRestartAll  Code = "restart-all" // WaitedFor exited with ExitCode, for which its rule is RestartAllContainers
)

// What a container was doing, in a Profile record.
const (
	InPostStart   Code = "in-post-start"
	ExitedUnasked Code = "exited-unasked" // no caller had stopped it or its sandbox
)

// What the runtime says of an exit, in an Exited record.
const (
	ExitOOM        Code = "oom-killed"
	ExitStartError Code = "start-error"
	ExitLost       Code = "exit-lost" // the runtime found it gone, as after a reboot
)

// The steps of a Teardown. Count is of the failures so far.
const (
	TeardownBegan  Code = "teardown-began"
	TeardownFailed Code = "teardown-failed"
	NetworkFailed  Code = "network-teardown-failed"
	TeardownDone   Code = "teardown-done"
)

// Role is the part of the pod's spec that a container is from.
type Role = api.Role

// The roles.
const (
	Regular   = api.Regular
	Init      = api.Init
	Native    = api.Native
	Ephemeral = api.Ephemeral
)

// Resource is what the node evicted a pod for.
type Resource string

// The node ran low on the first four. The pod passed a limit of its own on the rest.
const (
	NodeMemory       Resource = "memory"
	NodeStorage      Resource = "ephemeral-storage"
	NodeInodes       Resource = "inodes"
	NodePIDs         Resource = "pids"
	EmptyDirSize     Resource = "empty-dir-limit"
	ContainerStorage Resource = "container-storage-limit"
	PodStorage       Resource = "pod-storage-limit"
	AnyStorage       Resource = "storage-limit" // one of those three
)
