package witness

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/keptlogs"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/wire"
)

func (w *Witness) keepsLogs(pod pods.Pod) bool {
	keeps, _ := pod.Asks(pods.KeepLogs, w.env.Config().For(pod.Namespace).KeepLogs)
	return keeps
}

// holdLog opens the log of a container that is stopping, because the kubelet
// may delete it within milliseconds of the exit. It needs mu.
func (w *Witness) holdLog(s subject) {
	path := s.logPath
	if path == "" || !w.keepsLogs(s.pod) {
		return
	}
	w.env.Go(func(context.Context) {
		log, err := openLog(path)
		if err != nil {
			return // keepLogs tries again, and tells
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		if s.exited || s.log != nil || w.runs[s.ID] != s.run {
			_ = log.Close()
		} else {
			s.log = log
		}
	})
}

// keepLogs stores the last output of a container that has ended badly, and closes its log. It needs mu.
func (w *Witness) keepLogs(s subject, status wire.Container) {
	const terminated = 143 // by SIGTERM
	clean := status.ExitCode == 0 || ((s.stopping || s.ownStop) && status.ExitCode == terminated)
	keep := (!clean || s.troubled || status.Reason == "OOMKilled") && w.keepsLogs(s.pod)
	held := s.log
	if !keep && held == nil {
		return
	}
	entry := keptlogs.Entry{UID: s.pod.UID, Container: s.Name, ContainerID: s.ID, Exit: time.Now(), ExitCode: status.ExitCode, Outputs: s.outputs}
	if status.FinishedAt > 0 {
		entry.Exit = time.Unix(0, status.FinishedAt)
	}
	path := status.LogPath
	w.env.Go(func(context.Context) {
		if held != nil {
			defer held.Close()
		}
		if !keep {
			return
		}
		var err error
		if entry.Lines, err = tail(path, held); err != nil {
			entry.LogError = err.Error()
		}
		if err := w.kept.Put(entry); err != nil {
			w.record(s.pod, journal.Record{Event: journal.Warning, Rule: Name, ContainerID: s.ID, Reason: "its logs could not be kept: " + err.Error()})
		}
	})
}

// openLog opens POD/CONTAINER/N.log only if it is a plain file inside the folder of all pods' logs.
// A pod that mounts that folder can put a link or a pipe there.
func openLog(path string) (*os.File, error) {
	top := filepath.Dir(filepath.Dir(filepath.Dir(path)))
	name, err := filepath.Rel(top, path)
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(top)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if info, err := root.Lstat(name); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a plain file", path)
	}
	return root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// tail prefers the path to the file that is held, which may have been rotated.
func tail(path string, held *os.File) ([]string, error) {
	log, err := openLog(path)
	if errors.Is(err, fs.ErrNotExist) && held != nil {
		return keptlogs.Tail(held)
	} else if err != nil {
		return nil, err
	}
	defer log.Close()
	return keptlogs.Tail(log)
}
