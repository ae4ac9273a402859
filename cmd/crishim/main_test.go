package main

import (
	"context"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/node/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"crishim": main}) }

// callLog has two pods named shop/web-0 that ended, a third that still runs,
// and two of shop/deployment/api that ended an hour apart.
func callLog(t *testing.T) (log string) {
	rig.Run(t, "", func(r *rig.Rig) {
		web := func(uid string, drain time.Duration) *mem.Pod {
			return r.Pod(mem.Pod{Namespace: "shop", Name: "web-0", UID: uid, Containers: []mem.Container{{Name: "app", Drain: drain}, {Name: "istio-proxy"}}})
		}
		r.Must(r.Kubelet.Kill(r.Context(), web("first", 5*time.Second)))
		second := web("second", mem.Ignores)
		r.Sight(second, pods.Object{}, 30)
		r.Must(r.Kubelet.Kill(r.Context(), second))
		r.Must(r.StopContainer(r.Context(), web("third", 0).IDs["app"], 30))
		for _, name := range []string{"api-5d-early", "api-5d-late"} {
			time.Sleep(time.Hour)
			labels := map[string]string{"pod-template-hash": "5d"}
			r.Must(r.Kubelet.Kill(r.Context(), r.Pod(mem.Pod{Namespace: "shop", Name: name, Labels: labels, Containers: []mem.Container{{Name: "api"}}})))
		}
		r.Stop()
		log = r.CallLog.String()
	})
	return log
}

func TestScripts(t *testing.T) {
	log := callLog(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			sockets, err := os.MkdirTemp("", "crishim") // short enough for a socket's path
			env.Defer(func() { _ = os.RemoveAll(sockets) })
			env.Setenv("SOCKETS", sockets)
			env.Setenv("TZ", "UTC")
			if err != nil {
				return err
			}
			return os.WriteFile(env.WorkDir+"/calls.jsonl", []byte(log), 0o600)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "runtime": serveRuntime, "serving": serving},
	})
}

// exits CODE ARG... runs crishim, and checks its exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	if failure, ok := ts.Exec("crishim", args[1:]...).(*exec.ExitError); ok { //nolint:errorlint // it is not wrapped
		code = failure.ExitCode()
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("the exit code is %d", code)
	}
}

// runtime SOCKET serves the in-memory runtime.
func serveRuntime(ts *testscript.TestScript, _ bool, args []string) {
	listener, err := net.Listen("unix", args[0])
	ts.Check(err)
	server := grpc.NewServer()
	cri.RegisterRuntimeServiceServer(server, mem.New())
	go server.Serve(listener) //nolint:errcheck // the script tells
	ts.Defer(server.Stop)
}

// serving SOCKET [healthy] waits for a crishim.
func serving(ts *testscript.TestScript, _ bool, args []string) {
	for range 1000 {
		status, err := daemon.FetchStatus(context.Background(), args[0])
		if err == nil && (len(status.Problems) == 0 || !slices.Contains(args, "healthy")) {
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
	ts.Fatalf("it does not serve")
}
