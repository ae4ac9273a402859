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
	// Handles says that the process has a handler for it.
	Handles bool
	// Program is the process's name, without its arguments. The pod chooses it.
	Program string
	// Unseen says what keeps crishim from knowing, if anything does.
	Unseen string
}
