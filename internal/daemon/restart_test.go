package daemon

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/proxy"
)

// standInSystemctl tells of an active unit with the main process 2, and returns whether that was signalled.
func standInSystemctl(t *testing.T) (signalled func() bool) {
	dir := t.TempDir()
	script := `#!/bin/sh
case "$*" in
kill*) : >"$0.signalled" ;;
*ActiveState*) echo active ;;
*KillMode*) echo process ;;
*MainPID*) echo 2 ;;
esac
`
	must(t, os.WriteFile(filepath.Join(dir, "systemctl"), []byte(script), 0o700))
	t.Setenv("PATH", dir)
	return func() bool {
		_, err := os.Stat(filepath.Join(dir, "systemctl.signalled"))
		return err == nil
	}
}

// Process 2 is taking over from 1, and so has the program and the flags from before this restart.
func TestARestartDuringAnotherStartsAProcessOfItsOwn(t *testing.T) {
	for name, firstAnswer := range map[string]int64{"the old process answers": 1, "neither answers": 0} {
		t.Run(name, func(t *testing.T) {
			signalled, socket := standInSystemctl(t), testOptions(t).Listen
			var pid atomic.Int64
			pid.Store(firstAnswer)
			listener, err := proxy.Listen(statusSocket(socket))
			must(t, err)
			server := http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				switch now := pid.Load(); {
				case r.URL.Path == restartPath:
					pid.Add(1)
				case now == 0:
					pid.Store(2)
					http.Error(w, "nobody", http.StatusServiceUnavailable)
				default:
					pid.Store(max(now, 2))
					_ = json.NewEncoder(w).Encode(Status{Format: statusFormat, PID: int(now), HandsOver: true})
				}
			})}
			go server.Serve(listener) //nolint:errcheck // Close ends it
			defer server.Close()
			must(t, Restart(t.Context(), socket, false))
			if pid.Load() != 3 || signalled() {
				t.Errorf("process %d serves, and got SIGTERM: %v", pid.Load(), signalled())
			}
		})
	}
}

func TestARestartDoesNotFailWhileAnExitIsPending(t *testing.T) {
	standInSystemctl(t)
	u := newUpgrade(t)
	u.start(u.options)
	finish := u.beginEnding("web")
	u.sigterm()
	u.await("the exit to be pending", func() bool { return awaitStatus(t, u.options.Listen).Pending != nil })
	if awaitStatus(t, u.options.Listen).HandsOver {
		t.Error("it offers a hand-over, which it would refuse")
	} else {
		must(t, Restart(t.Context(), u.options.Listen, false))
	}
	finish()
}
