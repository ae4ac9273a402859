package kernel

import "time"

// Monitoring says how to look at a pod. What connects to it only to see how it is, is no traffic.
type Monitoring struct {
	Probes []Probe
	// ProbesUnknown says that the pod's spec has not been seen.
	ProbesUnknown bool
	// Drains says that a drain waits for what is found, which is worth a closer look.
	Drains bool
	// Ports serve nothing else, as a mesh's ports for health and metrics do.
	Ports []uint16
}

// Probe is an HTTP, TCP or gRPC probe that the kubelet makes of a pod. Of a
// deleted pod it makes only the readiness probes.
type Probe struct {
	Port  int
	Every time.Duration
}

// Traffic is what one look found of the clients outside a pod. The pod's
// outgoing and loopback traffic is no part of it.
type Traffic struct {
	// Arrived says that a client connected or sent something.
	Arrived bool
	// Work says that something arrived or is under way on a connection that was
	// opened since the watch began, or that a request from before it still awaits its answer.
	Work bool
	// Chatter says the same of the older connections, where a heartbeat looks like work.
	Chatter bool
	// Refused counts the requests that found their port or their connection closed.
	// Cut counts the connections that the pod closed with a request unanswered.
	Refused, Cut int64
	// Ports are the TCP ports on which outside clients could reach the pod when the watch began.
	Ports []Port
	// Busy says that so many packets came that the next look should be soon.
	Busy bool
}

// Port is one on which a pod listens.
type Port struct {
	// Socket is the inode of its listener: see Container.Holds.
	Socket uint32
	// HasClients says that outside clients have been seen to use it, and
	// UsedInside that the pod's own programs have.
	HasClients, UsedInside bool
	// Stranded says that outside clients use it while the pod's own connections
	// to another port are refused, or would be. So a proxy has lost the server behind it.
	Stranded bool
	// Failed counts its requests in this look that were so refused.
	Failed int64
}
