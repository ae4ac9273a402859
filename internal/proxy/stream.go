package proxy

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
)

var bothWays = &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}

// stream forwards a call of any shape. Methods that do not exist yet come here
// too, since a unary call is a stream with one message each way.
func (r *Runtime) stream(ctx context.Context, method string, caller grpc.ServerStream) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	runtime, err := r.conn.NewStream(outgoing(ctx), bothWays, method)
	if err != nil {
		return err
	}
	go func() {
		if copyRequests(runtime, caller) != nil {
			cancel() // gRPC has already sent the caller the reason
		}
	}()

	if header, _ := runtime.Header(); header != nil {
		if err := caller.SendHeader(header); err != nil {
			return err
		}
	}
	for {
		var body mem.BufferSlice
		if err := runtime.RecvMsg(&body); err != nil {
			caller.SetTrailer(runtime.Trailer())
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
		if err := caller.SendMsg(&body); err != nil {
			return err
		}
	}
}

// copyRequests fails only for the caller's faults. The runtime's reach the
// caller as the call's status.
func copyRequests(runtime grpc.ClientStream, caller grpc.ServerStream) error {
	for open := true; open; {
		var body mem.BufferSlice
		if err := caller.RecvMsg(&body); errors.Is(err, io.EOF) {
			return runtime.CloseSend()
		} else if err != nil {
			return err
		}
		open = runtime.SendMsg(&body) == nil
	}
	return nil
}
