// Package api has the types that crishim stores or publishes, and their codes: an
// ending, a workload's summary and the PodEnding object. It imports no other part of crishim.
//
// An Ending refers to nothing else and survives JSON whole, so a report can be made from stored ones.
package api

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// Version is that of an Ending's JSON. It rises only when a field changes its meaning.
const Version = 1

// Ending is the life of one sandbox of a pod, as far as it has gone: the deaths
// of its containers, and its own end if that has begun.
type Ending struct {
	Version   int    `json:"v"`
	Node      string `json:"node,omitempty"`
	Namespace string `json:"namespace"`
	Pod       string `json:"pod"`
	UID       string `json:"uid"`
	Workload  string `json:"workload"`
	// Owner is the pod's controller, where the watch showed one. In a cluster's objects, Workload is the topmost
	// owner, and Through has those between the two, such as replicaset/web-7d9f8b6c5.
	Owner   *Owner   `json:"owner,omitempty"`
	Through []string `json:"through,omitempty"`
	// Mode is that of stop-order, and Settings changes when the pod's do. Either may be unknown.
	Mode     string `json:"mode,omitempty"`
	Settings string `json:"settings,omitempty"`
	// OptedOut says that the pod's own annotation keeps every rule from acting on it.
	OptedOut bool `json:"optedOut,omitempty"`

	// Cause is why the pod ends. While it runs on, it is that of the latest death.
	Cause   Cause   `json:"cause"`
	Outcome Outcome `json:"outcome"`
	Stuck   *Stuck  `json:"stuck,omitempty"`

	// Start is the first sign of the ending, and End the last exit.
	Start        time.Time `json:"start"`
	End          time.Time `json:"end"`
	GraceSeconds int64     `json:"graceSeconds,omitempty"`
	// Cut is the delete that forced the pod, or shortened its grace.
	Cut *Cut `json:"cut,omitempty"`
	// Overran is set if a container ran past the grace, in the time that crishim gave back for a hold.
	Overran *Overrun `json:"overran,omitempty"`
	// Ended says that the pod as a whole has begun to end, Deleted that its
	// deletion was seen, and Over that its sandbox was stopped.
	Ended   bool `json:"ended"`
	Deleted bool `json:"deleted"`
	Over    bool `json:"over"`
	// OverAt is when it was, which tells the sandboxes of one pod apart.
	OverAt time.Time `json:"overAt,omitzero"`
	// Records counts the lines of the call log that it rests on, but for repeated removals.
	Records int `json:"records"`
	// TimesUnsure says that the clock was set meanwhile, by an unknown amount.
	TimesUnsure bool `json:"timesUnsure,omitempty"`

	// Containers has the containers of the ending. While the pod runs on, it has the latest death.
	Containers []Termination `json:"containers"`
	// History has up to 20 deaths that were not part of the pod's end,
	// oldest first. Restarts counts all of those after which a container starts again.
	History  []Termination `json:"history"`
	Restarts int           `json:"restarts"`
	// LateRequests came after the app had closed its port, and CutRequests had their connections
	// closed with no answer. Both are least numbers: nothing is seen once the pod's network is gone.
	LateRequests int64 `json:"lateRequests,omitempty"`
	CutRequests  int64 `json:"cutRequests,omitempty"`

	// Changes says what crishim did. Changed says that this was more than to answer repeated
	// removals, and WouldChange that a rule which only observes would have acted.
	Changes     []string `json:"changes"`
	Changed     bool     `json:"changed"`
	WouldChange bool     `json:"wouldChange"`
	// Problems has the text of each finding that is not a hint.
	Problems []string  `json:"problems"`
	Findings []Finding `json:"findings"`
	// Gaps says what the log lacks. With none, the record is whole.
	Gaps       []string    `json:"gaps"`
	Prediction *Prediction `json:"prediction,omitempty"`
}

// Outcome is one word on an Ending.
type Outcome string

// The outcomes.
const (
	Clean     Outcome = "clean"    // the record is whole, and shows nothing wrong
	Killed    Outcome = "killed"   // a container got SIGKILL
	Troubled  Outcome = "troubled" // something else went wrong
	Unproven  Outcome = "unknown"  // nothing wrong shows, but the record is not whole
	IsStuck   Outcome = "stuck"
	UnderWay  Outcome = "ending"
	RunningOn Outcome = "running" // the pod as a whole has not begun to end
)

// Cut is a delete that took grace away.
type Cut struct {
	At           time.Time `json:"at"`
	GraceSeconds int64     `json:"graceSeconds"`
}

// Overrun says by how much a pod ran past its grace, and why. It is of the container that exited last.
type Overrun struct {
	Container string  `json:"container"`
	Seconds   float64 `json:"seconds"`
	// OvertimeSeconds is the time that it was given back.
	OvertimeSeconds float64 `json:"overtimeSeconds"`
	// Reason is held-for-order, held-for-drain or followed-a-hold. WaitedFor is the container that an order put first.
	Reason    Code   `json:"reason"`
	WaitedFor string `json:"waitedFor,omitempty"`
	// Text is all that in one sentence.
	Text string `json:"text"`
}

// Code is a word of the call log that says why. docs/formats.md lists them.
type Code string

// Role is the part of the pod's spec that a container is from.
type Role string

// The roles.
const (
	Regular   Role = "regular"
	Init      Role = "init"
	Native    Role = "native" // an init container that runs on as a sidecar
	Ephemeral Role = "ephemeral"
)

// Termination is the death of one run of a container. A zero time is a step that it did not take.
type Termination struct {
	Container   string `json:"container"`
	ContainerID string `json:"containerID,omitempty"`
	Sidecar     bool   `json:"sidecar"`
	Role        Role   `json:"role,omitempty"`
	Attempt     int64  `json:"attempt,omitempty"`
	Cause       Cause  `json:"cause"`

	Started   time.Time `json:"started,omitzero"`
	HookBegan time.Time `json:"hookBegan,omitzero"`
	HookEnded time.Time `json:"hookEnded,omitzero"`
	Held      time.Time `json:"held,omitzero"`
	Term      time.Time `json:"sigterm,omitzero"`
	Exit      time.Time `json:"exit,omitzero"`
	Deadline  time.Time `json:"deadline,omitzero"`
	// OvertimeSeconds is the part of Deadline that gives back the time of holds, and OverranSeconds how much of that it used.
	OvertimeSeconds float64 `json:"overtimeSeconds,omitempty"`
	OverranSeconds  float64 `json:"overranSeconds,omitempty"`

	HookResult   Code   `json:"hookResult,omitempty"`
	HookExitCode *int32 `json:"hookExitCode,omitempty"`
	ExitCode     *int32 `json:"exitCode,omitempty"`
	// Killed says that a stop ended with SIGKILL, or by before-kill's signal just ahead of it, and OOM that the kernel killed it for memory.
	Killed bool `json:"killed"`
	OOM    bool `json:"oomKilled"`
	// ChildKills counts the processes that it lost for memory while it lived on.
	ChildKills  int64 `json:"childKills,omitempty"`
	MemoryLimit int64 `json:"memoryLimitBytes,omitempty"`
	// Unheard says that PID 1, whose name is Program, could not hear its stop signal.
	Unheard bool   `json:"unheard,omitempty"`
	Program string `json:"program,omitempty"`
	// Signal is its stop signal, where that is known not to be SIGTERM. Term is when it was sent.
	Signal string `json:"stopSignal,omitempty"`
	// Activity is kept only of the containers of the ending, and of the latest earlier death.
	Activity *Activity `json:"activity,omitempty"`
}

// Name returns NAMESPACE/NAME.
func (e Ending) Name() string { return e.Namespace + "/" + e.Pod }

// Took is the time from the first sign of the ending to the last exit.
func (e Ending) Took() time.Duration { return e.End.Sub(e.Start) }

// Grace is the time that the ending was given, and 0 if that is not known.
func (e Ending) Grace() time.Duration {
	return time.Duration(min(e.GraceSeconds, math.MaxInt64/int64(time.Second))) * time.Second
}

// Distance is how far a time is from the ending, or from one of the earlier deaths.
func (e Ending) Distance(at time.Time) time.Duration {
	distance := max(e.Start.Sub(at), at.Sub(e.End), 0)
	for _, b := range e.History {
		distance = min(distance, b.Exit.Sub(at).Abs())
	}
	return distance
}

// Shutdown reports whether the pod was stopped, as against running to its end
// or having one container restarted, and has no container left.
func (e Ending) Shutdown() bool {
	return e.Ended && slices.ContainsFunc(e.Containers, func(b Termination) bool { return !b.Term.IsZero() || !b.HookBegan.IsZero() || b.Killed }) &&
		(e.Over || !slices.ContainsFunc(e.Containers, func(b Termination) bool { return b.Exit.IsZero() }))
}

// Kills counts the containers of the ending that got SIGKILL.
func (e Ending) Kills() (kills int) {
	for _, c := range e.Containers {
		if c.WorkloadKilled() {
			kills++
		}
	}
	return kills
}

// StopSignal names the signal that asks the container to stop.
func (c Termination) StopSignal() string { return cmp.Or(c.Signal, "SIGTERM") }

// WorkloadKilled is Killed, but false for a debug container, which is no part of the workload.
func (c Termination) WorkloadKilled() bool { return c.Killed && c.Role != Ephemeral }

// Seconds converts one of the fields that count seconds.
func Seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
