package proxy

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/peer"
)

// Peer is one open connection to the proxy.
type Peer struct {
	// PID is the process at the other end, or 0 where the system does not tell.
	PID int `json:"pid"`
	// Answered counts its calls that succeeded.
	Answered int64 `json:"answered"`
}

// Peers lists the open connections, which is how an installer learns that the
// kubelet's calls come through.
func (s *Server) Peers() (list []Peer) {
	for key := range s.peers.Range {
		if c, ok := key.(*peerConn); ok {
			list = append(list, Peer{c.address.pid, c.address.answered.Load()})
		}
	}
	slices.SortFunc(list, func(a, b Peer) int { return cmp.Compare(a.PID, b.PID) })
	return list
}

func (s *Server) closePeers() {
	for key := range s.peers.Range {
		if c, ok := key.(*peerConn); ok {
			_ = c.Close()
		}
	}
}

// peers is a set of *peerConn.
type peers = sync.Map

// peerAddress rides in a call's context as the connection's remote address.
type peerAddress struct {
	net.UnixAddr
	pid      int
	answered atomic.Int64
}

func countAnswer(ctx context.Context) {
	if p, ok := peer.FromContext(ctx); ok {
		if address, ok := p.Addr.(*peerAddress); ok {
			address.answered.Add(1)
		}
	}
}

type peerConn struct {
	net.Conn
	address peerAddress
	set     *peers
}

func (c *peerConn) RemoteAddr() net.Addr { return &c.address }

func (c *peerConn) Close() error {
	c.set.Delete(c)
	return c.Conn.Close()
}

type peerListener struct {
	net.Listener
	set *peers
}

func (l peerListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		return conn, err
	}
	c := &peerConn{Conn: quiet(unixConn), set: l.set}
	c.address.pid = peerPID(unixConn)
	l.set.Store(c, nil)
	return c, nil
}
