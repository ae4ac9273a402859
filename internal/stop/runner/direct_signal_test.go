package runner_test

import (
	"context"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/kernel"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/stop/machine"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

// fronted is an app of 9 s behind an nginx that has clients. The app's port closes after 2 s, unless k says otherwise.
func fronted(r *rig.Rig, k *rig.Kernel, proxyTakes time.Duration) *mem.Pod {
	if k.RequestsUntil = time.Hour; k.PortCloses == 0 {
		k.PortCloses = 2 * s
	}
	r.WithKernel(k)
	pod := r.Pod(annotated(mem.Pod{Name: "web", Containers: containers{{Name: "app", Drain: 9 * s}, {Name: "nginx", Drain: proxyTakes}}}, "stop-order", "nginx"))
	k.Proxy = pod.IDs["nginx"]
	return pod
}

func TestADirectSignalKeepsEveryDeadline(t *testing.T) {
	for name, test := range map[string]struct {
		trouble func(*rig.Rig, *mem.Pod, context.CancelFunc)
		died    time.Duration
	}{
		"a shortened grace": {func(r *rig.Rig, pod *mem.Pod, _ context.CancelFunc) { r.Sight(pod, pods.Object{}, 7) }, 7 * s},
		"a force delete":    {func(r *rig.Rig, pod *mem.Pod, _ context.CancelFunc) { r.Sight(pod, pods.Object{}, 0) }, 4 * s},
		"a shorter stop":    {func(r *rig.Rig, pod *mem.Pod, _ context.CancelFunc) { stop(r.Context(), r, pod.IDs["nginx"], 3) }, 7 * s},
		"a kill":            {func(r *rig.Rig, pod *mem.Pod, _ context.CancelFunc) { stop(r.Context(), r, pod.IDs["nginx"], 0) }, 4 * s},
		"a restart":         {func(r *rig.Rig, _ *mem.Pod, _ context.CancelFunc) { r.Stop(); r.Start() }, 32 * s},
		"a restart of the kubelet": {func(r *rig.Rig, pod *mem.Pod, leave context.CancelFunc) {
			leave()
			r.Until(6 * s)
			kill(r, pod)
		}, 32 * s},
	} {
		for sender, refused := range map[string]bool{"crishim": false, "the runtime": true} {
			t.Run(name+" after a signal from "+sender, func(t *testing.T) {
				rig.Run(t, "", func(r *rig.Rig) {
					pod := fronted(r, &rig.Kernel{RefusesSignals: refused}, mem.Ignores)
					r.Sight(pod, pods.Object{}, 30)
					ctx, leave := context.WithCancel(r.Context())
					defer leave()
					background(func() error { return r.Kubelet.Kill(ctx, pod) })
					r.Until(4 * s)
					test.trouble(r, pod, leave)
					r.Until(time.Minute)
					r.Expect(times{"nginx term": 2 * s, "nginx died": test.died})
				})
			})
		}
	}
}

func TestAHoldThatEndsWithItsRuleLeavesTheSignalToTheRuntime(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.Options.ConfigFile = filepath.Join(r.TempDir(), "config.yaml")
		pod := fronted(r, &rig.Kernel{}, 3*s)
		r.Sight(pod, pods.Object{}, 30)
		kill(r, pod)
		r.Until(s)
		r.Must(os.WriteFile(r.Options.ConfigFile, []byte("mode: observe"), 0o600))
		r.Daemon().Reload()
		r.Until(time.Minute)
		if r.Expect(times{"nginx term": s}); len(withCode(r, journal.Originated, journal.DirectSignal)) > 0 {
			r.Errorf("it signalled in observe mode: %+v", r.Records(journal.Originated))
		}
	})
}

// The runtime signals a container once, however many stops it gets.
func TestNoDirectSignalFollowsTheRuntimes(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := fronted(r, &rig.Kernel{PortCloses: 12 * s}, 20*s)
		ctx, leave := context.WithCancel(r.Context())
		stop(ctx, r, pod.IDs["nginx"], 30) // a probe's, of a kubelet that then restarts
		r.Until(3 * s)
		leave()
		r.Until(10 * s)
		r.Sight(pod, pods.Object{}, 30)
		kill(r, pod)
		r.Until(time.Minute)
		r.Expect(times{"nginx term": 300 * ms})
	})
}

func TestASlowRuntimeAfterARestartSendsNoSecondSignal(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		k := &rig.Kernel{}
		pod := fronted(r, k, 8*s)
		r.Sight(pod, pods.Object{}, 30)
		kill(r, pod)
		r.Until(4 * s)
		r.Stop()
		k.ProcessesFrom = 6 * s
		r.Start()
		r.Until(time.Minute)
		r.Expect(times{"nginx term": 2 * s, "nginx drained": 10 * s})
	})
}

// Below its launcher the proxy has a worker, which only deliver-sigterm would signal.
func TestACrashBeforeTheDirectSignalLeavesItToTheRuntime(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		k := &rig.Kernel{WorkerTakes: time.Hour, Repeated: func(string) { time.Sleep(s) }} // which never arrives
		pod := fronted(r, k, 3*s)
		r.Sight(pod, pods.Object{}, 30)
		kill(r, pod)
		r.Until(2*s + s/2)
		r.Stop()
		r.Start()
		r.Until(time.Minute)
		r.Expect(times{"nginx term": 3 * s, "nginx drained": 6 * s})
	})
}

func TestADirectSignalHasItsRuleHoweverSoonTheProxyExits(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := fronted(r, &rig.Kernel{Repeated: func(id string) { r.Runtime.Exit(id, 0); time.Sleep(ms) }}, 0)
		r.Sight(pod, pods.Object{}, 30)
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		if got := withCode(r, journal.Originated, journal.DirectSignal); len(got) != 1 || got[0].Rule != machine.StopOrder {
			r.Errorf("%+v", got)
		}
	})
}

// The kubelet hangs, so the stops are crishim's own, and the look that goes with one may come after the signal.
func TestAProxyThatHeardADirectSignalIsNotSaidToLackAHandler(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		var signalled atomic.Bool
		k := &rig.Kernel{PortCloses: time.Hour, Repeated: func(id string) { signalled.Store(true); r.Runtime.Signal(id) }}
		k.Hearing = func(id string) kernel.Hearing {
			if time.Sleep(ms); id == k.Proxy && signalled.Load() { // it drops its handler once that has run
				return kernel.Hearing{Deaf: true, Obstacle: kernel.NoHandler}
			}
			return kernel.Hearing{Handles: true}
		}
		pod := fronted(r, k, 3*s)
		r.Sight(pod, pods.Object{}, 30)
		r.Until(time.Minute)
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		if !signalled.Load() {
			r.Fatal("there was no direct signal")
		}
		if got := append(r.Records(journal.Unreached), r.Records(journal.Unheard)...); len(got) > 0 {
			r.Errorf("it heard its signal, but: %+v", got)
		}
	})
}
