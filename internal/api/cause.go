package api

import "time"

// Cause is why a container died, or a pod ended.
type Cause struct {
	Code      CauseCode `json:"code"`
	Certainty Certainty `json:"certainty"`
	// Detail is the resource of an eviction, the kind of a probe or hook, "device" for a taint, or "memory-volume".
	// For a deletion or an eviction through the API it is what that was for, such as ForRollout.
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
	RestartedAll    CauseCode = "restart-all-containers"
	ProbeHangs      CauseCode = "probe-hangs"
	NodeRestarted   CauseCode = "node-restarted"
	Finished        CauseCode = "finished"
	AppFinished     CauseCode = "app-finished"
	NoDeath         CauseCode = "none"
	Unknown         CauseCode = "unknown"
)

// Stuck is what keeps a pod from ending.
type Stuck struct {
	On        StuckOn   `json:"on"`
	Container string    `json:"container,omitempty"`
	Since     time.Time `json:"since"`
	Text      string    `json:"text"`
	// Advice is that of its finding.
	Advice string `json:"advice,omitempty"`
	// Finalizers keep the pod in the API server, whatever else does.
	Finalizers []string `json:"finalizers,omitempty"`
}

// StuckOn is what a pod is stuck on, in a word that programs may match on.
type StuckOn string

// What a pod can be stuck on.
const (
	OnHook       StuckOn = "hook"
	OnProcess    StuckOn = "process"
	OnTeardown   StuckOn = "teardown"
	OnFinalizers StuckOn = "finalizers"
	OnSidecar    StuckOn = "sidecar"
)

// Kind is that of the finding on a pod that is stuck so.
func (on StuckOn) Kind() string { return "stuck-on-" + string(on) }
