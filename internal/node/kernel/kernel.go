// Package kernel is what the kernel says of a pod: when a container exits, whether
// it can hear its stop signal, and whether requests still reach it. No other
// package reads the kernel about pods.
//
// The runtime's verbose statuses, which name the processes, hold secrets. No
// error from this package quotes them, so each is safe to log.
package kernel

// Hearing is what a container's first process does with its stop signal. In
// doubt, and where the signal simply ends the process, neither flag is set.
type Hearing struct {
	// Deaf says that the kernel certainly drops the signal.
	Deaf bool
	// Handles says that the process has a handler for it. A shell's does not count while workers that crishim signalled still run.
	Handles bool
	// Program is the process's name, without its arguments. The pod chooses it.
	Program string
	// Unseen says what keeps crishim from knowing, if anything does.
	Unseen string
	// Signal names the stop signal, and is empty for SIGTERM.
	Signal string
	// Obstacle says what keeps the signal from the process named Worker. The pod chooses that name.
	Obstacle Obstacle
	Worker   string
	// WorkerPID tells it from a later process of that name.
	WorkerPID int
}

// Obstacle is why a stop signal does not do what it is meant to. Its values are codes of the call log.
type Obstacle string

// The obstacles.
const (
	NoObstacle Obstacle = ""
	// BehindLauncher is a worker below a shell, or below a PID 1 with no handler.
	BehindLauncher Obstacle = "behind-launcher"
	// BehindSupervisor is the same, where that shell is a supervisor's child.
	BehindSupervisor Obstacle = "behind-supervisor"
	// BehindExitTrap is the same, where the shell has an EXIT trap, which might signal the worker.
	BehindExitTrap Obstacle = "behind-exit-trap"
	// NotAwaited is the same, below an init that signals the worker too, but exits with the shell.
	NotAwaited Obstacle = "not-awaited"
	// BehindTrap is the foreground child of a shell, whose trap runs only once that has exited.
	BehindTrap Obstacle = "behind-trap"
	// OnlySigterm is a program with a handler for SIGTERM, and none for its container's stop signal.
	OnlySigterm Obstacle = "only-sigterm"
	// NoHandler is a container in which no process has a handler for the signal.
	NoHandler Obstacle = "no-handler"
)
