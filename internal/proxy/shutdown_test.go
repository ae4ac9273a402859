package proxy

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestHowLongShutdownServesAndHowLongItRefuses(t *testing.T) {
	const none = time.Hour
	for name, test := range map[string]struct{ hookHangsAt, busy, serves, refuses time.Duration }{
		"a hook that hung before": {hookHangsAt: -time.Second, serves: fragileWait, refuses: shortCall},
		"a hook that hangs later": {hookHangsAt: time.Second, busy: 2 * time.Second, serves: fragileWait, refuses: closedWait + 2*shortCall},
		"a rule that is busy":     {hookHangsAt: none, busy: 10 * time.Second, serves: 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, client := hangingServer(t)
				began := time.Now().Add(time.Minute)
				defer time.AfterFunc(time.Minute+test.hookHangsAt, func() { _, _ = client.ExecSync(t.Context(), &cri.ExecSyncRequest{}) }).Stop()
				time.Sleep(time.Minute)

				served := make(chan time.Duration, 1)
				go func() {
					for err := error(nil); err == nil; _, err = client.Version(t.Context(), &cri.VersionRequest{}) {
						time.Sleep(100 * time.Millisecond)
					}
					served <- time.Since(began)
				}()
				server.Shutdown(func() bool { return time.Since(began) < test.busy }, func() {})
				took, serves := time.Since(began), <-served
				if (serves-test.serves).Abs() > time.Second/2 || took-serves > test.refuses {
					t.Errorf("served for %v and ended at %v", serves, took)
				}
			})
		})
	}
}

func hangingServer(t *testing.T) (*Server, cri.RuntimeServiceClient) {
	server := NewServer(Options{Layers: []Layer{{Breaker: NewBreaker("test", func(Panic) {}), Methods: Methods{
		cri.RuntimeService_Version_FullMethodName: func(context.Context, []byte, Next) Reply { return Answer(nil) },
		cri.RuntimeService_ExecSync_FullMethodName: func(ctx context.Context, _ []byte, _ Next) Reply {
			<-ctx.Done()
			return Abandoned(ctx)
		},
	}}}})
	listener := bufconn.Listen(1 << 20)
	go server.Serve(listener) //nolint:errcheck // the calls tell
	conn, err := grpc.NewClient("passthrough:///memory", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return server, cri.NewRuntimeServiceClient(conn)
}
