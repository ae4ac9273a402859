package diagnose_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/diagnose"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/render"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

const (
	s         = time.Second
	hardGrace = "rules: {overtime: off}"
)

type containers = []mem.Container

func endings(r *rig.Rig) []api.Ending {
	r.Stop()
	return read(r.T, r.CallLog.String(), diagnose.Options{Now: time.Now()})
}

func deleted(r *rig.Rig, pod *mem.Pod) { r.Sight(pod, pods.Object{}, pod.Grace) }

// TestWhatIsTold ends a pod, and reads its explanation and the report.
func TestWhatIsTold(t *testing.T) {
	meshed := containers{{Name: "app", Drain: 5 * s}, {Name: "istio-proxy"}}
	shipLast := map[string]string{"crishim.io/stop-order": "ship"}
	slowShip := mem.Pod{Annotations: shipLast, Containers: containers{{Name: "app", Drain: 27 * s}, {Name: "ship", Drain: 5 * s}}}
	stubborn := containers{{Name: "app", Drain: mem.Ignores}}
	for name, test := range map[string]struct {
		config       string
		pod          mem.Pod
		before       func(*rig.Rig, *mem.Pod)
		says, spares []string
	}{
		"a held sidecar": {
			pod: mem.Pod{Containers: meshed}, before: deleted, spares: []string{"annotate"},
			says: []string{"took 5 s of a grace of 30 s", "Held istio-proxy's SIGTERM for 5 s, until app had exited [stop-order]", "Nothing went wrong", "....o"},
		},
		"the same, observed": {
			config: "mode: observe", pod: mem.Pod{Containers: meshed},
			says: []string{"Would have held istio-proxy's SIGTERM", "The sidecar istio-proxy exited 5 s before app", "set mode: enforce", "would gain"},
		},
		"a shipper that needs more than the grace has left": {
			pod: slowShip, before: deleted, spares: []string{"killed", "reserve"},
			says: []string{"Nothing went wrong", "ran 2 s past its grace, because crishim gave ship back the 27 s that it had waited for app", "1, by up to 2 s"},
		},
		"that shipper, observed": {
			config: "mode: observe", pod: slowShip, before: deleted, spares: []string{"reserve"},
			says: []string{"would gain", "ship would have served app 22 s longer; the pod would have run 2 s past its grace", "set mode: enforce"},
		},
		"that shipper, with a hard grace": {
			config: hardGrace, pod: slowShip, before: deleted, spares: []string{"exit on SIGTERM", "past its grace"},
			says: []string{"ship was killed 3 s after its SIGTERM, which crishim had held for 27 s", "crishim.io/reserve: ship=9s"},
		},
		"that shipper, observed with a hard grace": {
			config: "mode: observe\n" + hardGrace, pod: slowShip, before: deleted, spares: []string{"set mode: enforce"},
			says: []string{"would be worse", "ship needs 5 s to stop, and a hold would have left it 3 s", `crishim.io/reserve: "ship=7s"`},
		},
		"a reserve that would take the whole of a hard grace": {
			config: hardGrace, pod: mem.Pod{Grace: 6, Annotations: shipLast, Containers: containers{{Name: "app", Drain: 5 * s}, {Name: "ship", Drain: 5 * s}}},
			says: []string{"which crishim had held", "with which it is not held at all"},
		},
		"SIGTERM ignored": {
			pod:  mem.Pod{Containers: stubborn},
			says: []string{"app had not exited 30 s after its SIGTERM, and was killed", "===X", "terminationGracePeriodSeconds: 60"},
		},
		"an exit code of 137 of its own": {
			pod:  mem.Pod{Containers: containers{{Name: "app", Drain: 29 * s, Code: 137}}},
			says: []string{"app exited with code 137", "over 80% of the grace"}, spares: []string{"was killed"},
		},
		"a ceiling": {
			config: "grace: {max: 10s}", pod: mem.Pod{Containers: containers{{Name: "app", Drain: 9 * s}}}, before: deleted,
			says: []string{"Changed app's timeout from 30 s to 10 s [clamp-grace]"}, spares: []string{"terminationGracePeriodSeconds"},
		},
		"a ceiling that would do harm": {
			config: "{mode: observe, grace: {max: 2s}}", pod: mem.Pod{Containers: meshed},
			says: []string{"Would have killed app 3 s before it had finished", "would be worse", `crishim.io/mode: "observe"`},
		},
		"a ceiling that would do harm, and the annotation that was advised": {
			config: "grace: {max: 2s}", pod: mem.Pod{Containers: meshed, Annotations: map[string]string{"crishim.io/mode": "observe"}},
			says: []string{"has opted out", "clamp-grace would have killed app", "Keep the annotation"}, spares: []string{"would be worse", "It is safe with", "remove any"},
		},
		"a sidecar whose reserve is the whole grace": {
			pod: mem.Pod{Containers: containers{{Name: "app", Drain: 5 * s}, {Name: "kuma-sidecar"}}}, before: deleted,
			says: []string{"its reserve of 32 s", "crishim.io/reserve"}, spares: []string{"check crishim.io/stop-order"},
		},
		"a sidecar that needs the reserve that was advised": {
			pod: mem.Pod{
				Annotations: map[string]string{"crishim.io/stop-order": "ship", "crishim.io/reserve": "ship=31s"},
				Containers:  containers{{Name: "app", Drain: 27 * s}, {Name: "ship", Drain: 25 * s}},
			},
			before: deleted, says: []string{"its reserve of 31 s", "terminationGracePeriodSeconds: 60"}, spares: []string{"lower it"},
		},
		"a pod that has turned its order off": {
			pod: mem.Pod{Containers: meshed, Annotations: map[string]string{"crishim.io/stop-order": "none"}}, before: deleted,
			says: []string{"Nothing went wrong"}, spares: []string{"crishim.io/stop-order"},
		},
		"a second delete": {
			pod: mem.Pod{Containers: stubborn}, spares: []string{"terminationGracePeriodSeconds"},
			before: func(r *rig.Rig, pod *mem.Pod) {
				deleted(r, pod)
				time.AfterFunc(3*s, func() { r.Sight(pod, pods.Object{}, 10) })
			},
			says: []string{"took 10 s; another delete at 3 s cut its grace to 10 s", "Sent app SIGKILL at its deadline [shortened-grace]"},
		},
		"a sleep hook": {
			pod:  mem.Pod{Containers: containers{{Name: "app", Drain: s, PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 10}}}}},
			says: []string{"took 11 s of a grace of 30 s", "hhhh="},
		},
		"an unknown sidecar": {
			pod:  mem.Pod{Containers: containers{{Name: "web", Drain: 5 * s}, {Name: "envoy"}, {Name: "queue-proxy"}}},
			says: []string{`crishim.io/stop-order: "envoy"`}, spares: []string{`"queue-proxy"`},
		},
		"an app that is quicker than its helper": {
			pod:  mem.Pod{Containers: containers{{Name: "server"}, {Name: "logger", Drain: mem.Ignores}}},
			says: []string{"logger had not exited"}, spares: []string{"annotate"},
		},
		"one that stops first": {
			pod:  mem.Pod{Annotations: map[string]string{"crishim.io/stop-first": "front"}, Containers: containers{{Name: "front", Drain: s}, {Name: "back", Drain: 5 * s}}},
			says: []string{"Held back's SIGTERM"}, spares: []string{"annotate"},
		},
		"an earlier restart": {
			pod: mem.Pod{Containers: meshed}, says: []string{"took 5 s of a grace of 30 s", "Restarts", "Why app was stopped is unknown"},
			before: func(r *rig.Rig, pod *mem.Pod) {
				r.Must(r.StopContainer(r.Context(), pod.IDs["app"], 30))
				_, err := r.Kubelet.ContainerStatus(r.Context(), &cri.ContainerStatusRequest{ContainerId: pod.IDs["app"]})
				r.Must(err)
				r.Must(r.Kubelet.Start(r.Context(), pod, meshed[0]))
				r.Until(time.Hour)
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, test.config, func(r *rig.Rig) {
				test.pod.Name = "web"
				pod := r.Pod(test.pod)
				if test.before != nil {
					test.before(r, pod)
				}
				r.Must(r.Kubelet.Kill(r.Context(), pod))
				expectWords(r.T, told(endings(r)), test.says, test.spares)
			})
		})
	}
}

func TestTextFromPodsStaysText(t *testing.T) {
	const hostile = "<script>\x1b[2J\n\u202e"
	rig.Run(t, "", func(r *rig.Rig) {
		r.Must(r.Kubelet.Kill(r.Context(), r.Pod(mem.Pod{Name: hostile, Containers: containers{{Name: hostile, Drain: mem.Ignores}}})))
		all, page := endings(r), strings.Builder{}
		r.Must(render.Page(&page, sumUp(all)))
		expectWords(r.T, page.String(), []string{"&lt;script"}, []string{"<script", "\x1b", "\u202e"})
		expectWords(r.T, told(all), []string{`\x1b[2J\n`}, []string{"\x1b", "\u202e"})
	})
}

func TestTheAnnotationThatWasAdvisedIsNotAdvisedAway(t *testing.T) {
	rig.Run(t, "{mode: observe, grace: {max: 20s}}", func(r *rig.Rig) {
		end := func(name string, drain time.Duration, annotations map[string]string) {
			r.Must(r.Kubelet.Kill(r.Context(), r.Pod(mem.Pod{Name: name, Annotations: annotations, Containers: containers{{Name: "app", Drain: drain}, {Name: "istio-proxy"}}})))
		}
		end("slow", 25*s, nil)
		end("quick", 5*s, map[string]string{"crishim.io/mode": "observe"})
		all := endings(r)
		for i := range all {
			all[i].Workload = "deployment/web"
		}
		if w := sumUp(all[:1]).Workloads()[0]; w.SafeWith["crishim.io/mode"] != "observe" {
			r.Fatalf("at first it %s", w.Verdict)
		}
		if w := sumUp(all).Workloads()[0]; w.Verdict != api.OptedOut || strings.Contains(strings.Join(w.Advice, " "), "remove any crishim.io/mode") {
			r.Errorf("it %s, and the advice is %q", w.Verdict, w.Advice)
		}
	})
}
