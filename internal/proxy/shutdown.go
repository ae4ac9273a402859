package proxy

import (
	"context"
	"sync/atomic"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	// fragileWait is the longest deadline that the kubelet gives a fragile call
	// by default, that of RunPodSandbox.
	fragileWait = 4 * time.Minute
	// shortCall is how long other calls get to finish.
	shortCall = time.Second
)

// isFragile reports whether cancelling a call would harm a container: a start
// fails for good, a create leaves its name reserved, and a failed postStart
// hook gets its container killed. Hooks are the execs that have no deadline.
func isFragile(ctx context.Context, method string) bool {
	switch method {
	case cri.RuntimeService_RunPodSandbox_FullMethodName,
		cri.RuntimeService_CreateContainer_FullMethodName,
		cri.RuntimeService_StartContainer_FullMethodName:
		return true
	case cri.RuntimeService_ExecSync_FullMethodName:
		_, isProbe := ctx.Deadline()
		return !isProbe
	}
	return false
}

// fragileCalls counts the fragile calls in flight.
type fragileCalls struct{ atomic.Int64 }

// settle waits for a moment with none, and reports whether it had to wait.
func (f *fragileCalls) settle(until time.Time) (waited bool) {
	for f.Load() > 0 && time.Now().Before(until) {
		waited = true
		time.Sleep(10 * time.Millisecond)
	}
	return waited
}

// Shutdown ends the server without harm to a container. It serves on while a
// fragile call is in flight, so that the kubelet stays Ready. Then it takes no
// new call, lets short ones finish, calls handOver, and drops the connections:
// what is left fails with Unavailable, and the kubelet asks the next process.
func (s *Server) Shutdown(handOver func()) {
	s.fragile.settle(time.Now().Add(fragileWait))

	drained := make(chan struct{})
	go func() {
		defer close(drained)
		s.grpc.GracefulStop()
	}()
	drain := func() {
		select {
		case <-drained:
		case <-time.After(shortCall):
		}
	}
	drain()
	if s.fragile.settle(time.Now().Add(fragileWait)) { // one slipped in before the door closed
		drain()
	}
	handOver()
	s.grpc.Stop()
	<-drained
}
