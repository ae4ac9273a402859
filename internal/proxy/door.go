package proxy

import (
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
)

// handshakeWait lets gRPC take up a connection that was accepted just before the door shut.
const handshakeWait = 20 * time.Millisecond

// Listener is a socket whose Accept can be interrupted without closing it.
type Listener interface {
	net.Listener
	SetDeadline(time.Time) error
}

// door is one gRPC server's turn at the socket. Once it is shut, its calls go on,
// and new connections queue in the kernel for the next door or the next process.
type door struct {
	listener Listener
	grpc     *grpc.Server
	// failed gets the error if the socket breaks.
	failed chan error
	// left is closed when the door is shut and its last client has gone.
	left chan struct{}
}

func (s *Server) openDoor(listener Listener) *door {
	d := &door{listener: listener, grpc: s.newGRPC(), failed: make(chan error, 1), left: make(chan struct{})}
	_ = listener.SetDeadline(time.Time{})
	borrowed := &borrowedListener{Listener: listener, closed: make(chan struct{})}
	go func() { d.failed <- d.grpc.Serve(peerListener{borrowed, &s.peers}) }()
	return d
}

// shut stops accepting, and tells each client to make its next call on a new connection.
func (d *door) shut() (left <-chan struct{}) {
	_ = d.listener.SetDeadline(time.Now())
	time.Sleep(handshakeWait)
	go func() {
		defer close(d.left)
		d.grpc.GracefulStop()
	}()
	return d.left
}

func (d *door) dropCalls() {
	_ = d.listener.SetDeadline(time.Now())
	d.grpc.Stop()
}

// withCalls drops the doors that every client has left.
func withCalls(doors []*door) []*door {
	return slices.DeleteFunc(doors, func(d *door) bool {
		select {
		case <-d.left:
			return true
		default:
			return false
		}
	})
}

// borrowedListener looks closed to gRPC once the socket's deadline has passed,
// and leaves the socket open.
type borrowedListener struct {
	net.Listener
	closed chan struct{}
	once   sync.Once
}

func (l *borrowedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		<-l.closed
		return nil, net.ErrClosed
	}
	return conn, err
}

func (l *borrowedListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}
