package kernel

import (
	"maps"
	"net/netip"
	"time"
)

// firstRequest is how long a connection's data is taken for the request, or the
// probe, that opened it. TLS and gRPC need several round trips for one.
const firstRequest = time.Second

// requestCounter tells requests from a pod's other traffic. It makes no system call.
type requestCounter struct {
	pod, node map[netip.Addr]bool // their addresses

	lastCount time.Time
	probeDue  []time.Time                  // when each probe is next expected
	opened    map[netip.AddrPort]time.Time // the clients that connected within firstRequest
	ports     map[uint16]bool              // those on which the pod listens, or has
	segments  map[[2]netip.AddrPort]uint32 // of each incoming connection, at the last listing
}

func newRequestCounter(pod, node map[netip.Addr]bool, now time.Time) *requestCounter {
	return &requestCounter{pod: pod, node: node, lastCount: now, opened: map[netip.AddrPort]time.Time{}, ports: map[uint16]bool{}}
}

// hasClients reports whether an incoming connection may be open.
func (r *requestCounter) hasClients() bool { return len(r.segments)+len(r.opened) > 0 }

// countConnections counts the SYNs that arrived since its last call, but for probes.
func (r *requestCounter) countConnections(syns []syn, probes []Probe, now time.Time) (requests int64) {
	maps.DeleteFunc(r.opened, func(_ netip.AddrPort, at time.Time) bool { return now.Sub(at) >= firstRequest })
	if len(r.probeDue) != len(probes) {
		r.probeDue = make([]time.Time, len(probes))
	}
	for _, s := range syns {
		if !r.pod[s.to.Addr()] { // a bridge floods its ports with packets for others
			continue
		}
		r.opened[s.from] = now
		if !r.takeForProbe(s, probes, now) {
			requests++
		}
	}
	r.lastCount = now
	return requests
}

// takeForProbe reports whether a connection is taken for a probe. Nothing in
// its headers tells it from a request that the node passes on, so each probe
// accounts for one connection from the node in each of its periods, and the
// rest are requests. Istio's ambient mode gives probes a link-local source.
func (r *requestCounter) takeForProbe(s syn, probes []Probe, now time.Time) bool {
	if from := s.from.Addr(); !r.node[from] && !from.IsLinkLocalUnicast() {
		return false
	}
	for i, probe := range probes {
		// A probe that is late is followed by one that seems early.
		early := min(probe.Every/2, time.Second)
		if probe.Port == int(s.to.Port()) && !now.Before(r.probeDue[i].Add(-early)) {
			if r.probeDue[i].Before(r.lastCount) {
				r.probeDue[i] = r.lastCount // the earliest that it can have arrived
			}
			r.probeDue[i] = r.probeDue[i].Add(probe.Every)
			return true
		}
	}
	return false
}

// countData counts the incoming connections on which data arrived since its last call.
func (r *requestCounter) countData(sockets []socket) (requests int64) {
	for _, s := range sockets {
		if s.listens {
			r.ports[s.local.Port()] = true
		}
	}
	before := r.segments
	r.segments = make(map[[2]netip.AddrPort]uint32, len(before))
	for _, s := range sockets {
		if client := s.remote.Addr(); s.listens || !r.ports[s.local.Port()] || client.IsLoopback() || r.pod[client] {
			continue
		}
		key := [2]netip.AddrPort{s.local, s.remote}
		r.segments[key] = s.segments
		if _, young := r.opened[s.remote]; !young && s.segments > before[key] {
			requests++
		}
	}
	return requests
}
