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
	// closedWait is how long one gets once no new call is taken. A kubelet goes
	// NotReady after 30 s without its runtime.
	closedWait = 20 * time.Second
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

// fragileCalls counts the fragile calls in flight, by whether they began before Shutdown did.
type fragileCalls struct {
	early, late atomic.Int64
	closing     atomic.Bool
}

func (f *fragileCalls) begin() (end func()) {
	count := &f.early
	if f.closing.Load() {
		count = &f.late
	}
	count.Add(1)
	return func() { count.Add(-1) }
}

// settle waits for a moment that is not busy, and reports whether it had to wait.
func settle(atMost time.Duration, busy func() bool) (waited bool) {
	for until := time.Now().Add(atMost); busy() && time.Now().Before(until); {
		waited = true
		time.Sleep(10 * time.Millisecond)
	}
	return waited
}

// Shutdown ends the server without harm to a container. It serves on while a
// fragile call is in flight or the rules are busy, so that the kubelet stays
// Ready. Then it takes no new call, lets short ones finish, calls handOver, and
// drops the connections: what is left fails with Unavailable, and the kubelet
// asks the next process.
func (s *Server) Shutdown(busy func() bool, handOver func()) {
	s.fragile.closing.Store(true)
	settle(fragileWait, func() bool { return s.fragile.early.Load()+s.fragile.late.Load() > 0 || busy() })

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
	if settle(closedWait, func() bool { return s.fragile.late.Load() > 0 }) { // one slipped in before the door closed
		drain()
	}
	handOver()
	s.grpc.Stop()
	<-drained
}
