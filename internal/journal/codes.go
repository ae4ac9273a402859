package journal

import (
	"github.com/crishim/crishim/internal/api"
)

// Code says why, in a word that programs may match on. Reason says the same to a person.
type Code = api.Code

// How crishim knows that a pod is ending, in an Ending record.
const (
	SignDeleted         Code = "deleted"          // the watch saw a delete
	SignStoppedTogether Code = "stopped-together" // two containers were being stopped at once, which no restart does
	SignCompleted       Code = "completed"        // the app has finished, and the pod asks for stop-on-completion
	SignSandboxStopping Code = "sandbox-stopping" // StopPodSandbox came while containers ran
)

// Why a hold ended, in a Held record or in the Originated one of a stop that was held.
const (
	AwaitedExit         Code = "awaited-exit"          // WaitedFor has exited
	ReserveReached      Code = "reserve-reached"       // WaitedFor still ran, and the held container's reserve began
	HardLimit           Code = "hard-limit"            // any more of the hold could not have been given back. In a Warning: none of it could
	AwaitedInVain       Code = "awaited-in-vain"       // WaitedFor still ran, and turned out not to be stopping
	ExitedMeanwhile     Code = "exited-meanwhile"      // the held container itself exited, as it does at once where the hold is only observed
	SiblingCheck        Code = "sibling-check"         // a short wait to see whether WaitedFor was stopping too
	DeletionCheck       Code = "deletion-check"        // drain: a short wait to see whether the pod was deleted
	AwaitedHook         Code = "awaited-hook"          // the container's own preStop hook came first
	AwaitedWorkers      Code = "awaited-workers"       // deliver-sigterm: the workers had the signal, and their launcher's stop waited for them
	AwaitedContainers   Code = "awaited-containers"    // StopPodSandbox waited for the containers
	Overruled           Code = "overruled"             // someone's StopPodSandbox, or a rule turned off, ended the hold
	CallerLeft          Code = "caller-left"           // the call ended while it was held
	TrafficCeased       Code = "traffic-ceased"        // drain: requests stopped arriving
	DrainFloor          Code = "drain-floor"           // drain: only the floor applied
	DrainFloorCut       Code = "drain-floor-cut"       // drain: the limit, a reserve or a second delete came before the floor
	DrainLimit          Code = "drain-limit"           // drain: requests still arrived when time ran out
	SleepKept           Code = "sleep-kept"            // drain: WaitedFor still ran, and the head start that its shorter preStop hook gave it was over
	DrainChatter        Code = "drain-chatter"         // drain: only connections from before the delete were still in use, and their time ran out
	AppStoppedListening Code = "app-stopped-listening" // outside clients used the held container, and the server behind it had closed its port
	AwaitedAnswers      Code = "awaited-answers"       // a proxy that had had its drain command was still sending answers
	AwaitedProxyDrain   Code = "awaited-proxy-drain"   // a short wait for the drain command of a proxy that has clients
	AwaitedPod          Code = "awaited-pod"           // RunPodSandbox waited for another pod to stop
	GaveUpOnPod         Code = "gave-up-on-pod"        // the same, and that pod still ran
)

// What crishim did of its own accord, in an Originated or Answered record.
const (
	RanHook          Code = "ran-hook"
	SharedHook       Code = "shared-hook" // the kubelet got the result of the hook that crishim had begun
	SentSigterm      Code = "sent-sigterm"
	SentSigkill      Code = "sent-sigkill"
	DeliveredSignal  Code = "delivered-signal"   // to Count processes below a PID 1 that would not pass it on
	RepeatedSignal   Code = "repeated-signal"    // to a PID 1 that set up its handler late
	DirectSignal     Code = "direct-signal"      // to the PID 1 of a container that had clients at its release, in the runtime's place
	ProxyDrainBegun  Code = "proxy-drain-begun"  // a held proxy was told to send its clients away
	ProxyDrainFailed Code = "proxy-drain-failed" // the command for that failed; ExitCode is set if its program ran
	RemovalPutOff    Code = "removal-put-off"
	PodDeleted       Code = "pod-deleted" // a pull or a create was refused
)

// What kept a stop signal from a worker, in an Unreached record.
const (
	BehindLauncher   Code = "behind-launcher"   // a shell, or a program with no handler, was above it
	BehindSupervisor Code = "behind-supervisor" // the same, below a supervisor
	BehindExitTrap   Code = "behind-exit-trap"  // the same, and that shell has an EXIT trap
	NotAwaited       Code = "not-awaited"       // the same, below an init that signals it too but exits with the shell
	BehindTrap       Code = "behind-trap"       // a shell waited for it in the foreground, so the shell's trap could not run
	OnlySigterm      Code = "only-sigterm"      // it handles SIGTERM, and the container has another stop signal
	NoHandler        Code = "no-handler"        // no process of the container handles the signal
)

// Why a container had overtime, in an Overran record.
const (
	HeldForOrder  Code = "held-for-order"  // it waited for WaitedFor to exit
	HeldForDrain  Code = "held-for-drain"  // it waited for requests to cease
	FollowedAHold Code = "followed-a-hold" // it is a native sidecar, and a container before it was held
)

// What became of a preStop hook, in a HookEnded record.
const (
	HookFinished Code = "hook-finished"
	HookFailed   Code = "hook-failed"   // ExitCode is set if its program ran
	HookCutOff   Code = "hook-cut-off"  // its caller or the runtime went away
	SleepHook    Code = "sleep-hook"    // also in HookBegan: a sleep, told from the timeout of the stop that followed
	HookOutlived Code = "hook-outlived" // its container exited first
)

// What a Warning is about.
const (
	KilledAfterHold  Code = "killed-after-hold"   // crishim held this container back, and it was then killed at its deadline
	HookCutAfterHold Code = "hook-cut-after-hold" // the same, and its preStop hook was then cut short by the deadline
	DrainCutShort    Code = "drain-cut-short"     // a reserve or a hard limit ended the drain that was asked for
	StopOverdue      Code = "stop-overdue"
	InDoubt          Code = "in-doubt"
	BadAnnotation    Code = "bad-annotation"
	TrafficUnseen    Code = "traffic-unseen" // drain was asked for, and the pod's requests cannot be seen
	ProcessUnseen    Code = "process-unseen" // deliver-sigterm was asked for, and the process cannot be reached
)

// RequestsLost marks a Traffic record whose Count is of requests that were refused.
// Without it, as an earlier crishim wrote it, Count is of all that came after SIGTERM.
const RequestsLost Code = "requests-lost"

// RuntimeFailed is why a stop failed, in a Failed record, if it is not CallerLeft.
const RuntimeFailed Code = "runtime-failed"
