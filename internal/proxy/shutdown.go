package proxy

import (
	"context"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	// quietPoll is how often a server that is to exit looks for its moment.
	quietPoll = 50 * time.Millisecond
	// shortCall is how long calls that are not fragile get to finish. New calls
	// wait meanwhile, and the kubelet fails them after 5 s with no connection.
	shortCall = time.Second
	// closingPoll is how soon a server that is closing notices a fragile call. It
	// is short because the stops of the pod's other containers may be waiting outside.
	closingPoll = 5 * time.Millisecond
	// retryPause follows an attempt to exit that was given up.
	retryPause = time.Second
)

// Exit is what the rules have to say about the end of the process.
type Exit struct {
	// Busy reports work that an exit would spoil, although no call is in flight for it.
	Busy func() bool
	// HandOver is called once no new call can come, and before the last ones are cut off.
	HandOver func()
}

// IsFragile reports whether failing a call would harm a pod. A start fails for
// good, a create leaves its name reserved, a pull backs off, a hook is cut short,
// and a failed stop is followed by SIGKILL. The kubelet simply repeats other calls.
func IsFragile(ctx context.Context, method string) bool {
	switch method {
	case cri.ImageService_PullImage_FullMethodName,
		cri.RuntimeService_RunPodSandbox_FullMethodName,
		cri.RuntimeService_CreateContainer_FullMethodName,
		cri.RuntimeService_StartContainer_FullMethodName,
		cri.RuntimeService_UpdateContainerResources_FullMethodName,
		cri.RuntimeService_UpdatePodSandboxResources_FullMethodName,
		cri.RuntimeService_CheckpointContainer_FullMethodName,
		cri.RuntimeService_CheckpointPod_FullMethodName,
		cri.RuntimeService_RestorePod_FullMethodName,
		cri.RuntimeService_StopContainer_FullMethodName,
		cri.RuntimeService_StopPodSandbox_FullMethodName:
		return true
	case cri.RuntimeService_ExecSync_FullMethodName:
		_, isProbe := ctx.Deadline() // hooks have none
		return !isProbe
	}
	return false
}

// FragileCalls counts the starts, hooks and stops in flight, which an exit waits for.
func (s *Server) FragileCalls() int { return int(s.fragile.Load()) }

// SinceFragile is the time since the last of those ended.
func (s *Server) SinceFragile() time.Duration {
	return time.Since(s.made) - time.Duration(s.fragileEnded.Load())
}

type move struct {
	to   Listener
	left chan (<-chan struct{})
}

// Move leaves the socket to another process, and takes new calls on another listener. Calls in flight go
// on, and left is closed when they are done. Serve must be running, with a context that has not ended.
func (s *Server) Move(to Listener) (left <-chan struct{}) {
	m := move{to, make(chan (<-chan struct{}))}
	s.moves <- m
	return <-m.left
}

// Serve answers calls until ctx has ended and a moment has come with no fragile
// call in flight and the rules not busy, however long that takes. It then sends
// its clients to the next process, whose socket is the same. If a fragile call
// gets in before they have left, it lets them back in and waits for another moment.
//
// It does not close the listener.
func (s *Server) Serve(ctx context.Context, listener Listener, exit Exit) error {
	quiet := func() bool { return s.FragileCalls() == 0 && !exit.Busy() }
	var doors []*door
	defer func() {
		s.closePeers() // gRPC would wait for one that has not finished its handshake
		for _, d := range doors {
			d.dropCalls()
		}
	}()
	open := func() *door {
		d := s.openDoor(listener)
		doors = append(withCalls(doors), d)
		return d
	}
	d := open()
	for ctx.Err() == nil {
		select {
		case err := <-d.failed:
			return err
		case m := <-s.moves:
			left := d.shut()
			listener = m.to
			d = open()
			m.left <- left
		case <-ctx.Done():
		}
	}
	for pause := time.Duration(0); ; pause, d = retryPause, open() {
		if err := awaitQuiet(pause, quiet, d.failed); err != nil {
			return err
		}
		if staysQuiet(quiet, d.shut()) {
			exit.HandOver()
			return nil
		}
	}
}

// awaitQuiet waits for pause, and then for quiet.
func awaitQuiet(pause time.Duration, quiet func() bool, failed <-chan error) error {
	for ; ; pause = quietPoll {
		select {
		case err := <-failed:
			return err
		case <-time.After(pause):
		}
		if quiet() {
			return nil
		}
	}
}

// staysQuiet reports whether quiet holds until the clients have left, or for shortCall.
func staysQuiet(quiet func() bool, left <-chan struct{}) bool {
	for limit := time.After(shortCall); quiet(); {
		select {
		case <-left:
			return quiet()
		case <-limit:
			return quiet()
		case <-time.After(closingPoll):
		}
	}
	return false
}
