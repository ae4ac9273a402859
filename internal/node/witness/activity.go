package witness

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/kernel"
	"github.com/crishim/crishim/internal/node/pods"
)

// Processes is what the kernel shows of a container: see kernel.Container.
type Processes interface {
	Activity(window time.Duration) (kernel.Activity, error)
	OutputHolders(youngest, oldest time.Duration) ([]api.Process, error)
	Refuses(port int) (bool, error)
}

// OpenProcesses returns a running container's, or fails if they cannot be seen.
type OpenProcesses func(ctx context.Context, sandbox, container string) (Processes, error)

const (
	// stopWaits is the longest that a stop waits for a look at its container. A look that takes longer goes on beside it.
	stopWaits = 20 * time.Millisecond
	// The windows are those over which CPU use is measured.
	probeWindow    = 15 * time.Millisecond
	deadlineWindow = 200 * time.Millisecond
	// deadlineLead is how long before a kill the look begins. It is over before before-kill's signal.
	deadlineLead = 750 * time.Millisecond
)

// killDue looks at a container that is still there just before its kill. No call waits for that.
func (w *Witness) killDue(id string) {
	w.env.Go(func(ctx context.Context) {
		if _, due := w.env.Pods.AwaitKill(ctx, id, deadlineLead); due {
			pod, _ := w.env.Pods.PodOf(id)
			w.recordActivity(ctx, pod, id, journal.BeforeDeadline, deadlineWindow)
		}
	})
}

func (w *Witness) recordActivity(ctx context.Context, pod pods.Pod, id string, when journal.Code, window time.Duration) {
	processes, err := w.processes(ctx, pod.Sandbox, id)
	if err != nil {
		return
	}
	began := time.Now()
	if activity, err := processes.Activity(window); err == nil && activity.Count > 0 {
		w.record(pod, journal.Record{
			Event: journal.Activity, Time: began, ContainerID: id, Code: when,
			Processes: activity.Processes, Count: int64(activity.Count), Reason: activity.Unseen,
		})
	}
}

// looks is the work that a container's stop signal would spoil.
type looks []func(context.Context)

// lookBefore runs them side by side, and waits for them for no longer than stopWaits.
func (w *Witness) lookBefore(all looks) {
	if len(all) == 0 {
		return
	}
	limit := time.NewTimer(stopWaits)
	defer limit.Stop()
	done := make(chan struct{}, len(all))
	for _, look := range all {
		w.env.Go(func(ctx context.Context) {
			defer func() { done <- struct{}{} }()
			look(ctx)
		})
	}
	for range all {
		select {
		case <-done:
		case <-limit.C:
			return
		}
	}
}

// signalled reports whether a container has had its stop signal, or is gone.
func (w *Witness) signalled(id string) bool {
	pod, _ := w.env.Pods.PodOf(id)
	c, _ := pod.Container(id)
	return !c.Running() || !pod.Kills[id].IsZero()
}

// hookPort returns the port of the pod's address that its HTTP preStop hook calls, or 0.
func (s subject) hookPort() (port int) {
	if s.PreStop != nil && s.PreStop.HTTPGet != nil && s.PreStop.HTTPGet.Host == "" && s.Running() {
		port, _ = strconv.Atoi(s.PreStop.HTTPGet.Port.String())
	}
	return port
}

// refuses is false in doubt.
func (w *Witness) refuses(ctx context.Context, s subject) bool {
	processes, err := w.processes(ctx, s.pod.Sandbox, s.ID)
	if err != nil {
		return false
	}
	refuses, _ := processes.Refuses(s.hookPort())
	return refuses
}

// lookBeforeHTTPHook races the kubelet to the port of a deleted pod's hook, which that hook may close. It needs mu.
func (w *Witness) lookBeforeHTTPHook(s subject) {
	if s.hookPort() != 0 {
		refused := make(chan bool, 1)
		s.refusedBefore = refused
		w.env.Go(func(ctx context.Context) {
			defer close(refused)
			refused <- w.refuses(ctx, s)
		})
	}
}

// lookAtHTTPHook finds out whether the preStop request that the kubelet has just made was refused.
// Such a hook makes no call, and the kubelet tells nobody on the node how it went. It needs mu.
func (w *Witness) lookAtHTTPHook(s subject) looks {
	if s.hookPort() == 0 || s.hookLookedAt || s.ownStop {
		return nil
	}
	s.hookLookedAt = true
	before := s.refusedBefore
	return looks{func(ctx context.Context) {
		if w.refuses(ctx, s) && (before == nil || <-before) {
			w.with(s.ID, func(s subject) { s.troubled = true })
			w.record(s.pod, journal.Record{Event: journal.HookRefused, ContainerID: s.ID, Port: s.hookPort(), Inferred: true})
		}
	}}
}

const (
	// A probe is looked into once it is hangsAfter past its timeout, and then every hangEvery.
	hangsAfter = 3 * time.Second
	hangEvery  = 15 * time.Second
)

// watchForHang records, once for each container, what keeps an exec probe from returning. The
// runtime waits for its output to close, whatever the timeout, and the kubelet for 2 minutes more.
func (w *Witness) watchForHang(id string, command []string, timeout time.Duration) (stop func()) {
	began := time.Now()
	var mu sync.Mutex
	var timer *time.Timer
	look := func(ctx context.Context) {
		if w.recordHang(ctx, id, command, timeout, time.Since(began)) {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		if timer != nil {
			timer.Reset(hangEvery)
		}
	}
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(timeout+hangsAfter, func() { w.env.Go(look) })
	return func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
	}
}

func (w *Witness) recordHang(ctx context.Context, id string, command []string, timeout, age time.Duration) (done bool) {
	var pod pods.Pod
	record := journal.Record{Event: journal.Activity, Code: journal.ProbeHangs, ContainerID: id, Asked: new(int64(timeout.Seconds()))}
	done = true
	w.with(id, func(s subject) {
		pod, done, record.Probe = s.pod, s.probeHung || s.stopping, s.spec.probeKind(hashOf(command))
	})
	if done {
		return true
	}
	processes, err := w.processes(ctx, pod.Sandbox, id)
	if err != nil {
		return true
	}
	// A younger process may be the probe itself, which a busy runtime started late.
	if record.Processes, err = processes.OutputHolders(timeout+time.Second, age); len(record.Processes) == 0 {
		return err != nil
	}
	w.with(id, func(s subject) {
		s.probeHung = true
		w.profile(s, "")
		w.record(pod, record)
	})
	return true
}
