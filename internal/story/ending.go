// Package story turns the call log into what a person wants from it: why each
// container died, how its pod ended, and what each workload should change.
//
// A Builder reads records and hands over Endings. An Ending refers to nothing
// else and survives JSON whole, so a Report can be made from stored ones.
package story

import (
	"slices"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
)

// Version is that of an Ending's JSON. It rises only when a field changes its meaning.
const Version = 1

const (
	// sameEnding is how far apart two stops, or their deadlines, may be in one ending.
	sameEnding = 2 * time.Second
	// blur is what separates two times that are one event.
	blur = 300 * time.Millisecond
	// kubeletLag is the longest that a busy kubelet takes to act on an exit.
	kubeletLag = 10 * time.Second

	killedCode     = 137
	terminatedCode = 143
)

// Ending is the life of one sandbox of a pod, as far as it has gone: the deaths
// of its containers, and its own end if that has begun.
type Ending struct {
	Version   int    `json:"v"`
	Node      string `json:"node,omitempty"`
	Namespace string `json:"namespace"`
	Pod       string `json:"pod"`
	UID       string `json:"uid"`
	Workload  string `json:"workload"`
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

	// Bars has the containers of the ending. While the pod runs on, it has the latest death.
	Bars []Bar `json:"containers"`
	// History has up to maxHistory deaths that were not part of the pod's end,
	// oldest first. Restarts counts all of those after which a container starts again.
	History  []Bar `json:"history"`
	Restarts int   `json:"restarts"`
	// LateRequests arrived after the app's SIGTERM.
	LateRequests int64 `json:"lateRequests,omitempty"`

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

// Bar is the death of one run of a container. A zero time is a step that it did not take.
type Bar struct {
	Container   string       `json:"container"`
	ContainerID string       `json:"containerID,omitempty"`
	Sidecar     bool         `json:"sidecar"`
	Role        journal.Role `json:"role,omitempty"`
	Attempt     int64        `json:"attempt,omitempty"`
	Cause       Cause        `json:"cause"`

	Started   time.Time `json:"started,omitzero"`
	HookBegan time.Time `json:"hookBegan,omitzero"`
	HookEnded time.Time `json:"hookEnded,omitzero"`
	Held      time.Time `json:"held,omitzero"`
	Term      time.Time `json:"sigterm,omitzero"`
	Exit      time.Time `json:"exit,omitzero"`
	Deadline  time.Time `json:"deadline,omitzero"`

	HookResult   journal.Code `json:"hookResult,omitempty"`
	HookExitCode *int32       `json:"hookExitCode,omitempty"`
	ExitCode     *int32       `json:"exitCode,omitempty"`
	// Killed says that a stop ended with SIGKILL, and OOM that the kernel killed it for memory.
	Killed bool `json:"killed"`
	OOM    bool `json:"oomKilled"`
	// ChildKills counts the processes that it lost for memory while it lived on.
	ChildKills  int64 `json:"childKills,omitempty"`
	MemoryLimit int64 `json:"memoryLimitBytes,omitempty"`
	// Unheard says that PID 1, whose name is Program, could not hear its stop signal.
	Unheard bool   `json:"unheard,omitempty"`
	Program string `json:"program,omitempty"`
}

func (b *Bar) times() []*time.Time {
	return []*time.Time{&b.Started, &b.HookBegan, &b.HookEnded, &b.Held, &b.Term, &b.Exit, &b.Deadline}
}

func (b *Bar) exitedWith(code int32) bool { return b.ExitCode != nil && *b.ExitCode == code }

// app reports whether a container is what the pod is for, as far as is known.
func (b *Bar) app() bool { return !b.Sidecar && (b.Role == "" || b.Role == journal.Regular) }

// Name returns NAMESPACE/NAME.
func (e Ending) Name() string { return e.Namespace + "/" + e.Pod }

// Took is the time from the first sign of the ending to the last exit.
func (e Ending) Took() time.Duration { return e.End.Sub(e.Start) }

// Grace is the time that the ending was given, and 0 if that is not known.
func (e Ending) Grace() time.Duration { return grace.Duration(e.GraceSeconds) }

// lag is how much later than the first sign of the ending its grace began to count, as when the kubelet was late.
func (e Ending) lag() time.Duration {
	var first time.Time
	for _, b := range e.Bars {
		if b.Term.Add(grace.Minimum + blur).Before(b.Deadline) { // or else the deadline is only the least that any SIGTERM gets
			first = grace.Earliest(first, b.Deadline)
		}
	}
	if lag := first.Sub(e.Start.Add(e.Grace())); !first.IsZero() && e.Cut == nil && e.GraceSeconds > 0 && lag > time.Second {
		return lag
	}
	return 0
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
	return e.Ended && slices.ContainsFunc(e.Bars, func(b Bar) bool { return !b.Term.IsZero() || !b.HookBegan.IsZero() || b.Killed }) &&
		(e.Over || !slices.ContainsFunc(e.Bars, func(b Bar) bool { return b.Exit.IsZero() }))
}
