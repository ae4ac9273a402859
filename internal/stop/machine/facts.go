package machine

import (
	"time"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/order"
)

// Facts is the world at one step.
type Facts struct {
	Now   time.Time
	Pod   pods.Pod
	Rules RuleSet
	Settings
	// Hearing is by container ID. It lacks those that the kernel has not told of.
	Hearing map[string]Hearing
	Traffic Traffic
	// WatchBegan is zero if there is no watch.
	WatchBegan time.Time
}

// AwaitsWatch reports whether the watch has not shown the pod, and is so new that it may be about to.
func (f Facts) AwaitsWatch() bool {
	return f.Pod.API.Regular == nil && f.Now.Before(f.WatchBegan.Add(firstListLimit))
}

// Settings is what the pod and the configuration ask for.
type Settings struct {
	Plan order.Plan
	// Ceiling is grace.max, and 0 for none.
	Ceiling time.Duration
	Drain   config.Drain
	// PodAsksDrain says that the pod asks for it, and not only its namespace or the node.
	PodAsksDrain   bool
	DeliverSigterm bool
}

// Hearing is what a container's PID 1 would have done with its stop signal at one time.
type Hearing struct {
	At time.Time
	// Deaf says that the kernel certainly drops the signal, and Handles that there is a handler for it.
	Deaf, Handles bool
	Program       string
	// Unseen says what keeps the kernel from telling, if anything does.
	Unseen string
	// Signal names the stop signal, and is empty for SIGTERM.
	Signal string
	// Obstacle says what keeps the signal from the process named Worker, if anything does.
	Obstacle  journal.Code
	Worker    string
	WorkerPID int
}

// Traffic is what is seen of the requests that reach a pod that is ending.
type Traffic struct {
	// QuietFor is for how long none has been seen to arrive or to be under way, up to the last look.
	// It does not grow with the clock: a look that is late must not end a drain.
	QuietFor time.Duration
	// NoWorkFor is the same but for chatter: what is sent on connections that were open before the delete.
	NoWorkFor time.Duration
	// InUse has the IDs of the containers that outside clients use, and Stranded
	// those of them behind which a server has closed its port.
	InUse, Stranded []string
	// UnderWay says that the last look found a request or an answer.
	UnderWay bool
	// Opening says that crishim has begun to watch, and the first look is still to come.
	Opening bool
	// Unseen says why they cannot be seen, if that is so.
	Unseen string
}
