package witness

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/status"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/wire"
)

// failureEvery thins out the failures on record. The kubelet retries for ever, at times several times a second.
const failureEvery = time.Minute

// teardown is the end of one sandbox.
type teardown struct {
	lost, begun, done bool
	failures          int64
	failureRecorded   time.Time
}

// withSandbox calls visit under the lock, if the registry knows the sandbox.
func (w *Witness) withSandbox(request []byte, visit func(pods.Pod, *teardown)) {
	id, _ := wire.ID(request)
	pod, known := w.env.Pods.Pod(id)
	if !known {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.teardowns[id] == nil {
		w.teardowns[id] = &teardown{}
	}
	visit(pod, w.teardowns[id])
}

// sandboxStatusRead notices a sandbox that has stopped under its containers, though nobody stopped it.
func (w *Witness) sandboxStatusRead(request, reply []byte) {
	if wire.SandboxReady(reply) {
		return
	}
	w.withSandbox(request, func(pod pods.Pod, t *teardown) {
		if !t.lost && !t.begun && pod.Running() {
			t.lost = true
			w.record(pod, journal.Record{Event: journal.Cause, Code: journal.CauseSandboxLost})
		}
	})
}

func (w *Witness) stopSandbox(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	w.withSandbox(request, func(pod pods.Pod, t *teardown) {
		if t.begun {
			return
		}
		// Clearing away an earlier sandbox of a pod that runs on is no ending.
		t.begun, t.done = true, !pod.Running() && slices.ContainsFunc(w.sandboxesOf(pod), pods.Pod.Running)
		if t.done {
			return
		}
		w.eachRunning(pod, func(s subject) {
			if !s.stopping {
				s.stopping = true
				w.profile(s, "")
				w.holdLog(s)
			}
		})
		w.record(pod, journal.Record{Event: journal.Teardown, Code: journal.TeardownBegan})
	})
	reply := next(ctx, request)
	w.withSandbox(request, func(pod pods.Pod, t *teardown) {
		if t.begun && !t.done {
			w.teardownEnded(pod, t, reply.Err)
		}
	})
	return reply
}

func (w *Witness) teardownEnded(pod pods.Pod, t *teardown, err error) {
	if err == nil {
		t.done = true
		w.record(pod, journal.Record{Event: journal.Teardown, Code: journal.TeardownDone, Count: t.failures})
		return
	}
	if t.failures++; t.failures > 1 && time.Since(t.failureRecorded) < failureEvery {
		return
	}
	t.failureRecorded = time.Now()
	code := journal.TeardownFailed
	if strings.Contains(status.Convert(err).Message(), "failed to destroy network") { // containerd's words, and CRI-O's
		code = journal.NetworkFailed
	}
	w.record(pod, journal.Record{Event: journal.Teardown, Code: code, Count: t.failures, Reason: status.Code(err).String()})
}
