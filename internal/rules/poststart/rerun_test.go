package poststart

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/wire"
	mem "github.com/crishim/crishim/test/memruntime"
)

const neverListed = "unlisted"

var failingHook = []string{"fail"}

// afterCrash starts a container, and leaves its postStart hook as a crash would.
// It returns the next process's kubelet, and the hooks and stops that reach the runtime.
func afterCrash(t *testing.T, hookTakes time.Duration, c mem.Container) (kubelet mem.Kubelet, id string, calls chan string) {
	runtime, dir := mem.New(), t.TempDir()
	pod, err := process(t, runtime.Call, t.TempDir(), config.Enforce).Run(t.Context(), mem.Pod{Name: "web", Containers: []mem.Container{c}})
	must(t, err)
	id, calls = pod.IDs[c.Name], make(chan string, 8)
	file := filepath.Join(dir, id+suffix)
	must(t, os.WriteFile(file, wire.Encode(&cri.ExecSyncRequest{ContainerId: id, Cmd: failingHook}), 0o600))
	must(t, os.Chtimes(file, time.Time{}, time.Now()))
	return process(t, func(ctx context.Context, method string, request []byte) proxy.Reply {
		switch {
		case method == cri.RuntimeService_StopContainer_FullMethodName:
			calls <- "stop in " + (time.Duration(wire.StopTimeout(request)) * time.Second).String()
		case method == cri.RuntimeService_ListContainers_FullMethodName && c.Name == neverListed:
			return proxy.Reply{Err: context.DeadlineExceeded}
		case method != cri.RuntimeService_ExecSync_FullMethodName:
		case slices.Equal(wire.ExecCommand(request), failingHook):
			calls <- "postStart"
			time.Sleep(hookTakes)
			return proxy.Answer(wire.Encode(&cri.ExecSyncResponse{ExitCode: 1}))
		default:
			calls <- "preStop"
		}
		return runtime.Call(ctx, method, request)
	}, dir, config.Enforce), id, calls
}

func expectCalls(t *testing.T, calls chan string, want ...string) {
	t.Helper()
	var got []string
	for synctest.Wait(); len(calls) > 0; {
		got = append(got, <-calls)
	}
	if !slices.Equal(got, want) {
		t.Errorf("the runtime got %q, want %q", got, want)
	}
}

// A stop in flight keeps crishim from exiting, for an upgrade or an uninstall.
func TestTheStopIsHeldOnlyWhileTheKubeletWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kubelet, id, calls := afterCrash(t, time.Hour, mem.Container{Name: "app"})
		ctx, cancel := context.WithTimeout(t.Context(), 150*time.Second)
		defer cancel()
		began := time.Now()
		if _, err := kubelet.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: id, Timeout: 30}); err == nil || time.Since(began) != 150*time.Second {
			t.Errorf("the stop ended after %v with %v", time.Since(began), err)
		}
		time.Sleep(2 * time.Hour)
		expectCalls(t, calls, "postStart", "stop in 30s")
	})
}

func TestAContainerThatIsStoppedAfterAllGetsItsPreStopHook(t *testing.T) {
	for takes, stop := range map[time.Duration]string{10 * time.Second: "stop in 20s", time.Hour: "stop in 2s"} {
		synctest.Test(t, func(t *testing.T) {
			preStop := mem.ExecHook(takes)
			kubelet, id, calls := afterCrash(t, time.Second, mem.Container{Name: "app", PreStop: preStop})
			_, _ = kubelet.ExecSync(t.Context(), &cri.ExecSyncRequest{ContainerId: id, Cmd: preStop.Exec.Command})
			_, err := kubelet.StopContainer(t.Context(), &cri.StopContainerRequest{ContainerId: id, Timeout: 30})
			must(t, err)
			expectCalls(t, calls, "postStart", "preStop", stop)
		})
	}
}

// Its namespace or its annotation may ask only to observe.
func TestAContainerThatIsNotKnownIsStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kubelet, id, calls := afterCrash(t, time.Second, mem.Container{Name: neverListed})
		_, err := kubelet.StopContainer(t.Context(), &cri.StopContainerRequest{ContainerId: id, Timeout: 30})
		must(t, err)
		expectCalls(t, calls, "stop in 30s")
	})
}
