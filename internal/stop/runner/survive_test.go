package runner_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

func stopSandbox(ctx context.Context, r *rig.Rig, pod *mem.Pod) error {
	_, err := r.Kubelet.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: pod.Sandbox})
	return err
}

// interrupted ends crishim 2 s into a pod's stop.
func interrupted(r *rig.Rig, spec mem.Pod) *mem.Pod {
	pod := r.Pod(spec)
	kill(r, pod)
	r.Until(2 * s)
	r.Stop()
	return pod
}

func TestTheNextProcessFinishesADrain(t *testing.T) {
	for name, test := range map[string]struct {
		config string
		want   times
	}{
		"with the guard":     {"", times{"app term": 0, "app drained": 9 * s, "istio-proxy term": 9 * s}},
		"and not without it": {"rules: {sandbox-guard: off}", times{"app died": 2 * s, "istio-proxy term": never}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, test.config, func(r *rig.Rig) {
				pod := interrupted(r, meshed(mem.Container{Drain: 9 * s}))
				r.Tamper("ListPodSandbox", rig.Unavailable) // the file must be enough
				r.Start()
				r.Must(stopSandbox(r.Context(), r, pod))
				r.Expect(test.want)
			})
		})
	}
}

func TestTheDrainOutlastsAStopPodSandboxThatTimesOut(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := interrupted(r, meshed(mem.Container{Drain: mem.Ignores}))
		r.Start()
		ctx, cancel := context.WithTimeout(r.Context(), 5*s)
		defer cancel()
		if err := stopSandbox(ctx, r, pod); status.Code(err) != codes.DeadlineExceeded {
			r.Errorf("got %v, want DeadlineExceeded", err)
		}
		r.Until(time.Minute)
		r.Expect(times{"istio-proxy term": 23 * s, "app died": 30 * s})
	})
}

func TestARestartedKubeletGrantsNoSecondGrace(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := interrupted(r, stubborn())
		r.Until(8500 * ms)
		r.Start()
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		r.Expect(times{"app died": 30 * s})
	})
}

func TestADeletionsStartOutlastsARestart(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := r.Pod(stubborn())
		r.Sight(pod, pods.Object{}, 30)
		kill(r, pod)
		r.Until(5 * s)
		r.Stop()
		r.Start()
		r.Sight(pod, pods.Object{}, 10)
		r.Until(time.Minute)
		r.Expect(times{"app died": 10 * s})
	})
}

func TestStopPodSandboxPassesWithNoKnownDeadline(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.Must(stopSandbox(r.Context(), r, r.Pod(meshed(mem.Container{}))))
		r.Expect(times{"app term": never, "app died": 0})
	})
}

func TestAStopSurvivesTheRuntimesAbsence(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := r.Pod(meshed(mem.Container{Drain: 4 * s}))
		r.Tamper("StopContainer", rig.Unavailable)
		time.AfterFunc(4900*ms, func() { r.Tamper("StopContainer", nil) })
		stop(r.Context(), r, pod.IDs["app"], 30)
		r.Until(s)
		r.Must(stopSandbox(r.Context(), r, pod))
		r.Expect(times{"app term": 5 * s, "app drained": 9 * s, "istio-proxy term": 9 * s})
	})
}

func TestSavedDeadlinesThatAreNotUsed(t *testing.T) {
	replace := func(from, to string) func(*rig.Rig, string) {
		return func(r *rig.Rig, file string) {
			data, err := os.ReadFile(file)
			r.Must(err)
			r.Must(os.WriteFile(file, []byte(strings.Replace(string(data), from, to, 1)), 0o600))
		}
	}
	for name, test := range map[string]struct {
		spoil   func(r *rig.Rig, file string)
		warning string
	}{
		"missing":         {spoil: func(r *rig.Rig, file string) { r.Must(os.Remove(file)) }},
		"of another boot": {spoil: func(r *rig.Rig, _ string) { r.Options.Boot.ID = "next" }},
		"long overdue":    {spoil: func(r *rig.Rig, _ string) { r.Until(time.Hour) }},
		"damaged":         {spoil: replace("]}]}", ""), warning: "damaged"},
		"newer":           {spoil: replace(`"version":1`, `"version":2`), warning: "version 2"},
		"unwritable": {warning: "will not survive", spoil: func(r *rig.Rig, file string) {
			r.Must(os.Remove(file))
			r.Must(os.Mkdir(file+".new", 0o700))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				pod := interrupted(r, stubborn())
				test.spoil(r, filepath.Join(r.Options.StateDir, "deadlines.json"))
				r.Start()
				r.Mark()
				r.Must(r.Kubelet.Kill(r.Context(), pod))
				r.Expect(times{"app died": 30 * s})
				warnings := r.Records(journal.Warning)
				if warned := len(warnings) == 1 && strings.Contains(warnings[0].Reason, test.warning); warned != (test.warning != "") || len(warnings) > 1 {
					r.Errorf("warnings: %+v, want %q", warnings, test.warning)
				}
			})
		})
	}
}

func TestVersion1OfTheSavedDeadlinesOpens(t *testing.T) {
	rig.Run(t, "rules: {overtime: off}", func(r *rig.Rig) {
		r.Pod(meshed(mem.Container{Drain: mem.Ignores})) // its IDs are the file's
		r.Stop()
		saved, err := os.ReadFile("testdata/deadlines-v1.json")
		r.Must(err)
		r.Must(os.WriteFile(filepath.Join(r.Options.StateDir, "deadlines.json"), saved, 0o600))
		r.Start()
		r.Until(time.Minute)
		r.Expect(times{"istio-proxy term": 3 * s, "app died": 10 * s})
	})
}

func TestARestartSpoilsNoHook(t *testing.T) {
	for name, test := range map[string]struct {
		hook     *corev1.LifecycleHandler
		kubelet  bool
		down, up time.Duration
		want     times
	}{
		"the kubelet's sleep runs out":    {sleepHook(20), true, 5 * s, 5 * s, times{"app term": 20 * s}},
		"an exec that is owed still runs": {mem.ExecHook(2 * s), false, s, 4 * s, times{"app hook": 7 * s, "app term": 9 * s}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				pod := r.Pod(meshed(mem.Container{PreStop: test.hook}))
				if r.Sight(pod, pods.Object{}, 30); test.kubelet {
					kill(r, pod)
				}
				r.Until(test.down)
				r.Stop()
				r.Until(test.up)
				r.Start()
				r.Until(time.Minute)
				r.Expect(test.want)
			})
		})
	}
}

func TestADeletedPodEndsOnTimeIfTheRuntimeWillNotList(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.Sight(r.Pod(stubborn()), pods.Object{}, 30)
		r.Until(s)
		r.Stop()
		r.Tamper("ListPodSandbox", rig.Unavailable)
		r.Start()
		r.Until(time.Minute)
		r.Expect(times{"app term": 28 * s, "app died": 33 * s})
	})
}

func TestTheGuardCoversAPodThatWasInItsHook(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := interrupted(r, meshed(mem.Container{Drain: 5 * s, PreStop: mem.ExecHook(10 * s)}))
		r.Start()
		r.Must(stopSandbox(r.Context(), r, pod))
		r.Expect(times{"app hook-end": 12 * s, "app term": 12 * s, "app drained": 17 * s, "istio-proxy term": 17 * s})
	})
	rig.Run(t, "", func(r *rig.Rig) {
		pod := interrupted(r, mem.Pod{Name: "web", Containers: containers{{Name: "app", Drain: 5 * s, PreStop: mem.ExecHook(10 * s)}}})
		r.Start()
		r.Must(stopSandbox(r.Context(), r, pod))
		r.Expect(times{"app hook-end": 12 * s, "app term": 12 * s, "app drained": 17 * s})
	})
}

func TestAFailedStopIsRepeatedWhileASidecarWaitsForIt(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := r.Pod(meshed(mem.Container{Drain: 9 * s}))
		r.Tamper("StopContainer", rig.Unavailable)
		time.AfterFunc(900*ms, func() { r.Tamper("StopContainer", nil) })
		kill(r, pod)
		r.Until(time.Minute)
		r.Expect(times{"app term": s, "app drained": 10 * s, "istio-proxy term": 10 * s})
	})
}

func TestFailingStopsThinOutInALongGrace(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.Tamper("StopContainer", rig.Unavailable)
		r.Sight(r.Pod(stubborn()), pods.Object{}, 7200)
		r.Until(time.Hour)
		if calls := r.Calls("StopContainer"); calls < 60 || calls > 400 {
			t.Errorf("%d stops in an hour", calls)
		}
	})
}

func TestASavedDeadlineDoesNotOutliveItsRule(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := r.Pod(stubborn())
		r.Sight(pod, pods.Object{}, 30)
		r.Until(10 * s)
		r.Stop()
		r.Configure("mode: observe")
		r.Start()
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		r.Expect(times{"app died": 40 * s})
	})
}
