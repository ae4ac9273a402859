package runner_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

func execIn(ctx context.Context, r *rig.Rig, id string, command ...string) error {
	_, err := r.Kubelet.ExecSync(ctx, &cri.ExecSyncRequest{ContainerId: id, Cmd: command})
	return err
}

func TestAStopThatCameToNothingSpendsNoGrace(t *testing.T) {
	for name, fails := range map[string]bool{"one that failed": true, "one that was cancelled": false} {
		for _, watch := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				rig.Run(t, "", func(r *rig.Rig) {
					spec := stubborn()
					spec.Grace = 600
					pod := r.Pod(spec)
					if fails {
						r.Tamper("StopContainer", rig.Unavailable)
					}
					ctx, cancel := context.WithTimeout(r.Context(), s)
					defer cancel()
					stop(ctx, r, pod.IDs["app"], 600)
					r.Until(590 * s)
					if r.Tamper("StopContainer", nil); watch {
						r.Sight(pod, pods.Object{}, 600)
					}
					r.Must(r.Kubelet.Kill(r.Context(), pod))
					r.Expect(times{"app died": 1190 * s})
				})
			})
		}
	}
}

func TestAHookThatTheRuntimeNeverRanIsStillOwed(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := r.Pod(meshed(mem.Container{PreStop: mem.ExecHook(2 * s)}))
		r.Tamper("ExecSync", rig.Unavailable)
		r.Sight(pod, pods.Object{}, 30)
		r.Until(4200 * ms)
		r.Tamper("ExecSync", nil)
		r.Must(execIn(r.Context(), r, pod.IDs["app"], "sleep", "2s"))
		r.Until(time.Minute)
		r.Expect(times{"app hook": 4200 * ms, "app term": 6200 * ms})
	})
}

func TestAHookThatARestartingKubeletCancelledRunsAgain(t *testing.T) {
	for back, term := range map[time.Duration]time.Duration{4 * s: 12 * s, 9 * s: 13 * s} {
		rig.Run(t, "", func(r *rig.Rig) {
			pod := r.Pod(mem.Pod{Name: "web", Grace: 120, Containers: containers{{Name: "app", PreStop: mem.ExecHook(8 * s)}}})
			r.Sight(pod, pods.Object{}, 120)
			ctx, cancel := context.WithTimeout(r.Context(), 2*s)
			defer cancel()
			_ = execIn(ctx, r, pod.IDs["app"], "sleep", "8s")
			r.Until(back)
			r.Must(r.Kubelet.Kill(r.Context(), pod))
			r.Expect(times{"app hook-end": term, "app term": term})
		})
	}
}

func TestAHookThatComesBeforeTheFirstListing(t *testing.T) {
	for _, listed := range []time.Duration{900 * ms, 6900 * ms} { // while the hook runs, and after
		rig.Run(t, "", func(r *rig.Rig) {
			pod := r.Pod(meshed(mem.Container{Drain: s, PreStop: mem.ExecHook(6 * s)}))
			r.Stop()
			r.Tamper("ListPodSandbox", rig.Unavailable)
			r.Start()
			r.Sight(pod, pods.Object{}, 30)
			time.AfterFunc(listed, func() { r.Tamper("ListPodSandbox", nil) })
			r.Must(execIn(r.Context(), r, pod.IDs["app"], "sleep", "6s"))
			r.Until(time.Minute)
			if r.Expect(times{"app hook": 0, "app hook-end": 6 * s}); len(withCode(r, journal.Originated, journal.RanHook)) != 0 {
				r.Error("crishim ran the hook too")
			}
		})
	}
}

func TestASlowPostStartHookIsLeftToFinish(t *testing.T) {
	for _, takes := range []time.Duration{s, 8 * s} {
		rig.Run(t, "", func(r *rig.Rig) {
			pod, err := r.Kubelet.Run(r.Context(), mem.Pod{Containers: containers{{Name: "app", PreStop: sleepHook(3)}}})
			r.Must(err)
			time.AfterFunc(100*ms, func() { r.Sight(pod, pods.Object{}, 30) })
			r.Must(execIn(r.Context(), r, pod.IDs["app"], takes.String()))
			r.Must(r.Kubelet.Kill(r.Context(), pod))
			if r.Expect(times{"app term": takes + 3*s}); r.Records(journal.Originated) != nil {
				r.Errorf("crishim stepped in: %+v", r.Records(journal.Originated))
			}
		})
	}
}

func TestALateKubeletIsCalledThat(t *testing.T) {
	isExec := func(record journal.Record) bool { return record.Method == "ExecSync" } // the proxy's drain command
	rig.Run(t, "", func(r *rig.Rig) {
		r.Sight(r.Pod(meshed(mem.Container{})), pods.Object{}, 30)
		r.Until(time.Minute)
		if own := slices.DeleteFunc(r.Records(journal.Originated), isExec); len(own) != 2 || own[0].Rule != "late-kubelet" || own[1].Rule != "late-kubelet" {
			r.Errorf("%+v", own)
		}
	})
}

func TestKarpentersSecondDeleteIsNotEnforced(t *testing.T) {
	for name, test := range map[string]struct {
		taintedAt time.Duration
		restart   bool
	}{"tainted before": {}, "tainted during the drain": {taintedAt: 5 * s}, "across a restart": {restart: true}} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				pod := r.Pod(meshed(mem.Container{Drain: 16 * s}))
				time.AfterFunc(test.taintedAt, func() { r.Daemon().Pods().NodeDisrupted(true) })
				r.Until(0)
				r.Sight(pod, pods.Object{}, 30)
				kill(r, pod)
				if r.Until(10 * s); test.restart { // the pods are listed before the Node
					r.Stop()
					r.Start()
				}
				r.Sight(pod, pods.Object{}, 1) // what the API server makes of 8 s, 10 s in
				r.Until(time.Minute)
				r.Expect(times{"app drained": 16 * s, "istio-proxy term": 16 * s})
			})
		})
	}
}

func TestAFailedSaveIsTriedAgain(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod, obstacle := r.Pod(meshed(mem.Container{Drain: 9 * s})), filepath.Join(r.Options.StateDir, "deadlines.json.new")
		r.Must(os.Mkdir(obstacle, 0o700))
		kill(r, pod)
		r.Until(s)
		r.Must(os.Remove(obstacle))
		r.Until(3 * s)
		saved, err := os.ReadFile(strings.TrimSuffix(obstacle, ".new"))
		if r.Must(err); !strings.Contains(string(saved), pod.Sandbox) || len(r.Daemon().Status(r.Context()).Problems) != 0 {
			r.Errorf("saved %s, with the problems %q", saved, r.Daemon().Status(r.Context()).Problems)
		}
	})
}

func TestAnnotationsThatDoNothingSaySo(t *testing.T) {
	for annotation, want := range map[[2]string]string{
		{"stopOrder", "app"}:     `did you mean "crishim.io/stop-order"`,
		{"stop-oder", "app"}:     `did you mean "crishim.io/stop-order"`,
		{"reserve", "app:5s"}:    "is not NAME=DURATION",
		{"reserve", "ghost=5s"}:  `no container "ghost"`,
		{"drain", "maybe"}:       `neither "true" nor "false"`,
		{"drain", "true"}:        "needs the API watch",
		{"drain-floor", "5s"}:    `does nothing unless this is "true"`,
		{"deliver-sigterm", "2"}: `neither "true" nor "false"`,
	} {
		rig.Run(t, "", func(r *rig.Rig) {
			r.Must(r.Kubelet.Kill(r.Context(), r.Pod(annotated(meshed(mem.Container{}), annotation[0], annotation[1]))))
			if warnings := r.Records(journal.Warning); len(warnings) != 1 || !strings.Contains(warnings[0].Reason, want) {
				r.Errorf("%q: %+v, want %q", annotation, warnings, want)
			}
		})
	}
}

// The hook tells the app to quit and exits with 0. The kernel tells of the app's exit before the runtime's reply comes.
func TestAHookThatEndsItsContainerIsSharedAsItEnded(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{})
		hook := script("nginx -s quit", s)
		pod := r.Pod(mem.Pod{Containers: containers{{Name: "app", PreStop: hook}}})
		r.Tamper("ExecSync", func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
			reply := next(ctx, request)
			r.Runtime.Exit(pod.IDs["app"], 0)
			select {
			case <-time.After(50 * ms):
				return reply
			case <-ctx.Done():
				return proxy.Abandoned(ctx)
			}
		})
		r.Sight(pod, pods.Object{}, 30)
		r.Until(time.Minute)
		r.Expect(times{"app hook-end": 4 * s})
		r.Must(execIn(r.Context(), r, pod.IDs["app"], hook.Exec.Command...))
	})
}

// The kubelet begins 2 s after the delete, which is punctual, and the runtime's reply trails the app's exit.
func TestANativeSidecarKeepsAPunctualKubeletsDeadline(t *testing.T) {
	for _, mode := range []string{"observe", "enforce"} {
		t.Run(mode, func(t *testing.T) {
			rig.Run(t, "mode: "+mode, func(r *rig.Rig) {
				r.WithKernel(&rig.Kernel{})
				pod := r.Pod(mem.Pod{Name: "web", Containers: containers{{Name: "app", Drain: 20 * s}, {Name: "ship", Drain: 9 * s}}})
				r.Tamper("StopContainer", func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
					defer time.Sleep(500 * ms)
					return next(ctx, request)
				})
				r.Sight(pod, pods.Object{Native: []string{"ship"}}, 30)
				r.Until(2 * s)
				r.Must(r.StopContainer(r.Context(), pod.IDs["app"], 30))
				r.Must(r.StopContainer(r.Context(), pod.IDs["ship"], 30-20))
				r.Until(time.Minute)
				r.Expect(times{"ship drained": 31500 * ms, "ship died": 31500 * ms})
			})
		})
	}
}

// The sidecar's restart is in its hook when the delete comes. The kubelet cannot begin the pod's end until that stop returns,
// so it waits only the 0.3 s that any restart of a sidecar does.
func TestARestartThatADeleteOvertakesIsNotHeld(t *testing.T) {
	http := &corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/quit"}}
	sleep := &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 5}}
	for name, hooks := range map[string]struct{ app, sidecar *corev1.LifecycleHandler }{
		"HTTP beside exec": {http, mem.ExecHook(5 * s)}, "HTTP beside sleep": {http, sleep}, "HTTP beside HTTP": {http, http},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				r.WithKernel(&rig.Kernel{})
				pod := r.Pod(mem.Pod{Name: "web", Containers: containers{{Name: "app", Drain: 10 * s, PreStop: hooks.app}, {Name: "istio-proxy", PreStop: hooks.sidecar}}})
				r.Sight(pod, pods.Object{})
				time.AfterFunc(4*s, func() { r.Sight(pod, pods.Object{}, 30) })
				if hooks.sidecar.Exec != nil {
					r.Must(execIn(r.Context(), r, pod.IDs["istio-proxy"], "sleep", "5s"))
				}
				r.Until(5 * s)
				r.Must(r.StopContainer(r.Context(), pod.IDs["istio-proxy"], 25))
				time.Sleep(s)
				r.Must(r.StopContainer(r.Context(), pod.IDs["app"], 29))
				r.Expect(times{"app drained": 16300 * ms, "istio-proxy term": 5300 * ms})
			})
		})
	}
}
