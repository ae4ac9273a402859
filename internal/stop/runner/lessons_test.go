package runner_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

// replica ends one more pod of a Deployment, and returns when its proxy's stop was let go.
func replica(r *rig.Rig, n int, needs time.Duration) time.Duration {
	spec := beside(30, mem.Container{Name: "istio-proxy", Drain: needs})
	spec.Name, spec.Labels = fmt.Sprint("web-5d9-", n), map[string]string{"pod-template-hash": "5d9"}
	r.Must(r.Kubelet.Kill(r.Context(), r.Pod(spec)))
	for _, record := range r.Records(journal.Held) {
		if record.Pod == spec.Name {
			return time.Duration(record.HeldSeconds * float64(s))
		}
	}
	return 0
}

func TestAWorkloadIsHarmedOnlyOnce(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		for n, want := range []time.Duration{23 * s, 0, 13 * s} {
			if held := replica(r, n, 12*s); (held - want).Abs() > 10*ms {
				r.Errorf("pod %d: held for %v, want %v", n, held, want)
			}
			r.Stop()
			r.Options.Boot.ID += "-next" // the lesson outlasts a reboot
			r.Start()
		}
		if blamed := withCode(r, journal.Warning, journal.KilledAfterHold); len(blamed) != 1 || blamed[0].Pod != "web-5d9-0" || blamed[0].Rule != "stop-order" {
			r.Errorf("crishim owns up to %+v, want the first pod's kill", blamed)
		}
	})
}

func TestWhatIsObservedIsLearned(t *testing.T) {
	rig.Run(t, "mode: observe", func(r *rig.Rig) {
		replica(r, 0, 12*s)
		r.Stop()
		r.Configure("")
		r.Start()
		if held := replica(r, 1, 12*s); held != 13*s {
			r.Errorf("held for %v", held)
		}
	})
}

func TestVersion1OfTheLearnedReservesOpens(t *testing.T) {
	// The fake clock begins with the year 2000, so the second lesson has expired.
	for learned, want := range map[string]time.Duration{"1999-12-03": 8 * s, "1999-12-01": 23 * s} {
		rig.Run(t, "", func(r *rig.Rig) {
			r.Stop()
			r.Must(os.WriteFile(filepath.Join(r.Options.StateDir, "reserves.json"), []byte(`{"version":1,"containers":[{"namespace":"default",
				"workload":"deployment/web","container":"istio-proxy","neededMilliseconds":16000,"learned":"`+learned+`T00:00:00Z"}]}`), 0o600))
			r.Start()
			if held := replica(r, 0, 0); held != want {
				r.Errorf("learned on %s: held for %v", learned, held)
			}
		})
	}
}

func TestAnAppThatWaitsForItsSidecarIsNotKeptAThirdTime(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		for n, want := range []time.Duration{23 * s, 23 * s, 0} {
			if held := replica(r, n, 0); held != want {
				r.Errorf("pod %d: held for %v, want %v", n, held, want)
			}
		}
		if warnings := withCode(r, journal.Warning, journal.OutlastedHolds); len(warnings) != 1 || warnings[0].WaitedFor != "app" {
			r.Errorf("%+v", warnings)
		}
	})
}

func TestAHookThatAHoldCutShortIsNotHeldAgain(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		// The names are those of a controller that crishim does not know.
		for _, name := range []string{"web-6d4f7c9b8-x7k2p", "web-59bd77c4f-q8w5z"} {
			r.Must(r.Kubelet.Kill(r.Context(), r.Pod(mem.Pod{Name: name, Containers: containers{
				{Name: "app", Drain: 20 * s}, {Name: "fluentd", PreStop: script("flush", 27*s)},
			}})))
		}
		if r.Expect(times{"fluentd hook-end": 27 * s}); len(withCode(r, journal.Warning, journal.HookCutAfterHold)) != 1 {
			r.Errorf("warnings: %+v", r.Records(journal.Warning))
		}
	})
}

// drained deletes one more pod of a workload, and returns when its last container first got SIGTERM or ran a hook that was held.
func drained(r *rig.Rig, uid string, all containers, meanwhile func(*mem.Pod)) time.Duration {
	pod := r.Pod(mem.Pod{Name: "web-0", UID: uid, Containers: all})
	deleted := time.Now()
	r.Sight(pod, pods.Object{}, 30)
	go meanwhile(pod)
	r.Must(r.Kubelet.Kill(r.Context(), pod))
	first := time.Hour
	for _, record := range slices.Concat(r.Records(journal.HookBegan), r.Records(journal.Held), r.Records(journal.Forwarded)) {
		if record.ContainerID == pod.IDs[all[len(all)-1].Name] {
			first = min(first, record.Time.Sub(deleted))
		}
	}
	return first
}

// The second pod is not held, and shows the real need.
func TestOneHangDoesNotCostEveryLaterPodItsDrain(t *testing.T) {
	for name, test := range map[string]struct{ hung, well containers }{
		"the app's hook": {containers{{Name: "app", PreStop: script("/stop.sh", time.Minute)}}, containers{{Name: "app", PreStop: script("/stop.sh", 2*s)}}},
		"the proxy":      {containers{{Name: "app"}, {Name: "linkerd-proxy", Drain: mem.Ignores}}, containers{{Name: "app"}, {Name: "linkerd-proxy", Drain: 2 * s}}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "drain: true", func(r *rig.Rig) {
				r.WithKernel(&rig.Kernel{RequestsUntil: 8 * s})
				drained(r, "hung", test.hung, func(*mem.Pod) {})
				for n := range 5 {
					if at := drained(r, fmt.Sprint(n), test.well, func(*mem.Pod) {}); n > 0 && at < 10*s {
						r.Errorf("pod %d after it was told to stop after %v, with requests arriving until 8 s", n+1, at)
					}
				}
			})
		})
	}
}

// linkerd-proxy exits when the app's connections have closed, so it seems to need all of the app's sleep.
func TestAProxyThatWaitedForItsAppStillDrains(t *testing.T) {
	sleeps := mem.Container{Name: "app", Drain: s, PreStop: sleepHook(20)}
	for name, test := range map[string]struct {
		app       mem.Container
		proxyExit time.Duration
	}{
		"it exits after the app":    {sleeps, 21*s + 100*ms},
		"or just before":            {sleeps, 21*s - 100*ms},
		"the app exits in its hook": {mem.Container{Name: "app", Drain: mem.Ignores, PreStop: script("sleep 20; nginx -s quit; sleep 5", 25*s)}, 21*s + 100*ms},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "mode: observe", func(r *rig.Rig) {
				r.WithKernel(&rig.Kernel{RequestsUntil: 8 * s})
				drained(r, "observed", containers{test.app, {Name: "linkerd-proxy", Drain: test.proxyExit}}, func(pod *mem.Pod) {
					if test.app.Drain == mem.Ignores {
						time.Sleep(21 * s)
						r.Runtime.Exit(pod.IDs["app"], 0)
					}
				})
				r.Stop()
				r.Configure("drain: true")
				r.Start()
				if at := drained(r, "enforced", containers{{Name: "app", Drain: s}, {Name: "linkerd-proxy"}}, func(*mem.Pod) {}); at < 10*s {
					r.Errorf("the proxy got SIGTERM after %v, with requests arriving until 8 s", at)
				}
			})
		})
	}
}

func TestAKillIsTakenForAHangOnlyOnce(t *testing.T) {
	rig.Run(t, "drain: true", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{RequestsUntil: time.Hour})
		for n := range 4 {
			for i, backlog := range []time.Duration{20 * s, s} {
				deleteReplica(r, 2*n+i, mem.Pod{Containers: containers{{Name: "app", Drain: s}, {Name: "fluentd", Drain: backlog}}})
				r.Stop()
				r.Start()
			}
		}
		if kills := withCode(r, journal.Warning, journal.KilledAfterHold); len(kills) != 2 {
			r.Errorf("fluentd was killed %d times, want 2", len(kills))
		}
	})
}

// The proxy hangs once, and then takes no time, or enough to bear out a lesson of its own.
func TestEndingUnharmedRenewsNoLessonOfAKill(t *testing.T) {
	for _, needs := range []time.Duration{0, 4 * s} {
		rig.Run(t, "", func(r *rig.Rig) {
			for n, pod := range []struct{ needs, held time.Duration }{{mem.Ignores, 23 * s}, {needs, 0}, {needs, 23 * s}} {
				if held := replica(r, n, pod.needs); held != pod.held {
					r.Errorf("day %d, needing %v: held for %v, want %v", 29*n, pod.needs, held, pod.held)
				}
				r.Stop()
				time.Sleep(29 * 24 * time.Hour)
				r.Start()
			}
		})
	}
}

func TestAProxyThatDidNotWaitForItsAppShowsItsNeed(t *testing.T) {
	for _, app := range []time.Duration{14 * s, 26 * s} {
		rig.Run(t, "mode: observe", func(r *rig.Rig) {
			spec := mem.Pod{Containers: containers{{Name: "app", Drain: app}, {Name: "linkerd-proxy", Drain: 20 * s}}}
			deleteReplica(r, 0, spec)
			r.Configure("")
			deleteReplica(r, 1, spec)
			if kills := withCode(r, journal.Warning, journal.KilledAfterHold); len(kills) > 0 {
				r.Errorf("beside an app of %v: %+v", app, kills)
			}
		})
	}
}

func TestAnAppThatHungOnceStillDrains(t *testing.T) {
	rig.Run(t, "drain: {enabled: true, floor: 5s}", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{})
		for _, app := range []mem.Container{{Name: "app", Drain: mem.Ignores}, {Name: "app"}} {
			pod := r.Pod(mem.Pod{Name: "web-0", UID: app.Drain.String(), Containers: containers{app}})
			r.Sight(pod, pods.Object{}, 30)
			r.Must(r.Kubelet.Kill(r.Context(), pod))
		}
		r.Expect(times{"app drained": 5 * s})
	})
}

// A busy client holds the app for 15 s, and the app then takes 10 s. So it
// outlasts the proxy's hold, though it never waits for the proxy.
func TestAProxyThatWasOutlastedStillDrains(t *testing.T) {
	rig.Run(t, "drain: true", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{RequestsUntil: time.Hour})
		for i, name := range []string{"first", "second", "app"} {
			spec := mem.Pod{Name: "web-0", UID: fmt.Sprint(i), Containers: containers{{Name: name, Drain: 10 * s}, {Name: "istio-proxy"}}}
			pod := r.Pod(spec)
			r.Sight(pod, pods.Object{}, 30)
			r.Must(r.Kubelet.Kill(r.Context(), pod))
		}
		r.Expect(times{"app term": 15 * s})
		if cut := withCode(r, journal.Warning, journal.DrainCutShort); len(cut) != 0 {
			r.Errorf("%s got SIGTERM %v after the delete, while requests arrived", cut[0].Container, r.Now()-time.Since(cut[0].Time))
		}
	})
}

func TestAnOutageTeachesNoReserve(t *testing.T) {
	rig.Run(t, "drain: true", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{RequestsUntil: 4 * s})
		spec := mem.Pod{Name: "web-0", UID: "1", Containers: containers{{Name: "app", Drain: 2 * s}}}
		pod := r.Pod(spec)
		r.Sight(pod, pods.Object{}, 30)
		kill(r, pod)
		r.Until(7 * s) // SIGTERM came at 6 s, and the app exits at 8 s
		r.Stop()
		r.Until(32 * s)
		r.Start()
		r.Must(r.Kubelet.Kill(r.Context(), pod))

		spec.UID = "2"
		pod = r.Pod(spec)
		r.Sight(pod, pods.Object{}, 30)
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		if ended := r.Now(); ended < 8*s {
			r.Errorf("the next pod had ended after %v, with requests arriving until 4 s", ended)
		}
	})
}

// The first pod takes 12 s, all of it in its hook. That calls for a reserve of 17 s, which leaves 13 s to drain.
func TestAHooksSleepIsReservedOnce(t *testing.T) {
	rig.Run(t, "drain: true", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{RequestsUntil: 4 * s})
		for _, uid := range []string{"first", "second"} {
			pod := r.Pod(mem.Pod{Name: "web-0", UID: uid, Containers: containers{{Name: "app", PreStop: script("kill -USR1 1; sleep 12", 12*s)}}})
			r.Sight(pod, pods.Object{}, 30)
			r.Must(r.Kubelet.Kill(r.Context(), pod))
			if hookAt := r.Now() - 12*s; hookAt < 6*s {
				r.Errorf("the %s pod's hook ran after %v, with requests arriving until 4 s", uid, hookAt)
			}
		}
	})
}

// docs/rollouts.md says to take such a sleep out once the pod drains.
func TestASleepThatWasTakenOutIsNotReserved(t *testing.T) {
	rig.Run(t, "drain: true", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{RequestsUntil: 8 * s})
		end := func(uid string, app mem.Container) {
			spec := meshed(app)
			spec.Name, spec.UID = "web-0", uid
			pod := r.Pod(spec)
			r.Sight(pod, pods.Object{}, 30)
			r.Must(r.Kubelet.Kill(r.Context(), pod))
		}
		end("before", mem.Container{PreStop: script("sleep 15; nginx -s quit", 15*s)})
		end("after", mem.Container{PreStop: script("nginx -s quit", 0)})
		if r.Now() < 10*s {
			r.Errorf("the pod was gone after %v, with requests arriving until 8 s", r.Now())
		}
	})
}
