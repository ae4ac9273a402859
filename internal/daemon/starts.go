package daemon

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"time"

	"github.com/google/renameio/v2"
)

const (
	startsVersion = 1
	// killedAfter is how long a process must serve for a SIGKILL to count as
	// somebody's decision, and not as a failed start.
	killedAfter = 2 * time.Second
	// steadyAfter is how long it must serve for its start to count as good,
	// however it ends. The watchdog ends a hang well within that.
	steadyAfter = time.Minute
)

// history is what earlier processes left for this one. It is kept beside the
// socket, so that it needs no usable state folder and ends with a reboot.
type history struct {
	Version int `json:"version"`
	// Failed counts the failed starts in a row. The one under way counts already,
	// since a process that dies cannot write.
	Failed int `json:"failed"`
	// Error is what the last process exited with, if it could say.
	Error string `json:"error,omitempty"`
	// Served says that the last process served for killedAfter.
	Served bool `json:"served,omitempty"`
	// Worked is from the last process that served with its runtime's socket in place.
	Worked endpoints `json:"worked"`
}

// endpoints are the options that a relay needs.
type endpoints struct {
	Runtime        string `json:"runtime,omitempty"`
	Image          string `json:"image,omitempty"`
	MetricsAddress string `json:"metricsAddress,omitempty"`
}

// starts keeps the history up to date. It is safe for concurrent use.
type starts struct {
	path, crashPath string

	mu      sync.Mutex
	history history
	timers  []*time.Timer
	// left says that the file is a later process's.
	left bool
}

// readStarts takes a missing, damaged or newer file as no failure at all.
func readStarts(listen string) *starts {
	s := &starts{path: listen + ".starts", crashPath: listen + ".crash"}
	data, _ := os.ReadFile(s.path)
	if json.Unmarshal(data, &s.history) != nil || s.history.Version != startsVersion {
		s.history = history{Version: startsVersion}
	}
	if info, err := os.Stat(s.crashPath); err == nil && info.Size() > 0 {
		s.history.Error = cmp.Or(s.history.Error, "it crashed or hung; see "+s.crashPath)
	}
	if s.history.Served && s.history.Error == "" {
		s.history.Failed = 0
	}
	return s
}

func (s *starts) update(change func(*history)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if change(&s.history); s.left {
		return nil
	}
	data, _ := json.Marshal(s.history) // plain fields cannot fail
	return renameio.WriteFile(s.path, data, 0o600, renameio.WithTempDir(filepath.Dir(s.path)))
}

// begin counts this start as failed until it proves otherwise.
func (s *starts) begin() error {
	if crash, err := os.OpenFile(s.crashPath, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err == nil {
		_ = debug.SetCrashOutput(crash, debug.CrashOptions{})
		_ = crash.Close()
	}
	return s.update(func(h *history) { h.Failed, h.Error, h.Served = h.Failed+1, "", false })
}

// serving notes that calls flow. A failed write is ignored from here on: at
// worst, it lets a good start count as a failed one.
func (s *starts) serving(options Options) {
	_ = s.update(func(h *history) {
		h.noteWorked(options)
		s.timers = []*time.Timer{
			time.AfterFunc(killedAfter, func() { _ = s.update(func(h *history) { h.Served = true }) }),
			time.AfterFunc(steadyAfter, func() { _ = s.update(func(h *history) { h.Failed = 0; h.noteWorked(options) }) }),
		}
	})
}

// noteWorked passes over a runtime that is not there: its path may be mistyped.
func (h *history) noteWorked(options Options) {
	h.Worked.MetricsAddress = options.MetricsAddress
	if _, err := os.Stat(options.Runtime); err == nil {
		h.Worked.Runtime, h.Worked.Image = options.Runtime, options.Image
	}
}

// end notes how the process ends. An exit that was asked for wipes the slate.
func (s *starts) end(err error) {
	_ = s.update(func(h *history) {
		for _, timer := range s.timers {
			timer.Stop()
		}
		if err != nil {
			h.Error = err.Error()
		} else {
			h.Failed, h.Error = 0, ""
		}
	})
}

// leave wipes the slate for a process that starts beside this one, and writes no more.
func (s *starts) leave() {
	s.end(nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.left = true
}
