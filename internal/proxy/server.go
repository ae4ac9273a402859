package proxy

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// streamWorkers goroutines serve calls on stacks that have already grown.
// When all are busy, gRPC starts a goroutine for the call.
const streamWorkers = 4

// Options configures a Server.
type Options struct {
	// Runtime takes every call but those of the image service, which go to Image.
	Runtime, Image *Runtime
	// Layers see a call in this order, and its reply in reverse.
	Layers []Layer
	// Finished, if set, hears of each CRI call. The method is "other" if
	// cri-api does not have it, so that callers cannot make up labels.
	Finished func(method string, code codes.Code, took time.Duration)
}

// Server is the proxy. Its methods are safe for concurrent use.
type Server struct {
	// These do not change after NewServer.
	options Options
	routes  map[string]route
	made    time.Time
	moves   chan move

	fragile      atomic.Int64 // calls in flight
	fragileEnded atomic.Int64 // when the last did, in time since made
	peers        peers
}

// route is a method that cri-api has. Only a unary one has a chain.
type route struct {
	name  string
	chain Next
}

// NewServer builds the table of methods.
func NewServer(options Options) *Server {
	s := &Server{options: options, routes: map[string]route{}, made: time.Now(), moves: make(chan move)}
	for _, service := range []*grpc.ServiceDesc{&cri.RuntimeService_ServiceDesc, &cri.ImageService_ServiceDesc} {
		prefix := "/" + service.ServiceName + "/"
		for _, m := range service.Methods {
			method := prefix + m.MethodName
			s.routes[method] = route{m.MethodName, Chain(method, s.target(method).Call, options.Layers)}
		}
		for _, m := range service.Streams {
			s.routes[prefix+m.StreamName] = route{name: m.StreamName}
		}
	}
	return s
}

func (s *Server) newGRPC() *grpc.Server {
	return grpc.NewServer(
		grpc.ForceServerCodecV2(codec{}), grpc.UnknownServiceHandler(s.handle),
		grpc.MaxRecvMsgSize(MaxMessage), grpc.NumStreamWorkers(streamWorkers),
		grpc.StaticStreamWindowSize(window), grpc.StaticConnWindowSize(window),
		grpc.ReadBufferSize(socketBuffer), grpc.WriteBufferSize(socketBuffer),
	)
}

// Chain returns the way that one unary method takes through layers to the runtime.
func Chain(method string, runtime Caller, layers []Layer) Next {
	next := func(ctx context.Context, request []byte) Reply { return runtime(ctx, method, request) }
	for _, layer := range slices.Backward(layers) {
		if intercept := layer.Methods[method]; intercept != nil {
			next = layer.Breaker.wrap(intercept, next)
		}
	}
	return next
}

func (s *Server) target(method string) *Runtime {
	if strings.HasPrefix(method, "/runtime.v1.ImageService/") {
		return s.options.Image
	}
	return s.options.Runtime
}

func (s *Server) handle(_ any, stream grpc.ServerStream) (err error) {
	ctx := stream.Context()
	method, _ := grpc.Method(ctx)
	r, known := s.routes[method]
	if !known {
		// containerd serves its native API on the same socket.
		if !strings.HasPrefix(method, "/runtime.v1.") {
			return status.Errorf(codes.Unimplemented, "crishim serves only runtime.v1, not %s", method)
		}
		r.name = "other"
	}
	if IsFragile(ctx, method) {
		s.fragile.Add(1)
		defer func() {
			s.fragileEnded.Store(int64(time.Since(s.made)))
			s.fragile.Add(-1)
		}()
	}

	start := time.Now()
	if r.chain != nil {
		err = unary(ctx, r.chain, stream)
	} else {
		err = s.target(method).stream(ctx, method, stream)
	}
	if err == nil {
		countAnswer(ctx)
	}
	if s.options.Finished != nil {
		s.options.Finished(r.name, status.Code(err), time.Since(start))
	}
	return err
}

func unary(ctx context.Context, chain Next, stream grpc.ServerStream) error {
	var body mem.BufferSlice
	if err := stream.RecvMsg(&body); errors.Is(err, io.EOF) {
		return status.Error(codes.Internal, "crishim: the call has no request")
	} else if err != nil {
		return err
	}
	request := body.Materialize()
	body.Free()

	reply := chain(ctx, request)
	if isCustom(reply.Header) {
		// Sent apart, so that an error does not fold it into the trailer.
		if err := stream.SendHeader(reply.Header); err != nil {
			return err
		}
	}
	if isCustom(reply.Trailer) {
		stream.SetTrailer(reply.Trailer)
	}
	if reply.Err != nil {
		return reply.Err
	}
	body = reply.Body
	return stream.SendMsg(&body)
}

// isCustom reports whether md holds more than gRPC writes by itself.
func isCustom(md metadata.MD) bool { return len(md) > len(md["content-type"]) }
