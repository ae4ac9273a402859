// Package proxy serves CRI on a unix socket and forwards it to a runtime as
// bytes. It knows no rule: it is handed a table of interceptors, and protects
// each call from their panics.
package proxy

import (
	"context"
	"fmt"

	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// MaxMessage is the largest message that passes, in either direction. The
// kubelet takes 16 MiB, and CRI-O sends up to 80.
const MaxMessage = 96 << 20

// Reply is all that a unary call returns.
type Reply struct {
	// Body is in pooled buffers that the proxy frees once it has sent them.
	// An interceptor copies what it keeps or hands to a second caller.
	Body            mem.BufferSlice
	Header, Trailer metadata.MD
	Err             error
}

// Answer makes a successful reply. The body must not change afterwards.
func Answer(body []byte) Reply { return Reply{Body: mem.BufferSlice{mem.SliceBuffer(body)}} }

// Abandoned is the reply to a call whose context ended while it waited.
func Abandoned(ctx context.Context) Reply {
	return Reply{Err: status.FromContextError(ctx.Err()).Err()}
}

// Bytes returns the body in one piece, valid as long as Body is.
func (r Reply) Bytes() []byte {
	if len(r.Body) == 1 {
		return r.Body[0].ReadOnlyData()
	}
	return r.Body.Materialize()
}

// Detached returns a copy that may be kept, and sent any number of times.
func (r Reply) Detached() Reply {
	r.Body = mem.BufferSlice{mem.SliceBuffer(r.Body.Materialize())}
	return r
}

// Next takes a call one step nearer to the runtime.
type Next func(ctx context.Context, request []byte) Reply

// Interceptor handles one unary method. It may call next at any time, from any
// goroutine, any number of times. It must not change the bytes of request.
type Interceptor func(ctx context.Context, request []byte, next Next) Reply

// Methods maps the full names of unary methods to their interceptors.
type Methods map[string]Interceptor

// Layer is a set of interceptors that fail, and are turned off, together.
type Layer struct {
	Breaker *Breaker
	Methods Methods
}

// codec moves messages without looking at them.
type codec struct{}

// Name is empty so that the content type stays application/grpc.
func (codec) Name() string { return "" }

// Marshal hands the buffers over to gRPC, which frees them.
func (codec) Marshal(v any) (mem.BufferSlice, error) {
	body, ok := v.(*mem.BufferSlice)
	if !ok {
		return nil, fmt.Errorf("cannot forward a %T", v)
	}
	return *body, nil
}

// Unmarshal takes a reference to gRPC's buffers.
func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	body, ok := v.(*mem.BufferSlice)
	if !ok {
		return fmt.Errorf("cannot receive into a %T", v)
	}
	data.Ref()
	*body = data
	return nil
}
