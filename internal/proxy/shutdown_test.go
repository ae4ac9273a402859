package proxy

import (
	"context"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// slowCall is how long every call but Version takes in these tests.
const slowCall = 10 * time.Minute

func TestAnExitWaitsForAFragileCallHoweverLongItTakes(t *testing.T) {
	for _, method := range slowMethods {
		t.Run(method, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				conn, shutdown := slowServer(t, func() bool { return false })
				began, result := time.Now(), make(chan error)
				go func() { result <- conn.Invoke(t.Context(), method, &cri.VersionRequest{}, &cri.VersionResponse{}) }()
				time.Sleep(time.Second)
				time.AfterFunc(slowCall-2*time.Second, func() { version(t, conn) }) // so the kubelet stays Ready
				shutdown()
				if took := time.Since(began); took > slowCall+shortCall {
					t.Errorf("it exited at %v", took)
				}
				must(t, <-result)
			})
		})
	}
}

func TestAnExitWaitsForBusyRulesButNotForAProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, result := time.Now(), make(chan error)
		conn, shutdown := slowServer(t, func() bool { return time.Since(began) < 5*time.Minute })
		go func() {
			probe, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			_, err := cri.NewRuntimeServiceClient(conn).ExecSync(probe, &cri.ExecSyncRequest{})
			result <- err
		}()
		shutdown()
		if over := time.Since(began) - 5*time.Minute; over < shortCall || over > 2*shortCall || status.Code(<-result) != codes.Unavailable {
			t.Errorf("it exited %v after the rules were done, or the probe did not fail", over)
		}
	})
}

func TestAStopThatSlipsInAsTheDoorShutsReopensIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, shutdown := slowServer(t, func() bool { return false })
		version(t, conn)
		began, result := time.Now(), make(chan error)
		time.AfterFunc(handshakeWait/2, func() {
			_, err := cri.NewRuntimeServiceClient(conn).StopContainer(t.Context(), &cri.StopContainerRequest{})
			result <- err
		})
		time.AfterFunc(2*handshakeWait, func() { version(t, conn) })
		if shutdown(); time.Since(began) < slowCall {
			t.Errorf("it exited at %v", time.Since(began))
		}
		must(t, <-result)
	})
}

// One socket passes from server to server, as systemd passes it, under a stream of stops.
func TestNoStopFailsThroughManyChangeOvers(t *testing.T) {
	runtimeSocket := socket(t)
	stub(echo).serve(t, runtimeSocket)
	runtime := dial(t, runtimeSocket)
	listener, err := Listen(socket(t))
	must(t, err)
	defer listener.Close()
	kubelet := dial(t, listener.Addr().String())

	var done atomic.Bool
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for ; !done.Load(); time.Sleep(3 * time.Millisecond) {
				if err := kubelet.Call(t.Context(), cri.RuntimeService_StopContainer_FullMethodName, nil).Err; err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	serve := func(ctx context.Context) {
		server := NewServer(Options{Runtime: runtime, Image: runtime})
		must(t, server.Serve(ctx, listener, Exit{Busy: func() bool { return false }, HandOver: func() {}}))
	}
	for range 10 {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		serve(ctx)
		cancel()
	}
	done.Store(true)
	last, cancel := context.WithCancel(t.Context())
	go func() { callers.Wait(); cancel() }()
	serve(last)
}

func version(t *testing.T, conn *grpc.ClientConn) {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := cri.NewRuntimeServiceClient(conn).Version(ctx, &cri.VersionRequest{}); err != nil {
		t.Error(err)
	}
}

var slowMethods = []string{
	cri.ImageService_PullImage_FullMethodName,
	cri.RuntimeService_RunPodSandbox_FullMethodName, cri.RuntimeService_CreateContainer_FullMethodName,
	cri.RuntimeService_StartContainer_FullMethodName, cri.RuntimeService_ExecSync_FullMethodName,
	cri.RuntimeService_StopContainer_FullMethodName, cri.RuntimeService_StopPodSandbox_FullMethodName,
	cri.RuntimeService_UpdatePodSandboxResources_FullMethodName, cri.RuntimeService_CheckpointPod_FullMethodName, cri.RuntimeService_RestorePod_FullMethodName,
}

func slowServer(t *testing.T, busy func() bool) (conn *grpc.ClientConn, shutdown func()) {
	methods := Methods{cri.RuntimeService_Version_FullMethodName: func(context.Context, []byte, Next) Reply { return Answer(nil) }}
	for _, method := range slowMethods {
		methods[method] = func(ctx context.Context, _ []byte, _ Next) Reply {
			select {
			case <-ctx.Done():
				return Abandoned(ctx)
			case <-time.After(slowCall):
				return Answer(nil)
			}
		}
	}
	listener := newMemoryListener()
	conn, err := grpc.NewClient("passthrough:///memory", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn, serveUntil(t, NewServer(Options{Layers: []Layer{{Breaker: NewBreaker("test", func(Panic) {}), Methods: methods}}}), listener, busy)
}

// memoryListener is a Listener that a fake clock can wait on. A deadline is either none or now.
type memoryListener struct {
	*bufconn.Listener
	backlog     chan net.Conn
	interrupted atomic.Pointer[chan struct{}]
}

func newMemoryListener() *memoryListener {
	l := &memoryListener{Listener: bufconn.Listen(1 << 20), backlog: make(chan net.Conn, 10)}
	go func() {
		for conn, err := l.Listener.Accept(); err == nil; conn, err = l.Listener.Accept() {
			l.backlog <- conn
		}
	}()
	return l
}

func (l *memoryListener) SetDeadline(deadline time.Time) error {
	interrupted := l.interrupted.Load()
	if deadline.IsZero() {
		l.interrupted.Store(new(make(chan struct{})))
		return nil
	}
	select {
	case <-*interrupted:
	default:
		close(*interrupted)
	}
	return nil
}

func (l *memoryListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.backlog:
		return conn, nil
	case <-*l.interrupted.Load():
		return nil, os.ErrDeadlineExceeded
	}
}
