package kernel

import (
	"net/netip"
	"time"
)

const (
	// smallTalk is the most bytes of a message that may be no request: a heartbeat,
	// or an acknowledgement such as HTTP/2's of a PING or a GOAWAY, under TLS too.
	smallTalk = 64
	// promptly is how soon after the pod's message small talk is taken to acknowledge it.
	promptly = 500 * time.Millisecond
	// longestAnswer is how long a request is taken to await its answer. Common balancers give up then.
	longestAnswer = time.Minute
	// longestReply is the same for a message that may need no answer.
	longestReply = 10 * time.Second
	// firstRequest is how long a connection's data is taken for the probe that
	// opened it. TLS and gRPC need several round trips for one.
	firstRequest = time.Second
	// bulk is the fewest bytes of an answer that may stall in the pod, for a client that reads slowly.
	bulk = 16 << 10
)

// message is what a client has last sent.
type message int

const (
	nothing message = iota
	// remark may need no answer: it is small, or it follows another that had none.
	remark
	request
)

// connection is one that a client outside the pod has opened. Only the sizes, the
// order and the times of its messages are known, so it serves for any protocol.
type connection struct {
	// local is the pod's end: as the client named it, or for an old one the socket's own address.
	local netip.AddrPort
	// openedAt is zero for an old one, which was open before the watch began.
	openedAt time.Time
	// probe says that it is taken for the kubelet's.
	probe bool
	// closed says that the pod has closed it, and lost that a request has been counted for that.
	closed, lost bool

	heardAt, spokeAt time.Time
	// nextByte is the sequence number after the client's last data, and 0 until that is seen.
	nextByte uint32
	last     message
	// answered says that the pod has spoken since last.
	answered bool
	// inherited says that last was there when the watch began.
	inherited bool
	// checkedAt is when the kernel was last asked about that message, and missed says that it
	// had no such connection. segmentsOut is how many it had sent when the watch began.
	checkedAt   time.Time
	missed      bool
	segmentsOut uint32
	// unconfirmed is the bytes sent since the pod was last known to have none left to send.
	unconfirmed int
}

func (c *connection) old() bool { return c.openedAt.IsZero() }

// hear takes in the client's data, and reports whether that is news: no acknowledgement, and no repeat.
func (c *connection) hear(p packet, now time.Time) (news bool) {
	end := p.sequence + uint32(p.size)
	if c.nextByte != 0 && int32(end-c.nextByte) <= 0 {
		return false
	}
	c.nextByte = end
	small, waits := p.size <= smallTalk, c.last != nothing && !c.answered
	switch {
	case small && c.answered && now.Sub(c.spokeAt) < promptly:
		return false
	case waits && now.Sub(c.heardAt) < promptly: // the rest of the same message
		if !small && c.inherited {
			c.last = request
		}
	case waits, small && !c.spokeAt.IsZero():
		c.last = remark
	default:
		c.last = request
	}
	c.heardAt, c.answered, c.inherited = now, false, false
	return true
}

func (c *connection) speak(p packet, now time.Time) {
	c.spokeAt, c.answered, c.unconfirmed = now, true, c.unconfirmed+p.size
}

// catchUp takes from the kernel's counters what packets have not shown.
func (c *connection) catchUp(s socket, now time.Time) {
	c.last, c.answered, c.inherited, c.unconfirmed = nothing, false, false, int(s.unsent)
	if c.segmentsOut = s.segmentsOut; s.segmentsOut > 0 {
		c.spokeAt, c.answered = now.Add(-s.spokeAgo), s.segmentsIn == 0 || s.spokeAgo <= s.heardAgo
	}
	if s.segmentsIn == 0 {
		return
	}
	small := s.segmentsIn+s.segmentsOut > 1 && s.bytesIn <= smallTalk*uint64(s.segmentsIn)
	prompt := s.segmentsOut > 0 && !c.answered && s.spokeAgo-s.heardAgo < promptly
	if c.heardAt, c.last = now.Add(-s.heardAgo), request; small || prompt {
		c.last = remark
	}
	c.answered = c.answered || (small && prompt)
}

// awaits returns the client's message that the pod has still to answer.
func (c *connection) awaits(now time.Time) message {
	patience := longestAnswer
	if c.last == remark {
		patience = longestReply
	}
	if c.answered || c.closed || c.probe || now.Sub(c.heardAt) > patience {
		return nothing
	}
	return c.last
}
