// Package sim drives the real state machine with a model kubelet, runtime and
// API server on a clock of its own, and checks the promises after every step.
package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"
)

// History is one pod, and all that happens to it. As YAML it is a script in testdata.
type History struct {
	Grace   int64         `yaml:"grace"`
	Ceiling time.Duration `yaml:"ceiling,omitempty"`
	Watch   bool          `yaml:"watch,omitempty"`
	// Job says that the pod asks for stop-on-completion, and is not restarted.
	Job bool `yaml:"job,omitempty"`
	// OldKubelet waits for native sidecars that are not running, as 1.30.3 does.
	OldKubelet bool `yaml:"oldKubelet,omitempty"`
	// PostStartHangs says that the kubelet is stuck in the first container's hook.
	PostStartHangs bool          `yaml:"postStartHangs,omitempty"`
	KubeletLag     time.Duration `yaml:"kubeletLag,omitempty"`
	WatchLag       time.Duration `yaml:"watchLag,omitempty"`
	// Containers are in the order in which they should stop.
	Containers []Container `yaml:"containers"`
	Events     []Event     `yaml:"events"`
}

// Container is one container of the pod.
type Container struct {
	Name string `yaml:"name"`
	// Drain is negative if it ignores SIGTERM.
	Drain time.Duration `yaml:"drain,omitempty"`
	// Hook is exec, sleep or empty.
	Hook      string        `yaml:"hook,omitempty"`
	HookTakes time.Duration `yaml:"hookTakes,omitempty"`
	// Down says that it is not running.
	Down bool `yaml:"down,omitempty"`
	// ReplyLag delays the replies to its stops, so that others overtake them.
	ReplyLag time.Duration `yaml:"replyLag,omitempty"`
}

// Event is one thing that happens.
type Event struct {
	At   time.Duration `yaml:"at"`
	What string        `yaml:"what"`
	// Container, Seconds and For are set where What needs them.
	Container string        `yaml:"container,omitempty"`
	Seconds   int64         `yaml:"seconds,omitempty"`
	For       time.Duration `yaml:"for,omitempty"`
}

// What can happen.
const (
	deletePod      = "delete"      // with the pod's grace
	deleteAgain    = "delete-with" // Seconds; 0 forces
	evict          = "evict"
	exit           = "exit"
	loneStop       = "stop" // with Seconds, and cancelled after For if that is set
	crash          = "crash"
	restartKubelet = "restart-kubelet"
	runtimeAway    = "runtime-away"
	loseReplies    = "lose-replies" // the stops in flight fail, whatever they did
)

// stages is every container that a pod may have, and its place in the order.
var stages = map[string]int{"app": 0, "worker": 0, "fluentd": 1, "istio-proxy": 2, "native-3": 3, "native-2": 4, "native-1": 5}

var names = []string{"app", "worker", "fluentd", "istio-proxy", "native-3", "native-2", "native-1"}

func isNative(name string) bool { return stages[name] >= stages["native-3"] }

func tenths(t *rapid.T, label string, most time.Duration) time.Duration {
	const tenth = 100 * time.Millisecond
	return time.Duration(rapid.IntRange(0, int(most/tenth)).Draw(t, label)) * tenth
}

func oneIn(t *rapid.T, n int, label string) bool { return rapid.IntRange(1, n).Draw(t, label) == n }

// Histories generates histories.
var Histories = rapid.Custom(func(t *rapid.T) History {
	h := History{
		Grace:   rapid.SampledFrom([]int64{30, 12, 8, 3, 1, 600, 9999999999}).Draw(t, "grace"),
		Ceiling: rapid.SampledFrom([]time.Duration{0, 0, 0, 10 * time.Second, 4 * time.Second, time.Second}).Draw(t, "ceiling"),
		Watch:   rapid.Bool().Draw(t, "watch"), Job: oneIn(t, 6, "job"), OldKubelet: oneIn(t, 4, "old"), PostStartHangs: oneIn(t, 8, "hangs"),
		KubeletLag: tenths(t, "kubelet lag", 1500*time.Millisecond), WatchLag: tenths(t, "watch lag", 200*time.Millisecond),
	}
	var present []string
	for _, name := range names {
		if name == "app" || oneIn(t, 2, name) {
			h.Containers, present = append(h.Containers, drawContainer(t, name)), append(present, name)
		}
	}
	h.Events = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Event { return drawEvent(t, present) }), 1, 6).Draw(t, "events")
	slices.SortStableFunc(h.Events, func(a, b Event) int { return int(a.At - b.At) })
	return h
})

func drawContainer(t *rapid.T, name string) Container {
	c := Container{Name: name, Drain: tenths(t, "drain", 10*time.Second), Down: isNative(name) && oneIn(t, 4, "down")}
	if oneIn(t, 3, "ignores") {
		c.Drain = -time.Second
	}
	if c.Hook = rapid.SampledFrom([]string{"", "", "exec", "sleep"}).Draw(t, "hook"); c.Hook != "" {
		c.HookTakes = rapid.SampledFrom([]time.Duration{time.Second, 2500 * time.Millisecond, 7 * time.Second, time.Hour}).Draw(t, "takes")
		if c.Hook == "sleep" {
			c.HookTakes = c.HookTakes.Truncate(time.Second)
		}
	}
	c.ReplyLag = tenths(t, "reply lag", 400*time.Millisecond)
	return c
}

func drawEvent(t *rapid.T, containers []string) Event {
	e := Event{At: time.Second + tenths(t, "at", 20*time.Second), What: rapid.SampledFrom([]string{
		deletePod, deletePod, deleteAgain, evict, exit, loneStop, crash, restartKubelet, runtimeAway, loseReplies,
	}).Draw(t, "what")}
	switch e.What {
	case deleteAgain:
		e.Seconds = rapid.Int64Range(0, 10).Draw(t, "grace")
	case loneStop:
		e.Seconds, e.For = rapid.Int64Range(-1, 12).Draw(t, "timeout"), tenths(t, "cancel", 3*time.Second)
		fallthrough
	case exit:
		e.Container = rapid.SampledFrom(containers).Draw(t, "container")
	case crash, restartKubelet, runtimeAway:
		e.For = 100*time.Millisecond + tenths(t, "for", 3*time.Second)
	}
	return e
}

func (e Event) String() string {
	text := strings.TrimSpace(e.What + " " + e.Container)
	if e.What == deleteAgain || e.What == loneStop {
		text += fmt.Sprintf(" %d s", e.Seconds)
	}
	if e.For > 0 {
		text += fmt.Sprintf(" for %v", e.For)
	}
	return text
}
