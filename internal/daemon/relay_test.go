package daemon

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/proxy"
)

func awaitStatus(t *testing.T, listen string) Status {
	t.Helper()
	status, err := FetchStatus(t.Context(), listen)
	for until := time.Now().Add(time.Minute); err != nil && time.Now().Before(until); time.Sleep(20 * time.Millisecond) {
		status, err = FetchStatus(t.Context(), listen)
	}
	must(t, err)
	return status
}

// activated returns a command line whose socket is held open, as by systemd.
func activated(t *testing.T) Launch {
	options := testOptions(t)
	serveRuntime(t, options)
	socket, err := proxy.Listen(options.Listen)
	must(t, err)
	t.Cleanup(func() { socket.Close() })
	options.socket = socket
	return Launch{Options: options, DefaultRuntime: options.Runtime}
}

// statusOfOneRun starts a process, and ends it with SIGTERM, or a relay with SIGHUP.
func statusOfOneRun(t *testing.T, launch Launch) Status {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	reload, done := make(chan os.Signal, 1), make(chan error)
	go func() { done <- runCounted(ctx, launch, reload) }()
	status := awaitStatus(t, launch.Options.Listen)
	if _, err := Probe(ctx, launch.Options.Listen); err != nil {
		t.Errorf("a call does not get through: %v", err)
	}
	if status.Relay != "" {
		reload <- syscall.SIGHUP
	} else {
		cancel()
	}
	must(t, <-done)
	return status
}

func TestFailedStartsEndInARelayAndAReloadTriesAgain(t *testing.T) {
	for cause, spoil := range map[string]func(*Launch){
		"unknown flag":         func(l *Launch) { l.Refused, l.Options.Runtime = errors.New("unknown flag"), "/not/the/pods/runtime" },
		"cannot use the state": func(l *Launch) { l.Options.StateDir = os.DevNull },
		"forward to itself":    func(l *Launch) { l.Options.Runtime = l.Options.Listen },
	} {
		t.Run(cause, func(t *testing.T) {
			good := activated(t)
			statusOfOneRun(t, good)
			bad := good
			bad.DefaultRuntime = "/not/the/pods/runtime"
			spoil(&bad)
			for range MaxFailedStarts {
				if err := runCounted(t.Context(), bad, nil); err == nil || !strings.Contains(err.Error(), cause) {
					t.Fatalf("it ended with %v", err)
				}
			}
			if s := statusOfOneRun(t, bad); !strings.Contains(s.Relay, cause) || len(s.Problems) != 1 || s.Mode != config.Off {
				t.Errorf("%+v", s)
			}
			if s := statusOfOneRun(t, good); s.Relay != "" || len(s.Problems) > 0 {
				t.Errorf("%+v", s)
			}
		})
	}
}

func TestAFailedStartThatCannotBeCountedRelaysAtOnce(t *testing.T) {
	launch := activated(t)
	must(t, os.Mkdir(launch.Options.Listen+".starts", 0o700))
	launch.Refused, launch.Options.Runtime = errors.New("a bad endpoint"), ""
	if s := statusOfOneRun(t, launch); !strings.Contains(s.Relay, "a bad endpoint") {
		t.Errorf("%+v", s)
	}
}

func TestWhichDeathsCountAsFailedStarts(t *testing.T) {
	for name, test := range map[string]struct {
		lives   time.Duration
		crashes bool
		want    int
	}{
		"killed at once":        {lives: time.Second, want: 2},
		"killed later":          {lives: 3 * time.Second},
		"ended by the watchdog": {lives: 30 * time.Second, crashes: true, want: 2},
		"crashed much later":    {lives: 2 * time.Minute, crashes: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				listen := filepath.Join(t.TempDir(), "socket")
				for range 2 {
					s := readStarts(listen)
					must(t, s.begin())
					s.serving(Options{})
					time.Sleep(test.lives)
					for _, timer := range s.timers {
						timer.Stop()
					}
					if test.crashes {
						must(t, os.WriteFile(s.crashPath, []byte("panic"), 0o600))
					}
				}
				if got := readStarts(listen).history.Failed; got != test.want {
					t.Errorf("%d failed starts", got)
				}
			})
		})
	}
}

func TestARelayLeavesNoHookBehind(t *testing.T) {
	launch := activated(t)
	launch.Refused = errors.New("unknown flag")
	for range MaxFailedStarts {
		_ = runCounted(t.Context(), launch, nil)
	}
	hooks := launch.Options.Listen + ".hooks"
	must(t, os.Mkdir(hooks, 0o700))
	must(t, os.WriteFile(hooks+"/id.v1", []byte("a secret"), 0o600))
	statusOfOneRun(t, launch)
	if _, err := os.Stat(hooks); err == nil {
		t.Error("a hook's command is left behind")
	}
}

func TestARelayPassesOverARuntimeThatWasNeverThere(t *testing.T) {
	launch := activated(t)
	mistyped := launch.Options
	mistyped.Runtime += ".typo"
	starts := readStarts(launch.Options.Listen)
	starts.serving(mistyped)
	starts.end(nil)
	launch.Refused = errors.New("unknown flag")
	for range MaxFailedStarts {
		_ = runCounted(t.Context(), launch, nil)
	}
	if s := statusOfOneRun(t, launch); s.Relay == "" || s.RuntimeEndpoint != launch.Options.Runtime {
		t.Errorf("%+v", s)
	}
}

func TestHooksAreKeptOnlyBehindASocketThatOutlivesACrash(t *testing.T) {
	if dir := testOptions(t).hooksDir(); dir != "" {
		t.Errorf("on a socket of its own, they go to %s", dir)
	}
	if activated(t).Options.hooksDir() == "" {
		t.Error("under systemd, they are not kept")
	}
}
