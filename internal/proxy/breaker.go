package proxy

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

// MaxPanics is how many panics turn a layer off until crishim restarts.
const MaxPanics = 3

// Panic describes a panic that a Breaker caught.
type Panic struct {
	Layer, Cause, Stack string
	TurnedOff           bool
}

// Breaker contains the panics of one layer. It is safe for concurrent use.
type Breaker struct {
	name   string
	report func(Panic)
	panics atomic.Int32
}

// NewBreaker returns a breaker that tells report of each panic.
func NewBreaker(name string, report func(Panic)) *Breaker {
	return &Breaker{name: name, report: report}
}

// Name returns the layer's name.
func (b *Breaker) Name() string { return b.name }

// Off reports whether the layer has panicked too often to be used.
func (b *Breaker) Off() bool { return b.panics.Load() >= MaxPanics }

// Do runs f and reports whether it returned without a panic.
func (b *Breaker) Do(f func()) (returned bool) {
	defer func() {
		if returned {
			return
		}
		// Only the Go runtime's own messages are sure to quote no request.
		value := recover()
		cause := fmt.Sprintf("a panic with a %T", value)
		if err, ok := value.(runtime.Error); ok {
			cause = err.Error()
		}
		b.report(Panic{Layer: b.name, Cause: cause, Stack: string(debug.Stack()), TurnedOff: b.panics.Add(1) == MaxPanics})
	}()
	f()
	return true
}

// wrap puts an interceptor before next. If it panics, the caller gets the
// reply that it had already fetched, or else the call is forwarded untouched.
func (b *Breaker) wrap(intercept Interceptor, next Next) Next {
	return func(ctx context.Context, request []byte) (reply Reply) {
		if b.Off() {
			return next(ctx, request)
		}
		var fetched struct {
			sync.Mutex
			reply Reply
			ok    bool
		}
		remember := func(ctx context.Context, request []byte) Reply {
			got := next(ctx, request)
			fetched.Lock()
			defer fetched.Unlock()
			fetched.reply, fetched.ok = got, true
			return got
		}
		if b.Do(func() { reply = intercept(ctx, request, remember) }) {
			return reply
		}
		fetched.Lock()
		reply, ok := fetched.reply, fetched.ok
		fetched.Unlock()
		if ok {
			return reply
		}
		return next(ctx, request)
	}
}
