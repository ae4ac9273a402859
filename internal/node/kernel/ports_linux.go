package kernel

import (
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// inUseTime is how long after an answer a client that keeps its connection is expected to ask again.
const inUseTime = 2 * time.Second

// listeningPorts follows the TCP ports on which a pod listened when the watch began.
type listeningPorts struct {
	sockets socketFinder
	all     []*listeningPort
	// routes has the port that takes the connections to each port that clients name. In a mesh that is the proxy's.
	routes map[uint16]*listeningPort
	// refusals counts the pod's own connections that were refused in this look, by a port
	// of all. refusedElsewhere says that another port refused one: it may have closed before the watch began.
	refusals         int64
	refusedElsewhere bool
}

type listeningPort struct {
	Port
	address netip.AddrPort
	closed  bool
	// requests counts those of this look.
	requests int64
	// inUse says that, in this look, a client has sent a request or is expected to.
	inUse bool
}

func newListeningPorts(listeners []socket, sockets socketFinder) listeningPorts {
	l := listeningPorts{sockets: sockets, routes: map[uint16]*listeningPort{}}
	for _, s := range listeners {
		// A port may have a listener for each worker, and one for each address family.
		if !slices.ContainsFunc(l.all, func(p *listeningPort) bool { return p.address == s.local }) {
			l.all = append(l.all, &listeningPort{Port: Port{Socket: s.inode}, address: s.local})
		}
	}
	return l
}

func (l *listeningPorts) has(number uint16) bool { return l.facingOut(number) != nil }

func (l *listeningPorts) facingOut(number uint16) *listeningPort {
	for _, p := range l.all {
		if p.address.Port() == number && !p.address.Addr().IsLoopback() {
			return p
		}
	}
	return nil
}

func (l *listeningPorts) usedFromInside(number uint16) {
	for _, p := range l.all {
		p.UsedInside = p.UsedInside || p.address.Port() == number
	}
}

func (l *listeningPorts) refusedInside(number uint16) {
	if slices.ContainsFunc(l.all, func(p *listeningPort) bool { return p.address.Port() == number }) {
		l.refusals++
	} else {
		l.refusedElsewhere = true
	}
}

// mayHaveServed is false for a port that was closed all along, as a misdirected scrape finds it.
// Where nothing listened when the watch began, the app may just have exited.
func (l *listeningPorts) mayHaveServed(number uint16) bool {
	_, routed := l.routes[number]
	return routed || l.has(number) || len(l.all) == 0
}

// socketOf finds a connection's socket, on whichever port iptables has put it.
func (l *listeningPorts) socketOf(c *connection, client netip.AddrPort) (socket, bool) {
	numbers := []uint16{c.local.Port()}
	if p := l.routes[c.local.Port()]; p != nil {
		numbers = append(numbers, p.address.Port())
	} else {
		for _, p := range l.all {
			numbers = append(numbers, p.address.Port())
		}
	}
	for _, number := range slices.Compact(numbers) {
		if s, err := l.sockets.find(netip.AddrPortFrom(c.local.Addr(), number), client); err == nil && s.state != unix.BPF_TCP_LISTEN {
			return s, true
		}
	}
	return socket{}, false
}

// taker returns the port that has taken a connection, or nil.
func (l *listeningPorts) taker(c *connection, client netip.AddrPort) *listeningPort {
	named := c.local.Port()
	if c.old() {
		return l.facingOut(named)
	}
	if _, known := l.routes[named]; !known {
		s, found := l.socketOf(c, client)
		if !found { // it has ended already, and the next may tell
			return l.facingOut(named)
		}
		l.routes[named] = l.facingOut(s.local.Port())
	}
	return l.routes[named]
}

// asked notes that a client has sent something.
func (l *listeningPorts) asked(c *connection, client netip.AddrPort) {
	if p := l.taker(c, client); p != nil {
		p.HasClients, p.inUse, p.requests = true, true, p.requests+1
	}
}

// review notes a client that keeps its connection. One that only awaits an
// answer makes no use of the port: the server behind it still has that request.
func (l *listeningPorts) review(c *connection, client netip.AddrPort, now time.Time) {
	if c.probe || c.closed || c.last == nothing {
		return
	}
	if p := l.taker(c, client); p != nil {
		p.HasClients, p.inUse = true, p.inUse || (c.answered && now.Sub(c.spokeAt) < inUseTime)
	}
}

// report ends a look.
func (l *listeningPorts) report() (ports []Port) {
	inUse := slices.ContainsFunc(l.all, func(p *listeningPort) bool { return p.inUse })
	for _, p := range l.all {
		if inUse && p.UsedInside && !p.closed {
			_, err := l.sockets.find(p.address, netip.AddrPort{})
			p.closed = err != nil
		}
	}
	for _, p := range l.all {
		lost := func(behind *listeningPort) bool { return behind.closed && behind.address.Port() != p.address.Port() }
		p.Stranded = p.Stranded || (p.inUse && slices.ContainsFunc(l.all, lost)) || (p.requests > 0 && l.refusedElsewhere)
		p.Failed = min(p.requests, l.refusals)
		l.refusals, p.inUse, p.requests = l.refusals-p.Failed, false, 0
		if !p.address.Addr().IsLoopback() {
			ports = append(ports, p.Port)
		}
	}
	l.refusals, l.refusedElsewhere = 0, false
	return ports
}
