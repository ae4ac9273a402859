package proxy

import (
	"context"
	"strings"
	"testing"
)

func TestAPanicForwardsTheCallOnceAndUntouched(t *testing.T) {
	for name, intercept := range map[string]Interceptor{
		"before the runtime": func(_ context.Context, request []byte, _ Next) Reply { panic(string(request)) },
		"after it":           func(ctx context.Context, request []byte, next Next) Reply { panic(next(ctx, request)) },
	} {
		t.Run(name, func(t *testing.T) {
			var panics []Panic
			breaker, calls := NewBreaker("rule", func(p Panic) { panics = append(panics, p) }), 0
			call := Chain(known, func(_ context.Context, _ string, request []byte) Reply {
				calls++
				return Answer(request)
			}, []Layer{{breaker, Methods{known: intercept}}})

			for i := 1; i <= MaxPanics+2; i++ {
				if reply := call(t.Context(), []byte("secret")); string(reply.Bytes()) != "secret" || calls != i {
					t.Fatalf("call %d: %q, and %d reached the runtime", i, reply.Bytes(), calls)
				}
			}
			if len(panics) != MaxPanics || panics[0].TurnedOff || !panics[MaxPanics-1].TurnedOff || !breaker.Off() {
				t.Errorf("reported %+v", panics)
			}
			if strings.Contains(panics[0].Cause+panics[0].Stack, "secret") {
				t.Errorf("the report quotes the request: %+v", panics[0])
			}
		})
	}
}

func TestLayersSeeACallInOrder(t *testing.T) {
	layer := func(mark byte) Layer {
		return Layer{NewBreaker("", nil), Methods{known: func(ctx context.Context, request []byte, next Next) Reply {
			return Answer(append(next(ctx, append(request, mark)).Bytes(), mark))
		}}}
	}
	runtime := func(_ context.Context, _ string, request []byte) Reply { return Answer(request) }
	if got := Chain(known, runtime, []Layer{layer('a'), layer('b')})(t.Context(), nil).Bytes(); string(got) != "abba" {
		t.Errorf("got %q", got)
	}
}
