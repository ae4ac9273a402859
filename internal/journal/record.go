// Package journal is the call log: what crishim saw of each pod's ending, and
// what it did about it.
package journal

import (
	"time"

	"go.uber.org/zap/zapcore"

	"github.com/crishim/crishim/internal/api"
)

// Version is the version of the schema that this build writes. It rises only
// when a field changes its meaning: readers pass over fields and events that
// they do not know.
const Version = 1

// Event says what a record is about.
type Event string

// What crishim did.
const (
	Held       Event = "held"       // a call waited
	Changed    Event = "changed"    // a call went on with another timeout
	Answered   Event = "answered"   // crishim replied, not the runtime
	Originated Event = "originated" // crishim made a call of its own
	Warning    Event = "warning"
)

// What crishim only saw.
const (
	Forwarded Event = "forwarded"
	Failed    Event = "failed" // a stop failed, or its caller left
	HookBegan Event = "hook-began"
	HookEnded Event = "hook-ended"
	Deleted   Event = "deleted"
	Exited    Event = "exited"
	Ending    Event = "ending"    // the pod as a whole is known to be ending
	Unheard   Event = "unheard"   // PID 1 could not hear its stop signal
	Unreached Event = "unreached" // something kept the stop signal from a worker
	Overran   Event = "overran"   // a container ran past the deadline that the kubelet gave it, in overtime
	Traffic   Event = "traffic"   // the requests that reached a pod while it ended
)

// Evidence of why containers died. evidence.go has its codes.
const (
	Profile      Event = "profile"       // how a container that is about to die, or has, was set up
	Cause        Event = "cause"         // a reason for a pod or a container to be stopped
	ChildKilled  Event = "child-killed"  // the kernel killed a process for memory, and its container lived on
	Activity     Event = "activity"      // what a container was doing. activity.go has its codes
	HookRefused  Event = "hook-refused"  // nothing listened on the port of an HTTP preStop hook
	MemoryVolume Event = "memory-volume" // files in a volume took much of the memory of a container that died
	Teardown     Event = "teardown"      // the runtime began, failed or finished stopping a sandbox
	Finalizers   Event = "finalizers"    // what keeps a deleted pod in the API; with none, nothing does any more
	ClockStepped Event = "clock-stepped" // the node's clock was set
)

// Record is one line of the log. Its fields are the allowlist of what crishim
// ever logs of a pod: none may be given a command, an environment value, a
// foreign annotation or a runtime's error text, since secrets travel in those.
type Record struct {
	Version int       `json:"v"`
	Time    time.Time `json:"time"`
	Event   Event     `json:"event"`
	Method  string    `json:"method,omitempty"`

	Namespace   string `json:"namespace,omitempty"`
	Pod         string `json:"pod,omitempty"`
	UID         string `json:"uid,omitempty"`
	Workload    string `json:"workload,omitempty"`
	Container   string `json:"container,omitempty"`
	ContainerID string `json:"containerID,omitempty"`
	// Sidecar marks a container that should outlive the app.
	Sidecar bool `json:"sidecar,omitempty"`

	Rule string `json:"rule,omitempty"`
	// LimitedBy is the rule that set Deadline, if the caller did not.
	LimitedBy string `json:"limitedBy,omitempty"`
	// Observed marks what a rule in observe mode would have done.
	Observed bool `json:"observed,omitempty"`

	// Asked and Sent are timeouts in seconds.
	Asked       *int64    `json:"asked,omitempty"`
	Sent        *int64    `json:"sent,omitempty"`
	HeldSeconds float64   `json:"heldSeconds,omitempty"`
	Deadline    time.Time `json:"deadline,omitzero"`
	ExitCode    *int32    `json:"exitCode,omitempty"`
	Code        Code      `json:"code,omitempty"`
	Reason      string    `json:"reason,omitempty"`

	// OvertimeSeconds is the part of Deadline that gives back the time of holds. In an Overran
	// record, Deadline is without it, and OverranSeconds is how long after that the container exited.
	OvertimeSeconds float64 `json:"overtimeSeconds,omitempty"`
	OverranSeconds  float64 `json:"overranSeconds,omitempty"`

	// WaitedFor names the container whose exit a hold waited for last.
	WaitedFor string `json:"waitedFor,omitempty"`
	// After names the containers that this one waits for where order is
	// enforced, and ReserveSeconds is the time before its deadline at which it
	// waits no longer. OrderAsked says that the pod asked for that order, and
	// HoldsHook that the container's preStop hook waits as well, for that order or for a drain.
	After          []string `json:"after,omitempty"`
	ReserveSeconds float64  `json:"reserveSeconds,omitempty"`
	OrderAsked     bool     `json:"orderAsked,omitempty"`
	HoldsHook      bool     `json:"holdsHook,omitempty"`
	// With HoldsHook, ReserveSeconds is the hook's. StopReserveSeconds is then that of the stop after it.
	StopReserveSeconds float64 `json:"stopReserveSeconds,omitempty"`
	// Program is PID 1's name, without its arguments.
	Program string `json:"program,omitempty"`
	// Worker is the name of the process that the stop signal did not reach. HookMaySignal
	// says that the container's preStop hook may have signalled it.
	Worker        string `json:"worker,omitempty"`
	HookMaySignal bool   `json:"hookMaySignal,omitempty"`
	// Signal is a container's stop signal, where that is known not to be SIGTERM.
	Signal string `json:"signal,omitempty"`
	// Count is of requests refused, processes signalled or killed, failures, or running containers.
	Count int64 `json:"count,omitempty"`
	// Cut counts the connections that a pod closed with a request unanswered.
	Cut int64 `json:"cut,omitempty"`
	// TakeRequests names the containers that listen for clients outside the pod.
	TakeRequests []string `json:"takeRequests,omitempty"`
	// LastRequest is when a request was last seen to arrive.
	LastRequest time.Time `json:"lastRequest,omitzero"`

	Node string `json:"node,omitempty"`
	// Owner is the pod's controller.
	Owner *api.Owner `json:"owner,omitempty"`
	// Mode is that of stop-order for the pod, and Asks has the opt-in features that are on for it.
	Mode string   `json:"mode,omitempty"`
	Asks []string `json:"asks,omitempty"`
	// OptedOut says that the pod's own annotation keeps every rule from acting on it.
	OptedOut bool `json:"optedOut,omitempty"`
	// HardGrace says that the rule overtime is off for the pod, so a hold comes out of the grace.
	HardGrace bool `json:"hardGrace,omitempty"`
	// PodReserves has the seconds of each container in the pod's crishim.io/reserve.
	PodReserves map[string]float64 `json:"podReserves,omitempty"`
	// Settings is a hash that changes with the pod's mode, grace, limits and crishim.io annotations.
	Settings      string `json:"settings,omitempty"`
	Static        bool   `json:"static,omitempty"`
	Role          Role   `json:"role,omitempty"`
	RestartPolicy string `json:"restartPolicy,omitempty"`
	// Grace is the spec's terminationGracePeriodSeconds.
	Grace int64 `json:"grace,omitempty"`
	// Handler is the kind of a probe or hook: exec, httpGet, tcpSocket, grpc or sleep.
	Handler string    `json:"handler,omitempty"`
	Started time.Time `json:"started,omitzero"`
	// Attempt is the container's restart count.
	Attempt int64 `json:"attempt,omitempty"`
	// LimitBytes is a container's memory limit, or in an eviction the limit on Resource.
	LimitBytes int64    `json:"limitBytes,omitempty"`
	Resource   Resource `json:"resource,omitempty"`
	// Inferred marks a cause that fits what was seen, and was not seen itself.
	Inferred    bool     `json:"inferred,omitempty"`
	Finalizers  []string `json:"finalizers,omitempty"`
	StepSeconds float64  `json:"stepSeconds,omitempty"`

	Processes []api.Process `json:"processes,omitempty"`
	// Probe is liveness, readiness or startup, where the watch tells.
	Probe string `json:"probe,omitempty"`
	Port  int    `json:"port,omitempty"`
	// Volume names one of the pod's, whose files take UsedBytes.
	Volume    string `json:"volume,omitempty"`
	UsedBytes int64  `json:"usedBytes,omitempty"`
}

// Intervened reports whether crishim did more than watch.
func (r Record) Intervened() bool {
	return r.Event == Held || r.Event == Changed || r.Event == Answered || r.Event == Originated
}

// PodName returns NAMESPACE/NAME, or "" if the pod is not known.
func (r Record) PodName() string {
	if r.Pod == "" {
		return ""
	}
	return r.Namespace + "/" + r.Pod
}

// Level is the level at which the record shows on standard error.
func (r Record) Level() zapcore.Level {
	switch {
	case r.Event == Warning:
		return zapcore.WarnLevel
	case r.Intervened():
		return zapcore.InfoLevel
	}
	return zapcore.DebugLevel
}

// MarshalLogObject gives zap the record under its JSON names.
func (r Record) MarshalLogObject(enc zapcore.ObjectEncoder) error {
	for _, field := range [...][2]string{
		{"method", r.Method}, {"namespace", r.Namespace}, {"pod", r.Pod}, {"uid", r.UID},
		{"container", r.Container}, {"containerID", r.ContainerID},
		{"rule", r.Rule}, {"limitedBy", r.LimitedBy}, {"code", string(r.Code)}, {"reason", r.Reason},
	} {
		if field[1] != "" {
			enc.AddString(field[0], field[1])
		}
	}
	if r.Observed {
		enc.AddBool("observed", true)
	}
	if r.Asked != nil {
		enc.AddInt64("asked", *r.Asked)
	}
	if r.Sent != nil {
		enc.AddInt64("sent", *r.Sent)
	}
	if r.Intervened() {
		enc.AddFloat64("heldSeconds", r.HeldSeconds)
	}
	if r.ExitCode != nil {
		enc.AddInt32("exitCode", *r.ExitCode)
	}
	return nil
}

// Seconds converts a duration for HeldSeconds.
func Seconds(d time.Duration) float64 {
	return float64(d.Round(time.Millisecond).Milliseconds()) / 1000
}
