package runner_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/kernel"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

// beside is a pod whose app ignores SIGTERM.
func beside(grace int64, sidecar mem.Container) mem.Pod {
	return mem.Pod{Name: "web", Grace: grace, Containers: containers{{Name: "app", Drain: mem.Ignores}, sidecar}}
}

func withCode(r *rig.Rig, event journal.Event, code journal.Code) []journal.Record {
	return slices.DeleteFunc(r.Records(event), func(record journal.Record) bool { return record.Code != code })
}

func TestASidecarKeepsItsReserve(t *testing.T) {
	with := func(pod mem.Pod, labels, annotations map[string]string) mem.Pod {
		pod.Labels, pod.Annotations = labels, annotations
		return pod
	}
	shipper, mesh := mem.Container{Name: "fluent-bit", Drain: 5 * s}, mem.Container{Name: "istio-proxy", Drain: 5 * s}
	for name, test := range map[string]struct {
		config string
		pod    mem.Pod
		term   time.Duration
	}{
		"what it is known to need":  {pod: beside(20, shipper), term: 10 * s},
		"or a generous default":     {pod: beside(20, mem.Container{Name: "fluentd", Drain: 5 * s}), term: 5 * s},
		"which may be all it has":   {pod: beside(12, mem.Container{Name: "kuma-sidecar", Drain: 10 * s}), term: 0},
		"the operator may set it":   {config: "reserves: {fluent-bit: 6s}", pod: beside(20, shipper), term: 14 * s},
		"and so may the pod":        {config: "reserves: {fluent-bit: 6s}", pod: annotated(beside(20, shipper), "reserve", " Fluent-Bit = 8 ,"), term: 12 * s},
		"also with an order it set": {pod: with(beside(20, shipper), nil, map[string]string{"crishim.io/stop-order": "fluent-bit", "crishim.io/reserve": "fluent-bit=7s"}), term: 13 * s},
		"the mesh's own setting counts": {
			pod: with(beside(30, mesh), nil, map[string]string{"proxy.istio.io/config": `{"terminationDrainDuration": "20s"}`}), term: 8 * s,
		},
		"the workload by its label is not held": {pod: with(beside(30, shipper), map[string]string{"k8s-app": "fluentbit-gke"}, nil), term: 0},
		"nor the default container":             {pod: with(beside(30, shipper), nil, map[string]string{"kubectl.kubernetes.io/default-container": "fluent-bit"}), term: 0},
		"nor a gateway":                         {pod: with(beside(30, mesh), map[string]string{"istio": "ingressgateway"}, nil), term: 0},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, test.config, func(r *rig.Rig) {
				r.Must(r.Kubelet.Kill(r.Context(), r.Pod(test.pod)))
				sidecar := test.pod.Containers[1]
				r.Expect(times{sidecar.Name + " term": test.term, sidecar.Name + " drained": test.term + sidecar.Drain})
				if warnings := r.Records(journal.Warning); warnings != nil {
					r.Errorf("warnings: %+v", warnings)
				}
			})
		})
	}
}

func TestAReserveCoversTheNativeSidecarsThatFollow(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		spec := beside(30, mem.Container{Name: "fluent-bit"})
		spec.Containers = append(spec.Containers, mem.Container{Name: "istio-proxy"})
		pod := r.Pod(spec)
		r.Sight(pod, pods.Object{Regular: []string{"app", "fluent-bit"}, Native: []string{"istio-proxy"}}, 30)
		stop(r.Context(), r, pod.IDs["app"], 30)
		r.Must(r.StopContainer(r.Context(), pod.IDs["fluent-bit"], 30))
		r.Expect(times{"fluent-bit term": 13 * s})
	})
}

func TestWhoIsNotWaitedFor(t *testing.T) {
	pod := func(helper string) mem.Pod {
		return mem.Pod{Name: "web", Containers: containers{{Name: "app", Drain: s}, {Name: helper, Drain: mem.Ignores}, {Name: "istio-proxy"}}}
	}
	for name, test := range map[string]struct {
		pod  mem.Pod
		deaf bool
		term time.Duration
	}{
		"kubectl debug's container":                                       {pod: pod("debugger-x7k2p"), term: s},
		"but one that may yet exit is":                                    {pod: pod("helper"), term: 23 * s},
		"also if it cannot hear, since its hook may have told its worker": {pod: pod("helper"), deaf: true, term: 23 * s},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				fake := &rig.Kernel{}
				r.WithKernel(fake)
				running := r.Pod(test.pod)
				fake.Hearing = func(id string) kernel.Hearing {
					return kernel.Hearing{Deaf: test.deaf && id == running.IDs["helper"], Program: "sleep"}
				}
				r.Must(r.Kubelet.Kill(r.Context(), running))
				r.Expect(times{"istio-proxy term": test.term})
				if unheard := r.Records(journal.Unheard); (len(unheard) == 1 && unheard[0].Program == "sleep") != test.deaf {
					r.Errorf("unheard: %+v", unheard)
				}
			})
		})
	}
}

func TestAnExitIsHeardBeforeTheRuntimeReplies(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{})
		r.Tamper("StopContainer", func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
			defer time.Sleep(2 * s)
			return next(ctx, request)
		})
		pod := r.Pod(meshed(mem.Container{Drain: s, PreStop: sleepHook(5)}))
		lists := r.Calls("ListContainers")
		r.Sight(pod, pods.Object{}, 30)
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		if r.Expect(times{"istio-proxy term": 6 * s}); r.Calls("ListContainers") != lists {
			r.Errorf("%d listings", r.Calls("ListContainers")-lists)
		}
	})
}

func TestOnePollServesAllPods(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		var all []*mem.Pod
		for i := range 110 {
			spec := meshed(mem.Container{PreStop: sleepHook(5)})
			spec.Name = fmt.Sprint("web-", i)
			pod, err := r.Kubelet.Run(r.Context(), spec)
			r.Must(err)
			all = append(all, pod)
		}
		r.Until(5 * s)
		lists := r.Calls("ListContainers")
		for _, pod := range all {
			r.Sight(pod, pods.Object{}, 30)
			kill(r, pod)
		}
		if r.Until(20 * s); r.Calls("ListContainers")-lists > 25 || len(withCode(r, journal.Held, journal.AwaitedExit)) != len(all) {
			r.Errorf("%d listings, and %d pods in order", r.Calls("ListContainers")-lists, len(withCode(r, journal.Held, journal.AwaitedExit)))
		}
	})
}

func TestRestartsInTurnAreNotThePodsEnd(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		pod := r.Pod(mem.Pod{Name: "web", Containers: containers{{Name: "app", PreStop: sleepHook(10)}, {Name: "exporter"}, {Name: "istio-proxy"}}})
		r.Sight(pod, pods.Object{})
		r.Must(r.StopContainer(r.Context(), pod.IDs["exporter"], 30))
		r.Must(r.StopContainer(r.Context(), pod.IDs["istio-proxy"], 30))
		if r.Expect(times{"istio-proxy term": 300 * ms, "app term": never}); r.Records(journal.Ending) != nil {
			r.Error("the pod is on record as ending")
		}
	})
}

// script is a hook that the in-memory runtime takes a while over.
func script(text string, takes time.Duration) *corev1.LifecycleHandler {
	return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"/bin/sh", "-ec", text, takes.String()}}}
}

func TestASidecarsHook(t *testing.T) {
	revoke := script("sleep 5 && vault token revoke -self", 5*s)
	pod := func(grace int64, app time.Duration, hook *corev1.LifecycleHandler) mem.Pod {
		return mem.Pod{Name: "web", Grace: grace, Containers: containers{{Name: "app", Drain: app}, {Name: "vault-agent", PreStop: hook}}}
	}
	for name, test := range map[string]struct {
		pod  mem.Pod
		want times
	}{
		"that disarms it is held":           {pod(30, 7*s, revoke), times{"vault-agent hook": 7 * s, "vault-agent term": 12 * s}},
		"for no longer than leaves it time": {pod(30, mem.Ignores, revoke), times{"vault-agent hook": 15 * s, "vault-agent hook-end": 20 * s, "vault-agent term": 25 * s}},
		"and in a short grace not at all":   {pod(10, 4*s, revoke), times{"vault-agent hook": 0}},
		"that only sleeps runs at once":     {pod(30, 7*s, script("sleep 2", 2*s)), times{"vault-agent hook": 0, "vault-agent term": 7 * s}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				r.Must(r.Kubelet.Kill(r.Context(), r.Pod(test.pod)))
				r.Expect(test.want)
			})
		})
	}
}

func TestANativeSidecarThatAHoldMadeLateIsOwnedUpTo(t *testing.T) {
	rig.Run(t, "rules: {overtime: off}", func(r *rig.Rig) {
		pod := r.Pod(mem.Pod{Name: "web", Containers: containers{{Name: "app", Drain: 5 * s}, {Name: "fluent-bit", Drain: 5 * s}, {Name: "ship", Drain: 22 * s}}})
		r.Sight(pod, pods.Object{Regular: []string{"app", "fluent-bit"}, Native: []string{"ship"}}, 30)
		stop(r.Context(), r, pod.IDs["app"], 30)
		r.Must(r.StopContainer(r.Context(), pod.IDs["fluent-bit"], 30))
		r.Must(r.StopContainer(r.Context(), pod.IDs["ship"], 20))
		r.Must(r.Kubelet.Remove(r.Context(), pod.IDs["ship"]))
		if blamed := withCode(r, journal.Warning, journal.KilledAfterHold); len(blamed) != 1 || blamed[0].Container != "ship" || blamed[0].HeldSeconds != 5 {
			r.Errorf("%+v", blamed)
		}
	})
}

func TestAShortFirstDeleteCountsForHoldsOnADisruptedNode(t *testing.T) {
	rig.Run(t, "", func(r *rig.Rig) {
		r.Daemon().Pods().NodeDisrupted(true)
		pod := r.Pod(mem.Pod{Name: "web", Containers: containers{{Name: "app", PreStop: sleepHook(25)}, {Name: "vault-agent", PreStop: script("revoke", 6*s)}}})
		r.Daemon().Pods().Sight(pods.Sighting{
			Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Object: pods.Object{Regular: []string{"app", "vault-agent"}}, Grace: new(int64(30)), SpecGrace: 120,
		})
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		r.Expect(times{"vault-agent hook-end": 21 * s})
	})
}
