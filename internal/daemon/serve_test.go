package daemon

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/test/memruntime"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testOptions(t *testing.T) Options {
	dir, err := os.MkdirTemp("", "daemon") // t.TempDir is too long for a socket
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return Options{Listen: dir + "/crishim.sock", Runtime: dir + "/runtime.sock", Image: dir + "/runtime.sock", StateDir: dir, Log: io.Discard}
}

func serve(t *testing.T, options Options) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- Serve(ctx, options, nil) }()
	t.Cleanup(func() { cancel(); must(t, <-done) })
}

func serveRuntime(t *testing.T, options Options) {
	stop, err := memruntime.New().Serve(options.Runtime)
	must(t, err)
	t.Cleanup(stop)
}

func TestHealthFollowsCrishimAndReadinessTheRuntime(t *testing.T) {
	options := testOptions(t)
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	options.MetricsAddress = free.Addr().String()
	must(t, free.Close())
	serve(t, options)
	awaitPage := func(path, want string) {
		t.Helper()
		var page []byte
		for until := time.Now().Add(time.Minute); !strings.Contains(string(page), want); time.Sleep(20 * time.Millisecond) {
			if time.Now().After(until) {
				t.Fatalf("%s has no %q: %s", path, want, page)
			}
			if response, err := http.Get("http://" + options.MetricsAddress + path); err == nil {
				page, _ = io.ReadAll(response.Body)
				response.Body.Close()
			}
		}
	}
	awaitPage("/healthz", "ok\n")
	awaitPage("/readyz", "does not answer")
	awaitPage("/metrics", "crishim_runtime_up 0")
	serveRuntime(t, options)
	awaitPage("/readyz", "ok\n")
	awaitPage("/metrics", `crishim_calls_total{code="OK",method="Version"}`)
}

func TestTheWatchdogIsFedOnlyWhileCallsGetThrough(t *testing.T) {
	options := testOptions(t)
	serveRuntime(t, options)
	notify, err := net.ListenPacket("unixgram", filepath.Join(options.StateDir, "notify"))
	must(t, err)
	defer notify.Close()
	t.Setenv("NOTIFY_SOCKET", notify.LocalAddr().String())
	t.Setenv("WATCHDOG_USEC", "100000")
	next := func(within time.Duration) string {
		message := make([]byte, 64)
		must(t, notify.SetDeadline(time.Now().Add(within)))
		n, _, _ := notify.ReadFrom(message)
		return string(message[:max(n, 0)])
	}
	serve(t, options)
	if first, second := next(time.Minute), next(time.Minute); first != "READY=1" || second != "WATCHDOG=1" {
		t.Fatalf("notified %q and %q", first, second)
	}
	must(t, os.Remove(options.Listen))
	for fed := 0; next(500*time.Millisecond) != ""; fed++ {
		if fed > 100 { // more than a socket can have queued
			t.Fatal("the watchdog is fed although no call can get through")
		}
	}
}

func TestABadConfigurationRefusesOrObserves(t *testing.T) {
	options := testOptions(t)
	options.ConfigFile = filepath.Join(options.StateDir, "missing.yaml")
	if err := Serve(t.Context(), options, nil); err == nil || !strings.Contains(err.Error(), "missing.yaml") {
		t.Errorf("refused with %v", err)
	}
	options.ObserveOnBadConfig = true
	serveRuntime(t, options)
	serve(t, options)
	status, err := FetchStatus(t.Context(), options.Listen)
	for until := time.Now().Add(time.Minute); err != nil && time.Now().Before(until); time.Sleep(20 * time.Millisecond) {
		status, err = FetchStatus(t.Context(), options.Listen)
	}
	if status.Mode != config.Observe || !strings.Contains(strings.Join(status.Problems, ""), "only observing") {
		t.Errorf("%+v, %v", status, err)
	}
}

func TestADamagedConfigurationStartsInObserveMode(t *testing.T) {
	const whole = "# ours\nmode: enforce\nnamespaces: {kube-system: observe}\n"
	launch := activated(t)
	launch.Options.ConfigFile = filepath.Join(launch.Options.StateDir, "config.yaml")
	for _, start := range []struct{ text, problem string }{
		{whole, ""}, {"", "the file is empty"}, {"# ours\n", "was cut off"}, {"# ours\nmode: enforce\n", "seems to be cut off"}, {"mode: enforce\n", ""},
	} {
		must(t, os.WriteFile(launch.Options.ConfigFile, []byte(start.text), 0o600))
		s := statusOfOneRun(t, launch)
		if (s.Mode == config.Enforce) != (start.problem == "") || !strings.Contains(strings.Join(s.Problems, ""), start.problem) {
			t.Errorf("%q: %s, %q", start.text, s.Mode, s.Problems)
		}
	}
}

func TestALogLineThatIsOffCostsNoAllocation(t *testing.T) {
	d := New(Options{StateDir: t.TempDir(), Log: io.Discard, CallLog: discard{io.Discard}, LogLevel: zap.InfoLevel}, config.Default(), memruntime.New().Call)
	d.Close()
	if allocs := testing.AllocsPerRun(1000, func() { d.finished("ListContainers", codes.OK, time.Second) }); allocs > 0 {
		t.Errorf("%v allocations", allocs)
	}
}
