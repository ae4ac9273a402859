package kernel

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// mostClients bounds the connections, and the UDP flows, that are followed in one pod.
	mostClients = 1 << 16
	// flowMemory is how long a silent UDP flow is remembered.
	flowMemory = 10 * time.Second
	// calmTime is how long the tap must have dropped nothing for crishim to catch up with what it missed.
	calmTime = time.Second
	// busyPackets is how many packets in one look may soon fill the tap.
	busyPackets = 100
)

// socketFinder is a socketTable.
type socketFinder interface {
	owing(family byte) map[uint32]bool
	find(local, remote netip.AddrPort) (socket, error)
}

// clients follows a pod's exchanges with the clients outside it.
type clients struct {
	pod     map[netip.Addr]bool // its addresses
	probes  probeBudget
	sockets socketFinder
	ports   listeningPorts

	// connections is by the client's end, which a mesh's iptables rules leave alone.
	connections map[netip.AddrPort]*connection
	flows       map[netip.AddrPort]flow
	// askers has the addresses of the old connections that the pod has closed. It is
	// false for those that sent no requests, as a replica sends only heartbeats.
	askers map[netip.Addr]bool

	// ties has the old connections whose last data came and went in the same tick: see breakTies.
	ties []socket

	openedAt, lastLook time.Time
	// droppedAt is when the tap last dropped packets, and zero once that is made up for.
	droppedAt time.Time

	// These are of the look that is under way.
	now        time.Time
	monitoring Monitoring
	found      Traffic
}

// flow is the UDP between the pod and one port of a peer.
type flow struct {
	// own says that the pod began it.
	own    bool
	seenAt time.Time
}

func newClients(pod, node map[netip.Addr]bool, sockets socketFinder, now time.Time) *clients {
	return &clients{
		pod: pod, probes: probeBudget{node: node}, sockets: sockets, openedAt: now, lastLook: now,
		connections: map[netip.AddrPort]*connection{}, flows: map[netip.AddrPort]flow{}, askers: map[netip.Addr]bool{},
	}
}

func (t *clients) inside(address netip.Addr) bool { return address.IsLoopback() || t.pod[address] }

// adopt takes the sockets that the pod has when the watch begins.
func (t *clients) adopt(listeners, connections []socket, served servedPorts) {
	t.ports = newListeningPorts(listeners, t.sockets)
	for _, s := range connections {
		switch {
		case t.inside(s.remote.Addr()):
			t.ports.usedFromInside(s.local.Port())
			t.ports.usedFromInside(s.remote.Port())
		case s.state == unix.BPF_TCP_ESTABLISHED && served.has(s.local.Port()) && len(t.connections) < mostClients:
			c := &connection{local: s.local, checkedAt: t.lastLook}
			c.catchUp(s, t.lastLook)
			c.inherited, t.connections[s.remote] = true, c
			if s.segmentsIn > 1 && s.segmentsOut > 0 && s.heardAgo == s.spokeAgo && c.last == request && s.heardAgo < longestReply {
				t.ties = append(t.ties, s)
			}
		}
	}
}

// look takes in the packets since the last look.
func (t *clients) look(packets []packet, dropped bool, monitoring Monitoring, now time.Time) Traffic {
	t.now, t.monitoring, t.found = now, monitoring, Traffic{Busy: dropped || len(packets) >= busyPackets}
	if dropped {
		t.droppedAt = now
	}
	for _, p := range packets {
		switch {
		case p.loopback && p.connects():
			t.ports.usedFromInside(p.pod.Port())
		case p.loopback && p.refuses():
			t.ports.refusedInside(p.peer.Port())
		case p.loopback:
		case !t.pod[p.pod.Addr()]: // a bridge floods its ports with packets for others
		case slices.Contains(monitoring.Ports, p.pod.Port()):
		case p.kind == tcpSegment:
			t.takeSegment(p)
		default:
			t.takeDatagram(p)
		}
	}
	if monitoring.Drains && now.Sub(t.openedAt) >= calmTime {
		t.breakTies()
	}
	t.review()
	t.found.Ports, t.lastLook = t.ports.report(), now
	return t.found
}

func (t *clients) takeSegment(p packet) {
	c := t.connections[p.peer]
	switch {
	case p.connects() && !p.outgoing:
		t.open(p)
		return
	case c == nil && !p.outgoing && p.size > 0 && t.ports.has(p.pod.Port()) && len(t.connections) < mostClients:
		c = &connection{local: p.pod} // the tap dropped its SYN, or the pod had closed it
		t.connections[p.peer] = c
	case c == nil:
		return
	}
	if p.size > 0 && p.outgoing {
		c.speak(p, t.now)
		t.noteActive(c)
	} else if p.size > 0 && c.hear(p, t.now) {
		t.noteMessage(c, p.peer)
	}
	if p.outgoing && p.flags&(flagFIN|flagRST) != 0 {
		t.noteClose(c, p.peer.Addr(), p.flags&flagRST != 0)
	}
	if p.flags&flagRST != 0 || (!p.outgoing && p.flags&flagFIN != 0) {
		delete(t.connections, p.peer)
	}
}

func (t *clients) open(p packet) {
	c := &connection{local: p.pod, openedAt: t.now, probe: t.probes.take(p.peer.Addr(), p.pod.Port(), t.monitoring.Probes, t.lastLook, t.now)}
	if len(t.connections) < mostClients {
		t.connections[p.peer] = c
	}
	if !c.probe {
		t.found.Arrived, t.found.Work = true, true
	}
}

func (t *clients) noteMessage(c *connection, client netip.AddrPort) {
	kept := t.now.Sub(c.openedAt) >= firstRequest
	if c.probe = c.probe && !kept; c.probe {
		return
	}
	if c.closed && c.last == request && !c.lost {
		t.found.Refused, c.lost = t.found.Refused+1, true
	}
	t.found.Arrived = true
	t.noteActive(c)
	if mayBeProbe := t.monitoring.ProbesUnknown && !kept && t.probes.isNode(client.Addr()); !mayBeProbe {
		t.ports.asked(c, client)
	}
}

func (t *clients) noteActive(c *connection) {
	switch {
	case c.probe:
	case c.old():
		t.found.Chatter = true
	default:
		t.found.Work = true
	}
}

// noteClose counts what is lost when the pod closes a connection, or refuses one.
func (t *clients) noteClose(c *connection, client netip.Addr, refused bool) {
	asks, known := t.askers[client]
	switch {
	case c.closed, c.probe:
	case !c.old() && c.heardAt.IsZero() && c.spokeAt.IsZero():
		if !refused { // as when a health check connects and leaves
			break
		}
		// A replica that comes back for its heartbeats has lost no request.
		if (asks || !known) && t.ports.mayHaveServed(c.local.Port()) {
			t.found.Refused++
		}
	case c.awaits(t.now) == request && t.droppedAt.IsZero(): // or else its answer may have gone unseen
		t.found.Cut, c.lost = t.found.Cut+1, true
	}
	if c.old() && !c.closed {
		t.askers[client] = asks || c.last == request
	}
	c.closed = true
}

func (t *clients) takeDatagram(p packet) {
	if p.kind == portClosed {
		for peer, f := range t.flows {
			if peer.Addr() == p.peer.Addr() && !f.own {
				t.found.Refused++
				break
			}
		}
		return
	}
	f, known := t.flows[p.peer]
	if f.seenAt, f.own = t.now, f.own || (!known && p.outgoing); known || len(t.flows) < mostClients {
		t.flows[p.peer] = f
	}
	if !f.own && !p.outgoing {
		t.found.Arrived, t.found.Work, t.found.Chatter = true, t.found.Work || !known, t.found.Chatter || known
	}
}

// breakTies finds who spoke last on those of the ties that have stayed silent: a quick answer followed
// its request, or a quick request followed an answer, and may be waiting still. That is costly, and only a drain needs it.
func (t *clients) breakTies() {
	owing := map[byte]map[uint32]bool{}
	for _, s := range t.ties {
		c := t.connections[s.remote]
		if c == nil || !c.inherited || c.spokeAt.After(t.openedAt) {
			continue
		}
		if owing[s.family] == nil {
			owing[s.family] = t.sockets.owing(s.family)
		}
		if owing[s.family][s.inode] {
			c.last, c.answered = remark, false
		}
	}
	t.ties = nil
}

// review finds what is under way although no packet shows it.
func (t *clients) review() {
	maps.DeleteFunc(t.flows, func(_ netip.AddrPort, f flow) bool { return t.now.Sub(f.seenAt) > flowMemory })
	catchUp := !t.droppedAt.IsZero() && t.now.Sub(t.droppedAt) >= calmTime
	for client, c := range t.connections {
		if slices.Contains(t.monitoring.Ports, c.local.Port()) {
			delete(t.connections, client)
			continue
		}
		if catchUp || (c.unconfirmed >= bulk && c.spokeAt.Before(t.lastLook)) {
			t.askKernel(c, client, catchUp)
		} else if c.inherited && c.awaits(t.now) != nothing && t.now.Sub(c.checkedAt) >= calmTime {
			t.checkInherited(c, client)
		}
		if c.last == request && !c.answered && t.now.Sub(c.heardAt) >= firstRequest {
			c.probe = false // a slow probe then costs time, where a slow request would be lost
		}
		switch awaited := c.awaits(t.now); {
		case awaited == request && c.inherited:
			t.found.Work = true
		case awaited != nothing, c.unconfirmed >= bulk:
			t.noteActive(c)
		}
		t.ports.review(c, client, t.now)
	}
	if catchUp {
		t.droppedAt = time.Time{}
	}
}

// askKernel learns how much the pod has left to send on a connection, and perhaps all else.
func (t *clients) askKernel(c *connection, client netip.AddrPort, all bool) {
	s, found := t.ports.socketOf(c, client)
	switch {
	case !found || s.state == unix.BPF_TCP_TIME_WAIT:
		delete(t.connections, client)
		c.closed, c.unconfirmed = true, 0
	case all:
		inherited := c.inherited && s.heardAgo > t.now.Sub(c.heardAt)-promptly
		c.catchUp(s, t.now)
		c.inherited, c.closed = inherited, s.state != unix.BPF_TCP_ESTABLISHED
	default:
		c.unconfirmed = int(s.unsent)
	}
}

// checkInherited asks the kernel whether a request from before the watch has been answered. The tap
// misses that where a proxy in the pod connects with the client's address, as Istio's ambient mode does.
func (t *clients) checkInherited(c *connection, client netip.AddrPort) {
	s, found := t.ports.socketOf(c, client)
	gone := !found || s.state == unix.BPF_TCP_TIME_WAIT
	switch c.checkedAt = t.now; {
	case gone && c.missed: // by now the tap would have shown its end
		delete(t.connections, client)
	case gone:
		c.missed = true
	case s.segmentsOut != c.segmentsOut:
		c.answered = true
	}
}
