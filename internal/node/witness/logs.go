package witness

import (
	"context"
	"slices"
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
		log, err := keptlogs.Open(path)
		if err != nil {
			return // keepLogs tries again, and tells
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		if !s.exited && w.runs[s.ID] == s.run {
			s.log, log = log, s.log
		}
		log.Close()
	})
}

// logRotated holds the new file, if the old one was held.
func (w *Witness) logRotated(request, _ []byte) {
	id, _ := wire.ID(request)
	w.with(id, func(s subject) {
		if s.log != nil {
			w.holdLog(s)
		}
	})
}

// keepLogs stores the last output of a container that has ended badly, and closes its log. It needs mu.
func (w *Witness) keepLogs(s subject, status wire.Container, mounts []wire.Mount) {
	const terminated = 143 // by SIGTERM
	clean := status.ExitCode == 0 || ((s.stopping || s.ownStop) && status.ExitCode == terminated)
	held := s.log
	if (clean && !s.troubled && status.Reason != "OOMKilled") || !w.keepsLogs(s.pod) {
		held.Close()
		return
	}
	entry := keptlogs.Entry{UID: s.pod.UID, Container: s.Name, ContainerID: s.ID, Exit: time.Now(), ExitCode: status.ExitCode, Outputs: s.outputs}
	entry.Publish = s.pod.PublishesLogs() && w.env.Config().For(s.pod.Namespace).AllowPublishing
	if status.FinishedAt > 0 {
		entry.Exit = time.Unix(0, status.FinishedAt)
	}
	path, messagePath := status.LogPath, status.Annotations.Get("io.kubernetes.container.terminationMessagePath")
	w.env.Go(func(context.Context) {
		defer held.Close()
		if i := slices.IndexFunc(mounts, func(m wire.Mount) bool { return m.ContainerPath == messagePath }); i >= 0 {
			entry.TerminationMessage, _ = keptlogs.TerminationMessage(mounts[i].HostPath) // most containers write none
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

// tail prefers the log that is held, of which the kubelet may have deleted a part by now.
func tail(path string, held *keptlogs.Log) ([]string, error) {
	if held != nil {
		return held.Tail()
	}
	log, err := keptlogs.Open(path)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	return log.Tail()
}
