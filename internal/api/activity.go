package api

import "time"

// Activity is what a container was doing shortly before it was killed, or stopped for a probe.
type Activity struct {
	At time.Time `json:"at"`
	// When is before-deadline or before-probe-stop.
	When Code `json:"when"`
	// Processes has the most telling of them first, and may leave some out. Count is of all.
	Processes []Process `json:"processes"`
	Count     int64     `json:"count"`
	// Unseen says what is missing, if anything is.
	Unseen string `json:"unseen,omitempty"`
}

// When an Activity was taken.
const (
	BeforeDeadline  Code = "before-deadline"   // a moment before a kill at the deadline
	BeforeProbeStop Code = "before-probe-stop" // as the kubelet began to stop it for a failed probe
)

// Process is what one process of a container was doing. It has no arguments and no environment.
type Process struct {
	// Name is the kernel's, of up to 15 bytes. The pod chooses it.
	Name  string       `json:"name"`
	State ProcessState `json:"state"`
	// CPUPercent is of one core, while crishim looked. CPUSeconds is since the process began.
	CPUPercent  int          `json:"cpuPercent,omitempty"`
	CPUSeconds  float64      `json:"cpuSeconds,omitempty"`
	Connections []Connection `json:"connections,omitempty"`
	// MoreConnections counts those that there was no room for.
	MoreConnections int `json:"moreConnections,omitempty"`
}

// ProcessState is that of a process's main thread.
type ProcessState string

// The states.
const (
	Running         ProcessState = "running"
	Sleeping        ProcessState = "sleeping"
	Uninterruptible ProcessState = "uninterruptible" // state D, as on a disk or a mount that hangs
	Stopped         ProcessState = "stopped"         // by a signal or a debugger
	Zombie          ProcessState = "zombie"
)

// Connection is the sockets of one process that have a peer or a port, and a state, in common.
type Connection struct {
	Protocol string          `json:"protocol"` // tcp or udp
	State    ConnectionState `json:"state"`
	// Peer is the address and port that the process called. Where it is the server, Port is its own instead.
	Peer  string `json:"peer,omitempty"`
	Port  int    `json:"port,omitempty"`
	Count int    `json:"count"`
	// Unread bytes have arrived and wait for the process. Unsent ones wait for the peer to take them.
	Unread int64 `json:"unread,omitempty"`
	Unsent int64 `json:"unsent,omitempty"`
}

// ConnectionState sums up the states of TCP.
type ConnectionState string

// The states.
const (
	Connecting ConnectionState = "connecting"
	Connected  ConnectionState = "connected"
	PeerClosed ConnectionState = "peer-closed"
	Closing    ConnectionState = "closing"
	Listening  ConnectionState = "listening"
)
