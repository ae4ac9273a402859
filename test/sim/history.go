// Package sim drives the real state machine with a model kubelet, runtime, kernel
// and API server on a clock of its own. It checks the promises after every step,
// and then compares each container's fate with that on a node without crishim.
package sim

import (
	"fmt"
	"strings"
	"time"
)

// History is one pod, and all that happens to it. As YAML it is a script in testdata.
type History struct {
	Grace   int64         `yaml:"grace"`
	Ceiling time.Duration `yaml:"ceiling,omitempty"`
	// HardGrace says that the rule overtime is off.
	HardGrace bool `yaml:"hardGrace,omitempty"`
	Watch     bool `yaml:"watch,omitempty"`
	// Kernel says that crishim can read it, and so hears of exits at once.
	Kernel bool `yaml:"kernel,omitempty"`

	// Job says that the pod asks for stop-on-completion, and Ordered that it
	// names its sidecars in stop-order. Drain and Deliver are those annotations.
	Job     bool `yaml:"job,omitempty"`
	Ordered bool `yaml:"ordered,omitempty"`
	Drain   bool `yaml:"drain,omitempty"`
	Deliver bool `yaml:"deliver,omitempty"`
	// Traffic is for how long after the delete requests go on arriving.
	Traffic time.Duration `yaml:"traffic,omitempty"`
	// Chatter says that they come only on connections from before the delete.
	Chatter bool `yaml:"chatter,omitempty"`
	// Clients says that some keep their connections to istio-proxy, and that the app closes its port on SIGTERM.
	Clients bool `yaml:"clients,omitempty"`
	// ProxyDrain is how long that proxy's drain command takes. With 0 it has none.
	ProxyDrain time.Duration `yaml:"proxyDrain,omitempty"`

	// OldKubelet waits for native sidecars that are not running, as 1.30.3 does.
	OldKubelet bool `yaml:"oldKubelet,omitempty"`
	// PostStart is how long the kubelet waits for the first container's hook.
	PostStart  time.Duration `yaml:"postStart,omitempty"`
	KubeletLag time.Duration `yaml:"kubeletLag,omitempty"`
	WatchLag   time.Duration `yaml:"watchLag,omitempty"`
	// Containers are in the order in which they should stop.
	Containers []Container `yaml:"containers"`
	Events     []Event     `yaml:"events"`
}

// Container is one container of the pod.
type Container struct {
	Name string `yaml:"name"`
	// Drain is negative if it has a handler for SIGTERM, and lives on.
	Drain time.Duration `yaml:"drain,omitempty"`
	// DeafUntil is when its PID 1 sets up that handler. With forever it never
	// does, and Drain is that of a child.
	DeafUntil time.Duration `yaml:"deafUntil,omitempty"`
	Hook      string        `yaml:"hook,omitempty"`
	HookTakes time.Duration `yaml:"hookTakes,omitempty"`
	// Down says that it is not running.
	Down bool `yaml:"down,omitempty"`
	// ReplyLag is how long after its exit the runtime knows of that.
	ReplyLag time.Duration `yaml:"replyLag,omitempty"`
}

// forever is longer than any history.
const forever = time.Hour

// The kinds of preStop hook.
const (
	sleepHook  = "sleep"
	execHook   = "exec"   // which only waits
	revokeHook = "revoke" // an exec that disarms its container
	quitHook   = "quit"   // an exec that makes its container exit
)

func (c Container) hookActs() bool { return c.Hook == revokeHook || c.Hook == quitHook }

func (c Container) hasExecHook() bool { return c.Hook == execHook || c.hookActs() }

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
	probeFails     = "probe-fails" // the kubelet restarts Container
	setImage       = "set-image"   // it restarts all regular containers but the app, one after another
	loneStop       = "stop"        // with Seconds, and cancelled after For if that is set
	crash          = "crash"
	restartKubelet = "restart-kubelet"
	runtimeAway    = "runtime-away"
	loseReplies    = "lose-replies" // the stops in flight fail, whatever they did
)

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

// debugger is an ephemeral container.
const debugger = "debugger-x7k2p"

// names is every container that a pod may have, and stages their places in the order.
var (
	names  = []string{"app", "worker", debugger, "fluentd", "istio-proxy", "native-3", "native-2", "native-1"}
	stages = map[string]int{"fluentd": 1, "istio-proxy": 2, "native-3": 3, "native-2": 4, "native-1": 5}
)

func isNative(name string) bool { return stages[name] >= stages["native-3"] }

func isApp(name string) bool { return stages[name] == 0 && name != debugger }

func isRegularSidecar(name string) bool { return stages[name] > 0 && !isNative(name) }
