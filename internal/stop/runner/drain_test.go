package runner_test

import (
	"slices"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

// asking is a meshed pod with annotations, given as keys and values in turn.
func asking(app mem.Container, pairs ...string) mem.Pod {
	pod := meshed(app)
	pod.Annotations = map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		pod.Annotations["crishim.io/"+pairs[i]] = pairs[i+1]
	}
	return pod
}

func TestDrain(t *testing.T) {
	const evicted = -1
	app, endless := mem.Container{Drain: s}, rig.Kernel{RequestsUntil: time.Hour}
	drains, chatter := asking(app, "drain", "true"), rig.Kernel{RequestsUntil: time.Hour, KeptAlive: true}
	patient := func(pod mem.Pod) mem.Pod { pod.Grace = 90; return pod }
	for name, test := range map[string]struct {
		config string
		pod    mem.Pod
		kernel rig.Kernel
		// graces are those of the deletes, 4 s apart.
		graces []int64
		want   times
		code   journal.Code
	}{
		"ends 2 s after the last request": {pod: drains, kernel: rig.Kernel{RequestsUntil: 4 * s}, want: times{"app term": 6 * s, "istio-proxy term": 7 * s}, code: journal.TrafficCeased},
		"or at half the grace":            {pod: drains, kernel: endless, want: times{"app term": 15 * s, "istio-proxy term": 16 * s}, code: journal.DrainLimit},
		"and not for a look that is late": {pod: drains, kernel: rig.Kernel{RequestsUntil: time.Hour, LookTakes: 3 * s}, want: times{"app term": 15 * s}},
		"or at the pod's limit":           {pod: asking(app, "drain", "true", "drain-max", "4s"), kernel: endless, want: times{"app term": 4 * s}},
		"and leaves the sidecar its turn": {pod: asking(app, "drain", "true", "drain-max", "1h"), kernel: endless, want: times{"app term": 21 * s, "istio-proxy term": 22 * s}},
		"and the app its reserve":         {pod: asking(app, "drain", "true", "reserve", "app=20s"), kernel: endless, want: times{"app term": 3 * s}},
		"lasts at least the floor":        {config: "drain: {enabled: true, floor: 5s}", pod: meshed(app), want: times{"app term": 5 * s}, code: journal.DrainFloor},
		"which is 5 s by default":         {pod: drains, want: times{"app term": 5 * s}, code: journal.DrainFloor},
		"and none if it is 0s":            {pod: asking(app, "drain", "true", "drain-floor", "0s"), want: times{"app term": 2 * s}, code: journal.TrafficCeased},
		"gives chatter 15 s":              {pod: patient(drains), kernel: chatter, graces: []int64{90}, want: times{"app term": 15 * s}, code: journal.DrainChatter},
		"or the pod's limit":              {pod: patient(asking(app, "drain", "true", "drain-max", "20s")), kernel: chatter, graces: []int64{90}, want: times{"app term": 20 * s}},
		"leaves a handover alone": {
			config: "drain: true", pod: meshed(mem.Container{PreStop: script("handover", s)}), kernel: endless, want: times{"app hook": 0, "app term": s, "istio-proxy term": s},
		},
		"but not a hook that sleeps":   {config: "drain: true", pod: meshed(mem.Container{PreStop: script("sleep 1", s)}), kernel: endless, want: times{"app hook": 0, "app term": 15 * s}},
		"unless a reserve comes first": {pod: asking(app, "drain", "true", "drain-floor", "10s", "reserve", "app=20s"), want: times{"app term": 3 * s}, code: journal.DrainFloorCut},
		"which is all there is unseen": {pod: asking(app, "drain", "true", "drain-floor", "1"), kernel: rig.Kernel{HostNetwork: true, RequestsUntil: time.Hour}, want: times{"app term": s}},
		"holds sidecars with no order": {pod: asking(app, "drain", "true", "stop-order", "none", "drain-floor", "0s"), kernel: rig.Kernel{RequestsUntil: s}, want: times{"istio-proxy term": 3 * s}},
		"counts a sleep hook":          {pod: asking(mem.Container{PreStop: sleepHook(5)}, "drain", "true"), kernel: rig.Kernel{RequestsUntil: s}, want: times{"app term": 5 * s}},
		"holds a hook that stops the server": {
			pod: asking(mem.Container{PreStop: script("nginx -s quit", s)}, "drain", "true"), kernel: rig.Kernel{RequestsUntil: 4 * s}, want: times{"app hook": 6 * s, "app term": 7 * s},
		},
		"ends at once for a shorter grace": {pod: drains, kernel: endless, graces: []int64{30, 16}, want: times{"app term": 4 * s}},
		"and for a force delete":           {pod: drains, kernel: endless, graces: []int64{30, 0}, want: times{"app term": 4 * s}},
		"is not for an eviction":           {pod: drains, kernel: endless, graces: []int64{evicted}, want: times{"app term": 200 * ms}},
		"is off unless asked for":          {pod: meshed(app), kernel: endless, want: times{"app term": 0}},
		"or if the pod says no":            {config: "drain: true", pod: asking(app, "drain", "false"), kernel: endless, want: times{"app term": 0}},
		"or only observes":                 {config: "mode: observe", pod: drains, kernel: endless, want: times{"app term": 0}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, test.config, func(r *rig.Rig) {
				r.WithKernel(&test.kernel)
				pod, graces := r.Pod(test.pod), slices.Concat(test.graces, []int64{30})
				if r.Sight(pod, pods.Object{}); graces[0] != evicted {
					r.Sight(pod, pods.Object{}, graces[0])
				}
				if len(test.graces) == 2 {
					time.AfterFunc(4*s, func() { r.Sight(pod, pods.Object{}, graces[1]) })
				}
				r.Must(r.Kubelet.Kill(r.Context(), pod))
				if r.Expect(test.want); test.code != "" && len(withCode(r, journal.Held, test.code)) != 1 {
					r.Errorf("want one %s in %+v", test.code, r.Records(journal.Held))
				}
				if unseen := withCode(r, journal.Warning, journal.TrafficUnseen); (len(unseen) == 1) != test.kernel.HostNetwork {
					r.Errorf("unseen: %+v", unseen)
				}
			})
		})
	}
}

func TestADrainOutlastsARestart(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{RequestsUntil: 6 * s})
		pod := r.Pod(asking(mem.Container{}, "drain", "true"))
		r.Sight(pod, pods.Object{}, 30)
		kill(r, pod)
		r.Until(3 * s)
		r.Stop()
		r.Start()
		r.Must(stopSandbox(r.Context(), r, pod))
		r.Expect(times{"app term": 8 * s, "istio-proxy term": 8 * s})
	})
}

func TestOnlyLostRequestsAreRecorded(t *testing.T) {
	for closes, lost := range map[time.Duration]int64{s: 30, time.Hour: 0} {
		rig.Run(t, "", func(r *rig.Rig) {
			r.WithKernel(&rig.Kernel{RequestsUntil: 4 * s, PortCloses: closes})
			pod := r.Pod(meshed(mem.Container{Drain: 5 * s, PreStop: sleepHook(1)}))
			r.Sight(pod, pods.Object{}, 30)
			r.Must(r.Kubelet.Kill(r.Context(), pod))
			r.Until(time.Minute)
			if traffic := r.Records(journal.Traffic); len(traffic) != 1 || traffic[0].Count != lost || traffic[0].LastRequest.IsZero() {
				r.Errorf("with a port that closes at %v: %+v, want %d requests", closes, traffic, lost)
			}
		})
	}
}

func TestADrainAndTheReservesAroundIt(t *testing.T) {
	for name, test := range map[string]struct {
		app, sidecar mem.Container
		native       bool
		reserve      string
		term         time.Duration
		warned       string
	}{
		"a native sidecar keeps its reserve":    {sidecar: mem.Container{Name: "ship"}, native: true, reserve: "ship=20s", term: 8 * s, warned: "app"},
		"a proxy that cannot wait is warned of": {sidecar: mem.Container{Name: "kuma-sidecar"}, term: 15 * s, warned: "kuma-sidecar"},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "drain: true", func(r *rig.Rig) {
				r.WithKernel(&rig.Kernel{RequestsUntil: time.Hour})
				test.app.Name = "app"
				pod, spec := r.Pod(annotated(mem.Pod{Name: "web", Containers: containers{test.app, test.sidecar}}, "reserve", test.reserve)), pods.Object{}
				if test.native {
					spec.Native = []string{test.sidecar.Name}
				}
				r.Sight(pod, spec, 30)
				r.Must(r.Kubelet.Kill(r.Context(), pod))
				warned := ""
				for _, warning := range withCode(r, journal.Warning, journal.DrainCutShort) {
					warned += warning.Container
				}
				if r.Expect(times{"app term": test.term}); warned != test.warned {
					r.Errorf("warned of %q", warned)
				}
			})
		})
	}
}

func TestADrainEndsBeforeASidecarsHookIsDue(t *testing.T) {
	for name, spec := range map[string]pods.Object{"regular": {}, "native": {Native: []string{"cloud-sql-proxy"}}} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "drain: true", func(r *rig.Rig) {
				r.WithKernel(&rig.Kernel{RequestsUntil: time.Hour})
				quit := script("wget -qO- localhost:9091/quitquitquit", s)
				pod := r.Pod(mem.Pod{Name: "web", Containers: containers{{Name: "app", Drain: s}, {Name: "cloud-sql-proxy", PreStop: quit}}})
				r.Sight(pod, spec, 30)
				r.Must(r.Kubelet.Kill(r.Context(), pod))
				r.Expect(times{"app term": 13 * s, "cloud-sql-proxy hook": 14 * s})
			})
		})
	}
}

func TestAHookThatIsHeldForADrainGetsItsTimeBack(t *testing.T) {
	for text, hook := range map[string]time.Duration{"nginx -s quit; sleep 28": 15 * s, "sleep 28; nginx -s quit": 15 * s, "sleep 28": 0} {
		t.Run(text, func(t *testing.T) {
			rig.Run(t, "drain: true", func(r *rig.Rig) {
				r.WithKernel(&rig.Kernel{RequestsUntil: time.Hour})
				pod := r.Pod(annotated(mem.Pod{Name: "web", Containers: containers{{Name: "app", Drain: s, PreStop: script(text, 28*s)}}}, "drain", "true"))
				r.Sight(pod, pods.Object{}, 30)
				r.Must(r.Kubelet.Kill(r.Context(), pod))
				if r.Expect(times{"app hook": hook, "app hook-end": hook + 28*s, "app drained": hook + 29*s}); r.Records(journal.Warning) != nil {
					r.Errorf("the warnings are %+v", r.Records(journal.Warning))
				}
			})
		})
	}
}

func TestADebugContainerEndsNoDrain(t *testing.T) {
	rig.Run(t, "drain: true", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{RequestsUntil: 6 * s})
		spec := asking(mem.Container{}, "stop-order", "none")
		spec.Containers = append(spec.Containers, mem.Container{Name: "debugger-abcde"})
		pod := r.Pod(spec)
		r.Sight(pod, pods.Object{Regular: []string{"app", "istio-proxy"}}, 30)
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		r.Expect(times{"debugger-abcde term": 0, "app term": 8 * s, "istio-proxy term": 8 * s})
	})
}

func TestAHelperThatCannotWaitEndsNoDrain(t *testing.T) {
	rig.Run(t, "drain: true", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{RequestsUntil: 6 * s})
		spec := asking(mem.Container{}, "stop-order", "none", "reserve", "worker=30s")
		spec.Containers = append(spec.Containers, mem.Container{Name: "worker"})
		pod := r.Pod(spec)
		r.Sight(pod, pods.Object{}, 30)
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		r.Expect(times{"worker term": 0, "app term": 8 * s, "istio-proxy term": 8 * s})
	})
}

// The kubelet's calls wait on the socket, so they reach the new process before its watch has listed the pods.
func TestAStopThatComesBeforeTheWatchHasListed(t *testing.T) {
	for name, test := range map[string]struct {
		listedAt, want time.Duration
		grace          []int64
		drain          string
		warnings       int
	}{
		"a delete":                 {listedAt: s, grace: []int64{30}, drain: "true", want: 6 * s},
		"a restart":                {listedAt: s, drain: "true", want: s},
		"an API server that hangs": {listedAt: time.Hour, drain: "true", want: 2 * s, warnings: 1},
		"a misspelt value":         {listedAt: time.Hour, drain: "ture", warnings: 1},
		"no drain":                 {listedAt: s, grace: []int64{30}, drain: "false"},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				r.Options.Kubeconfig = r.TempDir() + "/missing"
				r.WithKernel(&rig.Kernel{RequestsUntil: 4 * s})
				pod := r.Pod(mem.Pod{Name: "web", Annotations: map[string]string{pods.Drain: test.drain}, Containers: containers{{Name: "app"}}})
				r.Stop()
				r.Start()
				defer time.AfterFunc(test.listedAt, func() { r.Sight(pod, pods.Object{}, test.grace...) }).Stop()
				r.Must(r.StopContainer(r.Context(), pod.IDs["app"], 30))
				r.Expect(times{"app term": test.want})
				if warnings := withCode(r, journal.Warning, journal.BadAnnotation); len(warnings) != test.warnings {
					r.Errorf("the warnings are %+v", warnings)
				}
			})
		})
	}
}

func TestAHookThatComesBeforeTheWatchHasListed(t *testing.T) {
	rig.Run(t, "drain: true", func(r *rig.Rig) {
		r.Options.Kubeconfig = r.TempDir() + "/missing"
		r.WithKernel(&rig.Kernel{RequestsUntil: 4 * s})
		pod := r.Pod(annotated(mem.Pod{Name: "web", Containers: containers{{Name: "app", PreStop: script("nginx -s quit", s)}}}, "drain", "true"))
		r.Stop()
		r.Start()
		time.AfterFunc(s, func() { r.Sight(pod, pods.Object{}, 30) })
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		r.Expect(times{"app hook": 6 * s})
	})
}

// The sandbox has the annotations that the pod was made with, and the watch has the latest.
func TestAnAnnotationThatWasMendedIsNotWarnedOf(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.Options.Kubeconfig = r.TempDir() + "/missing"
		pod := r.Pod(asking(mem.Container{Drain: s}, "drain-floor", "5s"))
		pod.Annotations = asking(mem.Container{}, "drain-floor", "5s", "drain", "true").Annotations
		r.Stop()
		r.Start()
		time.AfterFunc(s/2, func() { r.Sight(pod, pods.Object{}, 30) })
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		if warnings := withCode(r, journal.Warning, journal.BadAnnotation); len(warnings) > 0 {
			r.Errorf("%+v", warnings)
		}
	})
}
