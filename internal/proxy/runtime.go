package proxy

import (
	"context"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const (
	// window is the fixed HTTP/2 flow-control window. A dynamic one costs a
	// ping for each burst of data, and a unix socket has no delay to adapt to.
	window = 16 << 20
	// socketBuffer lets a large list pass in few system calls.
	socketBuffer = 256 << 10
	// redial is the pause between attempts to reach a runtime that is away.
	redial = 100 * time.Millisecond
	// answerLimit is how long a healthy crishim may take to refuse a call.
	answerLimit = 2 * time.Second
)

// Caller makes one unary call to the runtime.
type Caller func(ctx context.Context, method string, request []byte) Reply

// Runtime is a connection to a CRI socket. It is safe for concurrent use.
// While the socket is away, calls fail at once with Unavailable.
type Runtime struct{ conn *grpc.ClientConn }

// Dial prepares a connection to the socket at path, which need not exist yet.
// It sends no keepalive pings, since runtimes answer frequent ones with GOAWAY.
func Dial(path string) (*Runtime, error) {
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
			if unixConn, ok := conn.(*net.UnixConn); ok {
				conn = quiet(unixConn)
			}
			return conn, err
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithUserAgent("crishim"),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: redial, Multiplier: 1, MaxDelay: redial},
			MinConnectTimeout: 5 * time.Second,
		}),
		grpc.WithIdleTimeout(0),
		grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window),
		grpc.WithReadBufferSize(socketBuffer), grpc.WithWriteBufferSize(socketBuffer),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(codec{}), grpc.MaxCallRecvMsgSize(MaxMessage)),
	)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", path, err)
	}
	return &Runtime{conn}, nil
}

// Close ends the connection and every call on it.
func (r *Runtime) Close() { _ = r.conn.Close() }

// Call is a Caller. It passes on the metadata of the call that ctx belongs to.
func (r *Runtime) Call(ctx context.Context, method string, request []byte) Reply {
	var call struct {
		request mem.BufferSlice
		Reply
	}
	call.request = mem.BufferSlice{mem.SliceBuffer(request)}
	call.Err = r.conn.Invoke(outgoing(ctx), method, &call.request, &call.Body,
		grpc.Header(&call.Header), grpc.Trailer(&call.Trailer))
	return call.Reply
}

// Answers reports whether the crishim at the other end still answers by itself, whatever its runtime does.
func (r *Runtime) Answers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	return status.Code(r.Call(ctx, "/crishim.Probe/Refused", nil).Err) == codes.Unimplemented
}

func outgoing(ctx context.Context) context.Context {
	md, _ := metadata.FromIncomingContext(ctx)
	// gRPC writes these itself on each hop.
	for _, key := range [...]string{":authority", "content-type", "user-agent", "grpc-accept-encoding"} {
		delete(md, key)
	}
	if len(md) == 0 {
		return ctx
	}
	return metadata.NewOutgoingContext(ctx, md)
}
