package machine

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
)

// How the kubelet behaves when all is well.
const (
	// siblingWindow is how far apart the first calls of one pod's end may arrive.
	// The kubelet sends them within a millisecond or so.
	siblingWindow = 300 * time.Millisecond
	// nextCallLimit is how long it takes from one step of a stop to the next:
	// from a hook's end, or a native sidecar's turn, to the StopContainer.
	nextCallLimit = 300 * time.Millisecond
	// kubeletLagLimit is how long it takes to act on a deletion. It may first
	// wait out two of its relists, a second apart.
	kubeletLagLimit = 3 * time.Second
	// deadlineLagLimit is how far its deadline may so trail the deletion's.
	deadlineLagLimit = kubeletLagLimit + time.Second
	// rounding is how far apart it puts the deadlines of one pod's containers:
	// it counts the time that a hook took in whole seconds.
	rounding = 1250 * time.Millisecond
	// retryLimit is how long it takes to try again when a pod's stop has failed.
	retryLimit = 10 * time.Second
	// restartLimit is how long it takes to restart, and to repeat the stops that it left.
	restartLimit = 2 * time.Minute
	// statusLimit is how long it takes to read the status of a container that has exited.
	statusLimit = 30 * time.Second
)

// What crishim allows itself.
const (
	// takeoverDelay is how long it waits for a stop that it has reason to think will not come.
	takeoverDelay = 300 * time.Millisecond
	// longestPostStart is how long a postStart hook may run before it counts as
	// hung. In a short grace, a third of that is the limit.
	longestPostStart = 10 * time.Second
	// quietTime is how long no request must arrive or be under way for a drain to end.
	quietTime = 2 * time.Second
	// longestChatter is how long after the delete the connections from before it may keep a drain going.
	longestChatter = 15 * time.Second
	// lastLinesTime is how long a log shipper has after the app's exit. Many read their files once a second.
	lastLinesTime = 1500 * time.Millisecond
	// replyMargin is how long before a caller gives up the runtime must kill, to have replied by then.
	replyMargin = 8 * time.Second
	// longestOvertime is what the kubelet's stop allows, by default.
	longestOvertime = GiveUpAfter - replyMargin - grace.Minimum
	// watchLagLimit is how much later than the kubelet its watch may hear of a delete.
	watchLagLimit = 200 * time.Millisecond
	// firstListLimit is how long after its start the watch may take to list the pods.
	firstListLimit = 2 * time.Second
	// harmlessHold is the longest hold that is not blamed for a kill, or for a pod that runs past its grace.
	harmlessHold = time.Second
	// overruleDelay is how long a held stop may overlap a StopPodSandbox, in
	// case its caller has left and that is not known yet.
	overruleDelay = 300 * time.Millisecond
	// refusalTime is how soon a stop must fail to show that the runtime never heard it.
	refusalTime = 300 * time.Millisecond
	// execMemory is how long an exec is remembered that may have been a hook.
	execMemory = 3 * time.Second
	// killTolerance is how late the runtime's own SIGKILL may be before crishim sends one.
	killTolerance = 100 * time.Millisecond
	// hookChance is what a preStop hook gets when no grace is left for it.
	hookChance = 500 * time.Millisecond
	// shortestRetry spaces its own calls while the runtime fails them. In a long
	// grace the pause grows to longestRetry.
	shortestRetry = 500 * time.Millisecond
	longestRetry  = time.Minute
	// overdueAfter is how long after its deadline a stop is reported.
	overdueAfter = 10 * time.Second
	// GiveUpAfter is how long after its deadline a stop is left to the kubelet,
	// whose own calls have timed out by then.
	GiveUpAfter = 2 * time.Minute

	// maxCalls is how many calls one pod may have in the machine.
	maxCalls = 1024
)
