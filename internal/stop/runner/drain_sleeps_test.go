package runner_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

// A sleep is the usual way to have a sidecar outlive its app, and crishim does not know this one's name.
func TestADrainKeepsTheOrderThatASleepGave(t *testing.T) {
	for name, test := range map[string]struct {
		requests, app time.Duration
		hook          *corev1.LifecycleHandler
		want          times
	}{
		"a short drain":              {s, 3 * s, sleepHook(10), times{"app term": 3 * s, "pgbouncer term": 10 * s}},
		"one as long as the sleep":   {8 * s, 3 * s, sleepHook(10), times{"app term": 10 * s, "pgbouncer term": 13 * s}},
		"an exec that sleeps":        {8 * s, 3 * s, mem.ExecHook(10 * s), times{"app term": 10 * s, "pgbouncer term": 13 * s}},
		"a busy client":              {time.Hour, s, sleepHook(10), times{"app term": 13 * s, "pgbouncer term": 15 * s}},
		"a sleep that was too short": {4 * s, 8 * s, sleepHook(3), times{"app term": 6 * s, "pgbouncer term": 9 * s}},
		"an app that is slow":        {8 * s, 8 * s, sleepHook(10), times{"app term": 10 * s, "pgbouncer term": 15 * s}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "drain: true", func(r *rig.Rig) {
				r.WithKernel(&rig.Kernel{RequestsUntil: test.requests})
				pod := r.Pod(mem.Pod{Name: "web", Containers: containers{{Name: "pgbouncer", PreStop: test.hook}, {Name: "app", Drain: test.app}}})
				r.Sight(pod, pods.Object{}, 30)
				r.Must(r.Kubelet.Kill(r.Context(), pod))
				r.Expect(test.want)
			})
		})
	}
}

// deleteReplica deletes one more pod of a workload, so that the node's lessons apply.
func deleteReplica(r *rig.Rig, n int, spec mem.Pod) {
	spec.Name, spec.UID = "web-0", fmt.Sprint(n)
	pod := r.Pod(spec)
	r.Sight(pod, pods.Object{}, 30)
	r.Must(r.Kubelet.Kill(r.Context(), pod))
}

func TestASiblingsSleepTakesLittleOfADrain(t *testing.T) {
	slowApp := containers{{Name: "app", Drain: 8 * s}, {Name: "pgbouncer", PreStop: sleepHook(15)}}
	for name, test := range map[string]struct {
		pod    mem.Pod
		kernel rig.Kernel
		want   times
	}{
		"an app with a reserve": {annotated(mem.Pod{Containers: slowApp}, "reserve", "app=12s"), rig.Kernel{RequestsUntil: 4 * s}, times{"app term": 6 * s}},
		"a sleeper with a reserve": {
			annotated(mem.Pod{Containers: containers{{Name: "app"}, {Name: "pgbouncer", PreStop: sleepHook(5)}, {Name: "istio-proxy"}}}, "reserve", "pgbouncer=18s"),
			rig.Kernel{RequestsUntil: 8 * s}, times{"app term": 10 * s},
		},
		"none of the floor": {annotated(mem.Pod{Containers: slowApp}, "drain-floor", "14s"), rig.Kernel{HostNetwork: true}, times{"app term": 14 * s}},
		"a proxy with no order": {
			annotated(mem.Pod{Containers: containers{{Name: "app", PreStop: sleepHook(10)}, {Name: "linkerd-proxy"}}}, "stop-order", "none"),
			rig.Kernel{RequestsUntil: 8 * s}, times{"linkerd-proxy term": 10 * s},
		},
		"a hook that sleeps first": {
			mem.Pod{Containers: containers{{Name: "app", PreStop: script("sleep 10; nginx -s quit", 10*s)}, {Name: "pgbouncer", PreStop: sleepHook(20)}}},
			rig.Kernel{RequestsUntil: 12 * s}, times{"app hook-end": 15 * s},
		},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "drain: true", func(r *rig.Rig) {
				r.WithKernel(&test.kernel)
				deleteReplica(r, 0, test.pod)
				r.Expect(test.want)
			})
		})
	}
}

func TestASleepsOrderHoldsUnderEndlessTraffic(t *testing.T) {
	app, pool := mem.Container{Name: "app", Drain: s}, mem.Container{Name: "pgbouncer", PreStop: sleepHook(10)}
	for name, test := range map[string]struct {
		containers containers
		want       times
	}{
		"beside a sidecar":      {containers{app, pool, {Name: "fluentd"}}, times{"app term": 11 * s, "pgbouncer term": 13 * s}},
		"beside a longer sleep": {containers{app, pool, {Name: "ship", PreStop: sleepHook(12)}}, times{"app term": 13 * s, "pgbouncer term": 14 * s, "ship term": 15 * s}},
		"a slow one before the app": {
			containers{{Name: "app", Drain: s, PreStop: sleepHook(5)}, pool, {Name: "exporter", Drain: 5 * s}},
			times{"exporter term": 13 * s, "app term": 14 * s, "pgbouncer term": 15 * s},
		},
		"a sleep, then a signal": {containers{app, {Name: "pgbouncer", PreStop: script("sleep 10; kill -INT 1", 10*s)}}, times{"app term": 13 * s, "pgbouncer hook-end": 15 * s}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "drain: true", func(r *rig.Rig) {
				r.WithKernel(&rig.Kernel{RequestsUntil: time.Hour})
				deleteReplica(r, 0, mem.Pod{Containers: test.containers})
				r.Expect(test.want)
				if cut := withCode(r, journal.Warning, journal.DrainCutShort); len(cut) == 0 || !strings.Contains(cut[0].Reason, "whose preStop hook sleeps longer") {
					r.Errorf("the warnings are %+v", cut)
				}
			})
		})
	}
}

func TestAnAppThatOutlastsASleepIsNotTakenToWaitForIt(t *testing.T) {
	rig.Run(t, "drain: true", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{RequestsUntil: 4 * s})
		for n := range 3 {
			deleteReplica(r, n, annotated(mem.Pod{Containers: containers{{Name: "app", Drain: 8 * s}, {Name: "istio-proxy", PreStop: sleepHook(5)}}}, "stop-order", "none"))
		}
		if kept, warned := withCode(r, journal.Held, journal.SleepKept), withCode(r, journal.Warning, journal.OutlastedHolds); len(kept) != 3 || len(warned) != 0 {
			r.Errorf("%d of 3 pods kept the sleep's order, and the warnings are %+v", len(kept), warned)
		}
	})
}

// The drain ends at 10 s, and pgbouncer then waits for the app, which would exit at 13 s.
func TestTheWaitForASiblingEndsInTime(t *testing.T) {
	for name, test := range map[string]struct {
		interrupt func(*rig.Rig, *mem.Pod)
		want      time.Duration
	}{
		"a force delete":  {func(r *rig.Rig, pod *mem.Pod) { r.Sight(pod, pods.Object{}, 0) }, 11 * s},
		"a shorter grace": {func(r *rig.Rig, pod *mem.Pod) { r.Sight(pod, pods.Object{}, 14) }, 11 * s},
		"a restart":       {func(r *rig.Rig, pod *mem.Pod) { r.Stop(); r.Start(); kill(r, pod) }, 13 * s},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "drain: true", func(r *rig.Rig) {
				r.WithKernel(&rig.Kernel{RequestsUntil: 8 * s})
				pod := r.Pod(mem.Pod{Name: "web", Containers: containers{{Name: "app", Drain: 3 * s}, {Name: "pgbouncer", PreStop: sleepHook(10)}}})
				r.Sight(pod, pods.Object{}, 30)
				kill(r, pod)
				r.Until(11 * s)
				test.interrupt(r, pod)
				r.Until(time.Minute)
				r.Expect(times{"pgbouncer term": test.want})
			})
		})
	}
}

// The first pod shows that the app needs 18 s, which leaves the second no time to wait after its sleep.
func TestTheWaitForASiblingKeepsALearnedReserve(t *testing.T) {
	rig.Run(t, "mode: observe", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{RequestsUntil: 8 * s})
		spec := annotated(mem.Pod{Containers: containers{{Name: "app", Drain: 18 * s, PreStop: sleepHook(5)}, {Name: "exporter", Drain: 5 * s}}}, "drain", "true")
		deleteReplica(r, 0, spec)
		r.Configure("")
		deleteReplica(r, 1, spec)
		if kills := withCode(r, journal.Warning, journal.KilledAfterHold); len(kills) > 0 || r.Now().Round(100*ms) != 23*s {
			r.Errorf("the pod took %v, and crishim owns up to %+v", r.Now(), kills)
		}
	})
}
