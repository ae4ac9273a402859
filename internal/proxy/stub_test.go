package proxy

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	known   = "/runtime.v1.RuntimeService/Status"
	unknown = "/runtime.v1.RuntimeService/NotInventedYet"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// socket returns a path that is short enough for one, unlike those under t.TempDir.
func socket(t *testing.T) string {
	dir, err := os.MkdirTemp("", "proxy")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return filepath.Join(dir, "cri.sock")
}

type stream interface {
	SendMsg(any) error
	RecvMsg(any) error
}

func send(s stream, body string) error { return s.SendMsg(new(Answer([]byte(body)).Body)) }

func receive(s stream) (string, error) {
	var body mem.BufferSlice
	err := s.RecvMsg(&body)
	return string(body.Materialize()), err
}

// stub is a runtime that has one function for all methods.
type stub func(grpc.ServerStream) error

func echo(s grpc.ServerStream) error {
	body, err := receive(s)
	if err != nil {
		return err
	}
	return send(s, body)
}

func (handle stub) serve(t *testing.T, path string) (stop func()) {
	listener, err := net.Listen("unix", path)
	must(t, err)
	server := grpc.NewServer(grpc.ForceServerCodecV2(codec{}), grpc.MaxRecvMsgSize(2*MaxMessage),
		grpc.UnknownServiceHandler(func(_ any, s grpc.ServerStream) error { return handle(s) }))
	go server.Serve(listener) //nolint:errcheck // a caller sees any failure
	t.Cleanup(server.Stop)
	return server.Stop
}

// chain is a client, a proxy, and the socket at which the proxy expects its runtime.
type chain struct {
	*grpc.ClientConn
	server   *Server
	runtime  string
	shutdown func()
}

func dial(t *testing.T, path string) *Runtime {
	runtime, err := Dial(path)
	must(t, err)
	t.Cleanup(runtime.Close)
	return runtime
}

// serveUntil serves until shutdown is called, which waits for the exit and closes the listener.
func serveUntil(t *testing.T, server *Server, listener Listener, busy func() bool) (shutdown func()) {
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- server.Serve(ctx, listener, Exit{Busy: busy, HandOver: func() {}}) }()
	return sync.OnceFunc(func() {
		cancel()
		if err := errors.Join(<-served, listener.Close()); err != nil {
			t.Error(err)
		}
	})
}

func start(t *testing.T, runtime stub, options Options) chain {
	c := chain{runtime: socket(t)}
	if runtime != nil {
		runtime.serve(t, c.runtime)
	}
	if options.Runtime = dial(t, c.runtime); options.Image == nil {
		options.Image = options.Runtime
	}
	listener, err := Listen(socket(t))
	must(t, err)
	c.server = NewServer(options)
	c.shutdown = serveUntil(t, c.server, listener, func() bool { return false })
	t.Cleanup(c.shutdown)

	c.ClientConn, err = grpc.NewClient("unix://"+listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(codec{}), grpc.MaxCallRecvMsgSize(2*MaxMessage)))
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func (c chain) call(ctx context.Context, method, request string) (reply Reply) {
	reply.Err = c.Invoke(ctx, method, new(Answer([]byte(request)).Body), &reply.Body, grpc.Header(&reply.Header), grpc.Trailer(&reply.Trailer))
	return reply
}

// bothWaysThrough runs a test for a method that may have rules, and for one that is only relayed.
func bothWaysThrough(t *testing.T, test func(t *testing.T, method string)) {
	for _, method := range []string{known, unknown} {
		t.Run(filepath.Base(method), func(t *testing.T) { test(t, method) })
	}
}
