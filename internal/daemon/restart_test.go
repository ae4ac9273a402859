package daemon

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/proxy"
)

// The first release may wait for a hook for minutes, and its status does not say so.
func TestARestartOfTheFirstReleaseShowsAsPending(t *testing.T) {
	options, programs := testOptions(t), t.TempDir()
	must(t, os.WriteFile(filepath.Join(programs, "systemctl"), []byte("#!/bin/sh\necho active\n"), 0o700))
	t.Setenv("PATH", programs)
	listener, err := proxy.Listen(statusSocket(options.Listen))
	must(t, err)
	first := http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(map[string]int{"pid": 7})
	})}
	go first.Serve(listener) //nolint:errcheck // Close ends it
	defer first.Close()

	if s := awaitStatus(t, options.Listen); s.Pending != nil {
		t.Errorf("before it was asked: %+v", s.Pending)
	}
	must(t, AskRestart(t.Context(), options.Listen, "crishim"))
	if s := awaitStatus(t, options.Listen); s.Pending == nil || s.Pending.RulesBusy {
		t.Errorf("pending: %+v", s.Pending)
	}
}
