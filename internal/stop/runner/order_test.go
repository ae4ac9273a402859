package runner_test

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

const (
	s     = time.Second
	ms    = time.Millisecond
	never = rig.Never
)

type (
	containers = []mem.Container
	times      = rig.Times
)

func meshed(app mem.Container) mem.Pod {
	app.Name = "app"
	return mem.Pod{Name: "web", Containers: containers{app, {Name: "istio-proxy"}}}
}

func annotated(pod mem.Pod, key, value string) mem.Pod {
	pod.Annotations = map[string]string{"crishim.io/" + key: value}
	return pod
}

func asksOrder(pod mem.Pod) mem.Pod { return annotated(pod, "stop-order", "fluentd, istio-proxy") }

func sleepHook(seconds int64) *corev1.LifecycleHandler {
	return &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: seconds}}
}

// background is for calls whose result does not matter.
func background(call func() error) { go call() } //nolint:errcheck // as said

func kill(r *rig.Rig, pod *mem.Pod) {
	background(func() error { return r.Kubelet.Kill(r.Context(), pod) })
}

func stop(ctx context.Context, r *rig.Rig, id string, timeout int64) {
	background(func() error { return r.StopContainer(ctx, id, timeout) })
}

func TestHowAPodStops(t *testing.T) {
	drains := mem.Container{Drain: 5 * s}
	for name, test := range map[string]struct {
		config   string
		pod      mem.Pod
		deleted  bool
		want     times
		warnings int
	}{
		"a known sidecar follows": {pod: meshed(drains), want: times{"app term": 0, "istio-proxy term": 5 * s}},
		"also during an exec hook": {
			pod: meshed(mem.Container{Drain: s, PreStop: mem.ExecHook(7 * s)}), want: times{"app hook": 0, "app term": 7 * s, "istio-proxy term": 8 * s},
		},
		"also during a sleep hook, if the deletion is known": {
			pod: meshed(mem.Container{Drain: s, PreStop: sleepHook(7)}), deleted: true, want: times{"app term": 7 * s, "istio-proxy term": 8 * s},
		},
		"or else its stop is a lone one": {pod: meshed(mem.Container{Drain: s, PreStop: sleepHook(7)}), want: times{"istio-proxy term": 300 * ms}},
		"unless a third container stops too": {
			pod:  mem.Pod{Containers: containers{{Name: "app", PreStop: sleepHook(7)}, {Name: "fluentd"}, {Name: "istio-proxy"}}},
			want: times{"fluentd term": 8500 * ms, "istio-proxy term": 8500 * ms},
		},
		"without overtime, holding spends the grace": {
			config: "rules: {overtime: off}",
			pod:    asksOrder(mem.Pod{Grace: 8, Containers: containers{{Name: "app", Drain: mem.Ignores}, {Name: "fluentd", Drain: mem.Ignores}, {Name: "istio-proxy", Drain: mem.Ignores}}}),
			want:   times{"fluentd term": 6 * s, "istio-proxy term": 6 * s, "app died": 8 * s, "fluentd died": 8 * s, "istio-proxy died": 8 * s}, warnings: 2,
		},
		"held containers go together although their deadlines are rounded apart": {
			pod: asksOrder(mem.Pod{Grace: 8, Containers: containers{
				{Name: "app", Drain: mem.Ignores}, {Name: "fluentd", Drain: s}, {Name: "istio-proxy", Drain: mem.Ignores, PreStop: mem.ExecHook(800 * ms)},
			}}),
			want: times{"fluentd term": 6 * s, "istio-proxy term": 6 * s, "istio-proxy died": 14 * s},
		},
		"a fraction of a second held is given back as that": {
			pod:  mem.Pod{Grace: 9, Containers: containers{{Name: "app", Drain: 1500 * ms}, {Name: "istio-proxy", Drain: mem.Ignores}}},
			want: times{"istio-proxy term": 1500 * ms, "istio-proxy died": 10500 * ms},
		},
		"stages": {
			pod: annotated(mem.Pod{Containers: containers{
				{Name: "istio-proxy"}, {Name: "agent", Drain: s}, {Name: "ship", Drain: 2 * s}, {Name: "db", Drain: s}, {Name: "app", Drain: s},
			}}, "stop-order", " DB, ship + Agent,"),
			want: times{"db term": s, "ship term": 2 * s, "agent term": 2 * s, "istio-proxy term": 4 * s},
		},
		"stop-first": {
			pod:  annotated(mem.Pod{Containers: containers{{Name: "app"}, {Name: "daprd", Drain: 3 * s}}}, "stop-first", "daprd"),
			want: times{"daprd term": 0, "app term": 3 * s},
		},
		"queue-proxy is not held":        {pod: mem.Pod{Containers: containers{{Name: "app", Drain: s}, {Name: "queue-proxy"}}}, want: times{"queue-proxy term": 0}},
		"sidecars can be configured":     {config: "sidecars: [app]", pod: meshed(drains), want: times{"istio-proxy term": 0}},
		"none":                           {pod: annotated(meshed(drains), "stop-order", "None"), want: times{"istio-proxy term": 0}},
		"a malformed annotation":         {pod: annotated(meshed(drains), "stop-order", "a;b"), want: times{"istio-proxy term": 0}, warnings: 1},
		"an unknown name":                {pod: annotated(meshed(drains), "stop-order", "typo"), want: times{"istio-proxy term": 5 * s}, warnings: 1},
		"a pod that asks to be observed": {pod: annotated(meshed(drains), "mode", "Observe"), want: times{"istio-proxy term": 0}},
		"a mode that is not understood":  {pod: annotated(meshed(drains), "mode", "obsrve"), want: times{"istio-proxy term": 0}, warnings: 1},
		"a pod cannot ask for more":      {config: "mode: observe", pod: annotated(meshed(drains), "mode", "enforce"), want: times{"istio-proxy term": 0}, warnings: 1},
		"one rule enforced":              {config: "{mode: observe, rules: {stop-order: enforce}}", pod: meshed(drains), want: times{"istio-proxy term": 5 * s}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, test.config, func(r *rig.Rig) {
				pod := r.Pod(test.pod)
				if test.deleted {
					r.Sight(pod, pods.Object{}, pod.Grace)
				}
				r.Must(r.Kubelet.Kill(r.Context(), pod))
				r.Expect(test.want)
				if warnings := r.Records(journal.Warning); len(warnings) != test.warnings {
					r.Errorf("warnings: %+v, want %d", warnings, test.warnings)
				}
			})
		})
	}
}

func TestALoneStop(t *testing.T) {
	for timeout, want := range map[int64]times{
		30: {"istio-proxy term": 300 * ms, "app term": never},
		2:  {"istio-proxy term": 0},
		0:  {"istio-proxy term": never, "istio-proxy died": 0, "app died": never},
	} {
		rig.Run(t, "", func(r *rig.Rig) {
			r.Must(r.StopContainer(r.Context(), r.Pod(meshed(mem.Container{})).IDs["istio-proxy"][:12], timeout))
			r.Until(time.Minute)
			r.Expect(want)
		})
	}
}

func TestAnExitThatNoReplyTellsOfIsFoundByPolling(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := r.Pod(meshed(mem.Container{PreStop: sleepHook(20)}))
		r.Sight(pod, pods.Object{}, 30)
		kill(r, pod)
		r.Until(3050 * ms)
		r.Runtime.Exit(pod.IDs["app"], 1)
		r.Until(time.Minute)
		r.Expect(times{"istio-proxy term": 3100 * ms})
	})
}

func TestSomeoneElsesStopPodSandboxReleasesWhatIsHeld(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := r.Pod(meshed(mem.Container{Drain: 9 * s}))
		kill(r, pod)
		r.Until(2 * s)
		_, err := r.Kubelet.StopPodSandbox(r.Context(), &cri.StopPodSandboxRequest{PodSandboxId: pod.Sandbox})
		r.Must(err)
		r.Expect(times{"istio-proxy term": 2300 * ms, "app drained": 9 * s})
	})
}

func TestPodsThatRanBeforeCrishimAreKnown(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod, err := r.Direct.Run(r.Context(), meshed(mem.Container{Drain: 5 * s}))
		r.Must(err)
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		r.Expect(times{"istio-proxy term": 5 * s})
	})
}

func TestNativeSidecars(t *testing.T) {
	first, last := mem.Container{Name: "first"}, mem.Container{Name: "last", Drain: 2 * s}
	spec := pods.Object{Regular: []string{"app"}, Native: []string{"first", "middle", "last"}}
	t.Run("keep their order around one that is down", func(t *testing.T) {
		rig.Run(t, "", func(r *rig.Rig) {
			pod := r.Pod(mem.Pod{Containers: containers{first, last}})
			r.Sight(pod, spec)
			r.Must(r.Kubelet.Kill(r.Context(), pod))
			r.Expect(times{"last term": 0, "first term": 2 * s})
		})
	})
	t.Run("stop when a later one never started", func(t *testing.T) {
		rig.Run(t, "", func(r *rig.Rig) {
			r.Sight(r.Pod(mem.Pod{Containers: containers{first, {Name: "middle", Drain: 2 * s}}}), spec, 30)
			r.Until(time.Minute)
			r.Expect(times{"middle term": 300 * ms, "first term": 2300 * ms})
		})
	})
	t.Run("are not waited for without the spec", func(t *testing.T) {
		rig.Run(t, "", func(r *rig.Rig) {
			pod := r.Pod(mem.Pod{Containers: containers{{Name: "app", Drain: s}, {Name: "istio-proxy"}, first}})
			stop(r.Context(), r, pod.IDs["app"], 30)
			r.Must(r.StopContainer(r.Context(), pod.IDs["istio-proxy"], 30))
			r.Expect(times{"istio-proxy term": s, "first term": never})
		})
	})
}

func TestStopOnCompletion(t *testing.T) {
	job := mem.Pod{Containers: containers{{Name: "app"}, {Name: "fluentd", Drain: s, PreStop: sleepHook(2)}, {Name: "istio-proxy", PreStop: mem.ExecHook(s)}}}
	for name, test := range map[string]struct {
		value    string
		finished []string
		want     times
	}{
		"stops the sidecars in order, after their hooks": {"True", []string{"app"}, times{"fluentd term": 2 * s, "istio-proxy hook": 0, "istio-proxy term": 3 * s}},
		"not while the app may restart":                  {"true", nil, times{"fluentd term": never}},
		"not unless it is asked for":                     {"false", []string{"app"}, times{"fluentd term": never}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				pod := r.Pod(annotated(job, "stop-on-completion", test.value))
				r.Runtime.Exit(pod.IDs["app"], 0)
				_, err := r.Kubelet.ContainerStatus(r.Context(), &cri.ContainerStatusRequest{ContainerId: pod.IDs["app"]})
				r.Must(err)
				r.Sight(pod, pods.Object{Finished: test.finished})
				r.Until(time.Minute)
				r.Expect(test.want)
			})
		})
	}
}

func TestAnEarlierStopDoesNotMakeALoneOneWait(t *testing.T) {
	t.Run("another restart", func(t *testing.T) {
		rig.Run(t, "", func(r *rig.Rig) {
			pod := r.Pod(mem.Pod{Name: "web", Containers: containers{{Name: "app", PreStop: sleepHook(10)}, {Name: "worker", Drain: s}, {Name: "istio-proxy"}}})
			r.Must(r.StopContainer(r.Context(), pod.IDs["worker"], 30))
			r.Must(r.StopContainer(r.Context(), pod.IDs["istio-proxy"], 30))
			r.Expect(times{"istio-proxy term": 1300 * ms, "app term": never})
		})
	})
	t.Run("one that failed", func(t *testing.T) {
		rig.Run(t, "", func(r *rig.Rig) {
			pod := r.Pod(meshed(mem.Container{}))
			r.Tamper("StopContainer", rig.Unavailable)
			stop(r.Context(), r, pod.IDs["app"], 30)
			r.Until(5 * s)
			r.Tamper("StopContainer", nil)
			r.Must(r.StopContainer(r.Context(), pod.IDs["istio-proxy"], 30))
			r.Expect(times{"istio-proxy term": 5300 * ms, "app term": never})
		})
	})
}
