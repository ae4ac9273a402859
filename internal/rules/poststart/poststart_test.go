package poststart

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/calls"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/rules"
	"github.com/crishim/crishim/internal/wire"
	mem "github.com/crishim/crishim/test/memruntime"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// process returns a kubelet that calls through a new crishim with only this rule.
func process(t *testing.T, runtime proxy.Caller, dir string, mode config.Mode) mem.Kubelet {
	breaker := proxy.NewBreaker(Name, func(p proxy.Panic) { t.Error(p) })
	env := rules.Env{Config: func() *config.Config { return &config.Config{Mode: mode} }, Record: func(journal.Record) {}, Runtime: runtime}
	env.Go = func(work func(context.Context)) { go work(t.Context()) }
	env.Pods = pods.NewRegistry(runtime, breaker, env.Record)
	layers := []proxy.Layer{{Breaker: breaker, Methods: calls.Methods(env.Pods)}, {Breaker: breaker, Methods: Rule(dir).New(env)}, env.Pods.Layer()}
	return mem.NewKubelet(mem.Conn(func(ctx context.Context, method string, request []byte) proxy.Reply {
		return proxy.Chain(method, runtime, layers)(ctx, request)
	}))
}

func TestWhatFollowsACrashInAHook(t *testing.T) {
	postStart, preStop := []string{"sleep", "1m"}, mem.ExecHook(time.Hour)
	for name, test := range map[string]struct {
		hook          []string
		crashAt, down time.Duration
		observe       bool
		hookFails     bool
		atTheStart    bool
		kept          bool
	}{
		"the hook runs again":       {hook: postStart, crashAt: 30 * time.Second, kept: true},
		"it fails this time":        {hook: postStart, crashAt: 30 * time.Second, hookFails: true},
		"it had finished":           {hook: postStart, crashAt: 61 * time.Second},
		"crishim was down for long": {hook: postStart, crashAt: 30 * time.Second, down: 10 * time.Second},
		"the rule only observes":    {hook: postStart, crashAt: 30 * time.Second, observe: true},
		"it was an early preStop":   {hook: preStop.Exec.Command, crashAt: 30 * time.Second},
		"or one at the very start":  {hook: preStop.Exec.Command, crashAt: 30 * time.Second, atTheStart: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				runtime, dir, afterCrash := mem.New(), t.TempDir(), filepath.Join(t.TempDir(), "hooks")
				first := process(t, runtime.Call, dir, config.Enforce)
				pod, err := first.Run(t.Context(), mem.Pod{Name: "web", Containers: []mem.Container{{Name: "app", PreStop: preStop}}})
				must(t, err)
				id := pod.IDs["app"]
				if !test.atTheStart {
					time.Sleep(time.Second)
				}
				alive, crash := context.WithCancel(t.Context())
				go first.ExecSync(alive, &cri.ExecSyncRequest{ContainerId: id, Cmd: test.hook}) //nolint:errcheck // the crash ends it
				time.Sleep(test.crashAt)
				must(t, os.MkdirAll(dir, 0o700))
				must(t, os.CopyFS(afterCrash, os.DirFS(dir)))
				for _, file := range files(afterCrash) {
					info, err := os.Stat(filepath.Join(dir, filepath.Base(file)))
					must(t, err)
					must(t, os.Chtimes(file, time.Time{}, info.ModTime()))
				}
				crash()
				time.Sleep(test.down)

				mode := map[bool]config.Mode{false: config.Enforce, true: config.Observe}[test.observe]
				second := process(t, func(ctx context.Context, method string, request []byte) proxy.Reply {
					if test.hookFails && method == cri.RuntimeService_ExecSync_FullMethodName {
						return proxy.Answer(wire.Encode(&cri.ExecSyncResponse{ExitCode: 1}))
					}
					return runtime.Call(ctx, method, request)
				}, afterCrash, mode)
				if test.kept {
					if _, err := second.ExecSync(t.Context(), &cri.ExecSyncRequest{ContainerId: id, Cmd: preStop.Exec.Command}); err == nil {
						t.Error("the preStop hook ran")
					}
				}
				began, stop := time.Now(), &cri.StopContainerRequest{ContainerId: id, Timeout: 30}
				_, err = second.StopContainer(t.Context(), stop)
				if kept := status.Code(err) == codes.Unavailable; kept != test.kept || kept != (time.Since(began) >= time.Minute) {
					t.Errorf("the stop ended after %v with %v", time.Since(began), err)
				}
				_, err = second.StopContainer(t.Context(), stop)
				must(t, err)
				if synctest.Wait(); files(dir) != nil || files(afterCrash) != nil {
					t.Error("a hook's command is left behind")
				}
			})
		})
	}
}

func files(dir string) []string {
	paths, _ := filepath.Glob(filepath.Join(dir, "*"))
	return paths
}

func TestAHookStaysGuardedAcrossAnUpgrade(t *testing.T) {
	for name, repeated := range map[string]bool{"the kubelet's call fails": false, "the new process repeats the call": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				runtime, dir := mem.New(), t.TempDir()
				old := process(t, runtime.Call, dir, config.Enforce)
				pod, err := old.Run(t.Context(), mem.Pod{Name: "web", Containers: []mem.Container{{Name: "app"}}})
				must(t, err)
				hook := &cri.ExecSyncRequest{ContainerId: pod.IDs["app"], Cmd: []string{"sleep", "3s"}}
				alive, crash := context.WithCancel(t.Context())
				defer crash()
				go old.ExecSync(alive, hook) //nolint:errcheck // the crash ends it
				time.Sleep(time.Second)

				successor := process(t, runtime.Call, dir, config.Enforce)
				if len(files(dir)) != 1 {
					t.Fatal("the start of a new process took the guard from a hook that runs")
				}
				file := files(dir)[0]
				request, err := os.ReadFile(file)
				must(t, err)
				crash()
				synctest.Wait()
				must(t, os.WriteFile(file, request, 0o600)) // as a real crash leaves it
				must(t, os.Chtimes(file, time.Time{}, time.Now()))

				if repeated {
					_, err = successor.ListContainers(t.Context(), &cri.ListContainersRequest{})
					must(t, err)
					_, err = successor.ExecSync(t.Context(), hook)
					must(t, err)
				}
				_, err = successor.StopContainer(t.Context(), &cri.StopContainerRequest{ContainerId: hook.ContainerId, Timeout: 30})
				if kept := status.Code(err) == codes.Unavailable; kept == repeated || files(dir) != nil {
					t.Errorf("the stop ended with %v, and left %q", err, files(dir))
				}
			})
		})
	}
}
