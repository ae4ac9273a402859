package kernel

import (
	"net/netip"
	"time"
)

// ambientProbeSource is the address that Istio's ambient mode gives the node's
// probes over IPv6. Over IPv4 it gives them a link-local one.
var ambientProbeSource = netip.MustParseAddr("fd16:9254:7127:1337:ffff:ffff:ffff:ffff")

// probeBudget tells the kubelet's probes from requests. Nothing in a probe's
// headers sets it apart from a request that the node passes on, so each probe
// accounts for one connection from the node in each of its periods, and the
// rest are requests.
type probeBudget struct {
	node map[netip.Addr]bool // its addresses
	due  []time.Time         // when each probe is next expected
}

func (b *probeBudget) isNode(address netip.Addr) bool {
	return b.node[address] || address.IsLinkLocalUnicast() || address == ambientProbeSource
}

// take reports whether a connection, which came between two looks, is taken for a probe.
func (b *probeBudget) take(from netip.Addr, port uint16, probes []Probe, lastLook, now time.Time) bool {
	if !b.isNode(from) {
		return false
	}
	if len(b.due) != len(probes) {
		b.due = make([]time.Time, len(probes))
	}
	for i, probe := range probes {
		// A probe that is late is followed by one that seems early.
		early := min(probe.Every/2, time.Second)
		if probe.Port == int(port) && !now.Before(b.due[i].Add(-early)) {
			if b.due[i].Before(lastLook) {
				b.due[i] = lastLook // the earliest that it can have arrived
			}
			b.due[i] = b.due[i].Add(probe.Every)
			return true
		}
	}
	return false
}
