package witness

import (
	"context"
	"slices"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/keptlogs"
	"github.com/crishim/crishim/internal/node/calls"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/stop/machine"
	"github.com/crishim/crishim/internal/wire"
)

// run is what the witness knows of one run of a container.
type run struct {
	// These are zero if its create, or its start, came through an earlier process.
	static  bool
	started time.Time

	memoryLimit int64
	logPath     string
	// log is held open while it stops, if its logs are to be kept.
	log *keptlogs.Log

	inPostStart bool
	// passedStartup says that its exec startup probe has succeeded.
	passedStartup bool
	streaks       map[commandHash]streak
	// outputs is of the hooks that failed, if its logs are to be kept.
	outputs  map[string]string
	oomKills int64
	// probeFailed will say whether the probe for which it is stopped has certainly failed.
	probeFailed <-chan bool
	// refusedBefore will say whether the port of its HTTP hook was closed when its pod was deleted.
	refusedBefore <-chan bool
	// These keep a look from being repeated.
	probeHung, hookLookedAt bool
	// size is that of its spec before a resize, and 0 if there was none.
	size commandHash
	// restartsByRule says that a restart rule starts it again, whatever its restartPolicy.
	restartsByRule bool

	profiled time.Time
	// explained says that a cause of its own is on record, certain that this was seen and not inferred, and changed
	// that it is a change of its spec, which the kubelet may never act on. troubled says that something in it failed.
	explained, certain, changed, troubled bool
	// stopping says that a caller has begun to stop it, and ownStop that crishim has.
	stopping, ownStop, exited bool
}

// Methods returns the interceptors through which the witness sees calls.
func (w *Witness) Methods() proxy.Methods {
	return proxy.Methods{
		cri.RuntimeService_CreateContainer_FullMethodName:    after(w.created),
		cri.RuntimeService_StartContainer_FullMethodName:     after(w.started),
		cri.RuntimeService_ContainerStatus_FullMethodName:    after(w.statusRead),
		cri.RuntimeService_PodSandboxStatus_FullMethodName:   after(w.sandboxStatusRead),
		cri.RuntimeService_ReopenContainerLog_FullMethodName: after(w.logRotated),
		cri.RuntimeService_ExecSync_FullMethodName:           w.exec,
		cri.RuntimeService_StopPodSandbox_FullMethodName:     w.stopSandbox,
		cri.RuntimeService_StopContainer_FullMethodName: func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
			id, _ := wire.ID(request)
			var first looks
			w.with(id, func(s subject) {
				// deliver-sigterm needs its own look, to find the worker.
				if first = w.beginStop(s); first != nil && !slices.Contains(w.asks(s.pod), machine.DeliverSigterm) {
					ctx = calls.Hurried(ctx)
				}
				first = append(first, w.lookAtHTTPHook(s)...)
				w.noteStopTime(s, wire.StopTimeout(request))
			})
			w.lookBefore(first)
			return next(ctx, request)
		},
		cri.RuntimeService_ListPodSandbox_FullMethodName: w.polled,
		// A kubelet with CRIListStreaming lists by streams, which no rule sees. It still asks this every 5 s.
		cri.RuntimeService_Status_FullMethodName: w.polled,
	}
}

func (w *Witness) polled(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
	w.roundSoon()
	return next(ctx, request)
}

// OwnHooks returns runtime with the witness before it, so that the hooks and
// stops which crishim makes in the kubelet's place are seen too.
func (w *Witness) OwnHooks(breaker *proxy.Breaker, runtime proxy.Caller) proxy.Caller {
	layer := proxy.Layer{Breaker: breaker, Methods: proxy.Methods{
		cri.RuntimeService_ExecSync_FullMethodName: w.exec,
		cri.RuntimeService_StopContainer_FullMethodName: func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
			id, _ := wire.ID(request)
			w.with(id, func(s subject) {
				s.ownStop = true
				w.profile(s, "")
			})
			return next(ctx, request)
		},
	}}
	return func(ctx context.Context, method string, request []byte) proxy.Reply {
		return proxy.Chain(method, runtime, []proxy.Layer{layer})(ctx, request)
	}
}

// after shows a call to see once it has succeeded.
func after(see func(request, reply []byte)) proxy.Interceptor {
	return func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
		reply := next(ctx, request)
		if reply.Err == nil {
			see(request, reply.Bytes())
		}
		return reply
	}
}

// subject is one container, with all that is known of it.
type subject struct {
	*run
	pods.Container
	pod pods.Pod
	// spec is nil without the watch.
	spec *containerSpec
}

// with calls visit under the lock, if the registry knows the container.
func (w *Witness) with(id string, visit func(subject)) {
	pod, _ := w.env.Pods.PodOf(id)
	if c, known := pod.Container(id); known {
		w.mu.Lock()
		defer w.mu.Unlock()
		visit(w.subject(pod, c))
	}
}

// subject needs mu.
func (w *Witness) subject(pod pods.Pod, c pods.Container) subject {
	if w.runs[c.ID] == nil {
		w.runs[c.ID] = &run{}
	}
	s := subject{run: w.runs[c.ID], Container: c, pod: pod}
	if spec := w.specs[pod.UID]; spec != nil {
		s.spec = spec.containers[c.Name]
	}
	return s
}

// eachRunning needs mu.
func (w *Witness) eachRunning(pod pods.Pod, visit func(subject)) {
	for _, c := range pod.Containers {
		if c.Running() {
			visit(w.subject(pod, c))
		}
	}
}

func (w *Witness) created(request, reply []byte) {
	w.roundSoon()
	config, _ := wire.ContainerToCreate(request)
	sandbox, _ := wire.SandboxOf(request)
	id, _ := wire.ID(reply)
	w.with(id, func(s subject) {
		source := sandbox.Annotations.Get("kubernetes.io/config.source")
		s.static, s.memoryLimit, s.logPath = source == "file" || source == "http", config.MemoryLimit, config.LogPath
	})
}

func (w *Witness) started(request, _ []byte) {
	id, _ := wire.ID(request)
	w.with(id, func(s subject) {
		if s.spec != nil {
			w.specs[s.pod.UID].rushed = false
		}
		// Where the log has which of a pod's containers run, it must have them all.
		listed := s.pod.Deleted()
		w.eachRunning(s.pod, func(other subject) { listed = listed || !other.profiled.IsZero() })
		if s.started = time.Now(); listed {
			w.profile(s, "")
		}
	})
}

func (w *Witness) statusRead(_, reply []byte) {
	if !w.isNews(wire.StatusState(reply)) {
		return
	}
	status, ok := wire.Status(reply)
	if !ok {
		return
	}
	w.with(status.ID, func(s subject) {
		if s.logPath == "" {
			s.logPath, s.memoryLimit = status.LogPath, status.MemoryLimit
		}
		if status.State == cri.ContainerState_CONTAINER_EXITED && !s.exited {
			w.sawExit(s, status, wire.StatusMounts(reply))
		}
	})
}

// isNews lets the kubelet's polling pass without decoding.
func (w *Witness) isNews(id []byte, state cri.ContainerState) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	r := w.runs[string(id)]
	return r == nil || (!r.exited && (r.logPath == "" || state == cri.ContainerState_CONTAINER_EXITED))
}

// beginStop notes that a caller has begun to stop a container, with its hook or its stop.
// It returns what to look at before that goes on. It needs mu.
func (w *Witness) beginStop(s subject) (first looks) {
	if s.stopping || !s.Running() {
		return nil
	}
	s.stopping = true
	w.profile(s, "")
	w.holdLog(s)
	cause, found := s.failure()
	seen := found && !cause.Inferred
	if (!seen && w.noteResize(s)) || !found || (s.explained && (!s.changed || !seen)) || s.pod.Deleted() {
		return nil
	}
	s.troubled, cause.Asked = true, s.spec.probeFor(cause.Code).grace
	w.explain(s, cause)
	return w.lookAtProbeStop(s, cause)
}

// explain records why one container is to be stopped. It needs mu.
func (w *Witness) explain(s subject, cause journal.Record) {
	s.explained, cause.Event, cause.ContainerID = true, journal.Cause, s.ID
	s.certain, s.changed = !cause.Inferred, cause.Code == journal.CauseImageChange
	w.record(s.pod, cause)
}

// sawExit needs mu.
func (w *Witness) sawExit(s subject, status wire.Container, mounts []wire.Mount) {
	s.exited = true
	if !s.stopping && !s.ownStop {
		w.noteRestartRule(s, status.ExitCode)
		if status.FinishedAt >= w.began.UnixNano() { // or else a stop may have gone unseen
			w.profile(s, journal.ExitedUnasked)
		}
		// Those that run on may keep a finished pod alive.
		if s.spec == nil || (s.spec.role == journal.Regular && s.spec.restartPolicy != "Always") {
			w.eachRunning(s.pod, func(other subject) { w.profile(other, "") })
		}
	}
	w.noteMemoryVolume(s, status, mounts)
	w.keepLogs(s, status, mounts)
	s.streaks, s.outputs, s.log = nil, nil, nil
}
