package runner_test

import (
	"context"
	"math"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/kernel"
	"github.com/crishim/crishim/internal/node/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

// slowProxy has a grace of 15 s, an app of 6 s, and a proxy that needs more than its reserve of 7 s.
func slowProxy(needs time.Duration) mem.Pod {
	return mem.Pod{Name: "web", Grace: 15, Containers: containers{{Name: "app", Drain: 6 * s}, {Name: "istio-proxy", Drain: needs}}}
}

func TestOvertime(t *testing.T) {
	flush := mem.Container{Name: "fluent-bit", PreStop: script("flush; sleep $WAIT", 20*s)}
	for name, test := range map[string]struct {
		config string
		pod    mem.Pod
		want   times
		// ends is when the pod has stopped, and overran how long after its grace that was recorded to be.
		ends, overran time.Duration
		warning       journal.Code
	}{
		"a sidecar gets its whole grace from its release": {pod: slowProxy(12 * s), want: times{"istio-proxy drained": 18 * s}, ends: 18 * s, overran: 3 * s},
		"and no more":                             {pod: slowProxy(mem.Ignores), ends: 21 * s, overran: 6 * s},
		"one that behaves ends within the grace":  {pod: slowProxy(5 * s), ends: 11 * s},
		"a container that was not held gets none": {pod: beside(15, mem.Container{Name: "istio-proxy"}), ends: 15 * s},
		"a hook that was held runs to its end": {
			pod:  mem.Pod{Name: "web", Grace: 26, Containers: containers{{Name: "app", Drain: 12 * s}, flush}},
			want: times{"fluent-bit hook": 11 * s, "fluent-bit hook-end": 31 * s, "fluent-bit term": 31 * s}, ends: 31 * s, overran: 5 * s,
		},
		"it goes with any rule that holds": {config: "{mode: observe, rules: {stop-order: enforce}}", pod: slowProxy(12 * s), ends: 18 * s, overran: 3 * s},
		"with the rule off, the grace is hard": {
			config: "rules: {overtime: off}", pod: slowProxy(12 * s), want: times{"istio-proxy drained": never}, ends: 15 * s, warning: journal.KilledAfterHold,
		},
		"a ceiling shortens the hold": {
			config: "grace: {max: 20s}", pod: slowProxy(14 * s), want: times{"istio-proxy term": 3 * s, "istio-proxy drained": 17 * s}, ends: 17 * s, overran: 2 * s,
		},
		"or prevents it": {config: "grace: {max: 14s}", pod: slowProxy(12 * s), want: times{"istio-proxy term": 0}, ends: 12 * s, warning: journal.HardLimit},
		"unless the pod has set a reserve, and then the ceiling is still hard": {
			config: "grace: {max: 16s}", pod: annotated(slowProxy(12*s), "reserve", "istio-proxy=5s"), want: times{"istio-proxy term": 6 * s},
			ends: 16 * s, overran: s, warning: journal.KilledAfterHold,
		},
		"a grace that overflows the kubelet's deadline keeps its order": {
			pod: mem.Pod{Name: "web", Grace: math.MaxInt64, Containers: containers{{Name: "app", Drain: 3 * s}, {Name: "istio-proxy"}}}, want: times{"istio-proxy term": 3 * s}, ends: 3 * s,
		},
		"no hold is longer than the kubelet's call allows": {
			pod:  mem.Pod{Name: "web", Grace: 600, Containers: containers{{Name: "app", Drain: 300 * s}, {Name: "istio-proxy", Drain: 599 * s}}},
			want: times{"istio-proxy term": 110 * s, "istio-proxy drained": 709 * s}, ends: 709 * s, overran: 109 * s,
		},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, test.config, func(r *rig.Rig) {
				pod := r.Pod(test.pod)
				r.Sight(pod, pods.Object{}, pod.Grace)
				r.Must(r.Kubelet.Kill(r.Context(), pod))
				if r.Expect(test.want); (r.Now() - test.ends).Abs() > 10*ms {
					r.Errorf("it ended after %v, want %v", r.Now(), test.ends)
				}
				var overran time.Duration
				for _, record := range withCode(r, journal.Overran, journal.HeldForOrder) {
					overran += time.Duration(record.OverranSeconds * float64(s))
				}
				if (overran - test.overran).Abs() > 10*ms {
					r.Errorf("it is said to have overrun by %v, want %v", overran, test.overran)
				}
				if got := r.Records(journal.Warning); len(got) != len(withCode(r, journal.Warning, test.warning)) || (len(got) == 0) != (test.warning == "") {
					r.Errorf("warnings: %+v", got)
				}
			})
		})
	}
}

func TestHardLimitsEndOvertime(t *testing.T) {
	for name, test := range map[string]struct {
		at16s func(*rig.Rig, *mem.Pod)
		ends  time.Duration
	}{
		"a force delete":    {func(r *rig.Rig, pod *mem.Pod) { r.Sight(pod, pods.Object{}, 0) }, 16 * s},
		"a shortened grace": {func(r *rig.Rig, pod *mem.Pod) { r.Sight(pod, pods.Object{}, 1) }, 16 * s},
		"a person's stop":   {func(r *rig.Rig, pod *mem.Pod) { stop(r.Context(), r, pod.IDs["istio-proxy"], 2) }, 18 * s},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				pod := r.Pod(slowProxy(mem.Ignores))
				r.Sight(pod, pods.Object{}, 15)
				time.AfterFunc(16*s, func() { test.at16s(r, pod) })
				if r.Must(r.Kubelet.Kill(r.Context(), pod)); (r.Now() - test.ends).Abs() > 10*ms {
					r.Errorf("it ended after %v, want %v", r.Now(), test.ends)
				}
			})
		})
	}
}

func TestAHoldEndsInTimeForACallerThatLeavesSoon(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := r.Pod(slowProxy(mem.Ignores))
		ctx, cancel := context.WithTimeout(r.Context(), 28*s)
		defer cancel()
		stop(ctx, r, pod.IDs["app"], 15)
		r.Must(r.StopContainer(ctx, pod.IDs["istio-proxy"], 15))
		if r.Expect(times{"istio-proxy term": 3 * s}); r.Now() != 18*s || len(withCode(r, journal.Held, journal.HardLimit)) != 1 {
			r.Errorf("it ended after %v: %+v", r.Now(), r.Records(journal.Held))
		}
	})
}

func TestAContainerThatCannotHearGetsNoOvertime(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{Hearing: func(string) kernel.Hearing { return kernel.Hearing{Deaf: true} }})
		r.Must(r.Kubelet.Kill(r.Context(), r.Pod(beside(15, mem.Container{Name: "istio-proxy", Drain: mem.Ignores}))))
		if r.Expect(times{"istio-proxy term": 8 * s}); r.Now() != 15*s {
			r.Errorf("it ended after %v", r.Now())
		}
	})
}

// The kubelet sends the native sidecar's stop at the end of the grace, whoever still runs.
func TestANativeSidecarFollowsAContainerInOvertime(t *testing.T) {
	for name, object := range map[string]*pods.Object{"with the watch": {Native: []string{"ship"}}, "without": nil} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "reserves: {ship: 2s}", func(r *rig.Rig) {
				spec := slowProxy(12 * s)
				spec.Containers = append(spec.Containers, mem.Container{Name: "ship", Drain: 3 * s})
				pod := r.Pod(spec)
				if object != nil {
					r.Sight(pod, *object, 15)
				}
				stop(r.Context(), r, pod.IDs["app"], 15)
				stop(r.Context(), r, pod.IDs["istio-proxy"], 15)
				r.Until(15 * s)
				r.Must(r.StopContainer(r.Context(), pod.IDs["ship"], 2))
				r.Must(r.Kubelet.Remove(r.Context(), pod.IDs["ship"]))
				r.Expect(times{"istio-proxy drained": 18 * s, "ship term": 18 * s, "ship drained": 21 * s})
				if overran := withCode(r, journal.Overran, journal.FollowedAHold); len(overran) != 1 || overran[0].WaitedFor != "istio-proxy" {
					r.Errorf("%+v", r.Records(journal.Overran))
				}
			})
		})
	}
}

func TestOvertimeSurvivesARestart(t *testing.T) {
	for _, at := range []time.Duration{3 * s, 8 * s, 16 * s} {
		t.Run("of crishim at "+at.String(), func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				pod := r.Pod(slowProxy(14 * s))
				kill(r, pod)
				r.Until(at)
				r.Stop()
				r.Until(at + s)
				r.Start()
				_, _ = r.Kubelet.StopPodSandbox(r.Context(), &cri.StopPodSandboxRequest{PodSandboxId: pod.Sandbox})
				r.Must(r.Kubelet.Remove(r.Context(), pod.IDs["istio-proxy"]))
				if r.Expect(times{"istio-proxy drained": 20 * s}); len(r.Records(journal.Overran)) != 1 {
					r.Errorf("the overruns on record are %+v", r.Records(journal.Overran))
				}
			})
		})
		t.Run("of the kubelet at "+at.String(), func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				pod := r.Pod(slowProxy(14 * s))
				ctx, cancel := context.WithCancel(r.Context())
				background(func() error { return r.Kubelet.Kill(ctx, pod) })
				r.Until(at)
				cancel()
				r.Until(at + 2*s)
				r.Must(r.Kubelet.Kill(r.Context(), pod))
				r.Expect(times{"istio-proxy drained": 20 * s})
			})
		})
	}
}

func TestAShipperReadsTheLastLines(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.Must(r.Kubelet.Kill(r.Context(), r.Pod(mem.Pod{Name: "web", Containers: containers{{Name: "app", Drain: 2 * s}, {Name: "fluent-bit"}, {Name: "istio-proxy"}}})))
		r.Expect(times{"fluent-bit term": 3500 * ms, "istio-proxy term": 3500 * ms})
	})
}

func TestAShippersHookWaitsForTheLastLinesToo(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.Must(r.Kubelet.Kill(r.Context(), r.Pod(mem.Pod{Name: "web", Containers: containers{{Name: "app", Drain: 2 * s}, {Name: "fluent-bit", PreStop: script("kill 1", 0)}}})))
		r.Expect(times{"fluent-bit hook": 3500 * ms})
	})
}

func TestOneHangCostsLaterPodsNothing(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		hung := slowProxy(mem.Ignores)
		hung.UID = "hung"
		r.Must(r.Kubelet.Kill(r.Context(), r.Pod(hung)))
		r.Must(r.Kubelet.Kill(r.Context(), r.Pod(slowProxy(s))))
		r.Expect(times{"istio-proxy drained": 7 * s})
	})
}
