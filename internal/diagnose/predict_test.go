package diagnose_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/node/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

// trial is a deleted pod with a grace of 30 s, whose ship follows its app.
type trial struct {
	// Lag is how late the kubelet is.
	Lag, AppHook, App, Ship time.Duration
	Drains                  bool
}

func (p trial) end(t *testing.T, mode string, more map[string]string) api.Ending {
	app := mem.Container{Name: "app", Drain: p.App}
	if p.AppHook > 0 {
		app.PreStop = mem.ExecHook(p.AppHook)
	}
	annotations := map[string]string{"crishim.io/stop-order": "ship", "crishim.io/drain": fmt.Sprint(p.Drains)}
	return endPod(t, mode, p.Lag, containers{app, {Name: "ship", Drain: p.Ship}}, annotations, more)
}

// endPod deletes a pod on a new node, whose kubelet is late by lag.
func endPod(t *testing.T, mode string, lag time.Duration, all containers, annotations ...map[string]string) (e api.Ending) {
	rig.Run(t, "mode: "+mode, func(r *rig.Rig) {
		spec := mem.Pod{Name: "web", Annotations: map[string]string{}, Containers: all}
		for _, more := range annotations {
			maps.Copy(spec.Annotations, more)
		}
		pod := r.Pod(spec)
		deleted(r, pod)
		r.Until(lag)
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		e = endings(r)[0]
	})
	return e
}

func harmed(without, with api.Ending) bool {
	return slices.ContainsFunc(with.Containers, func(b api.Termination) bool {
		return b.Killed && slices.ContainsFunc(without.Containers, func(stock api.Termination) bool { return stock.Container == b.Container && !stock.Killed })
	})
}

func sidecarLead(e api.Ending) time.Duration {
	exits := map[string]time.Time{}
	for _, b := range e.Containers {
		exits[b.Container] = b.Exit
	}
	return max(exits["app"].Sub(exits["ship"]), 0)
}

// comesTrue ends a pod under observation and then under enforcement, with overtime and
// without. It returns whether enforcing did harm where the grace was hard.
func comesTrue(t *testing.T, name string, end func(config string, more map[string]string) api.Ending) (worse bool) {
	t.Helper()
	for _, rules := range []string{"", hardGrace} {
		observed, enforced := end("observe\n"+rules, nil), end("enforce\n"+rules, nil)
		said := observed.Prediction
		switch worse = harmed(observed, enforced); {
		case worse != (said.Verdict == api.WouldBeWorse), worse && rules == "":
			t.Errorf("%s, under %q: worse is %v, and it said %+v", name, rules, worse, *said)
		case worse && harmed(observed, end("enforce\n"+rules, said.SafeWith())):
			t.Errorf("%s is not safe with %v", name, said.SafeWith())
		case !worse && sidecarLead(enforced) < sidecarLead(observed)-s && said.Verdict != api.WouldGain:
			t.Errorf("%s gains under %q, and it said %+v", name, rules, *said)
		}
	}
	return worse
}

func TestPredictionsComeTrue(t *testing.T) {
	for _, lag := range []time.Duration{0, 10 * s, 60 * s} {
		for _, app := range [][2]time.Duration{{0, 4 * s}, {0, 29 * s}, {20 * s, 4 * s}} {
			for _, p := range []trial{{lag, app[0], app[1], s, true}, {lag, app[0], app[1], 20 * s, false}} {
				comesTrue(t, fmt.Sprintf("%+v", p), func(config string, more map[string]string) api.Ending { return p.end(t, config, more) })
			}
		}
	}
}

func TestAKillAfterAHoldIsPredicted(t *testing.T) {
	quits := func(after time.Duration) *corev1.LifecycleHandler {
		script := fmt.Sprintf("sleep %v; nginx -s quit", after.Seconds())
		return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"/bin/sh", "-ec", script, after.String()}}}
	}
	drains := map[string]string{"crishim.io/drain": "true", "crishim.io/drain-floor": "10s"}
	for name, test := range map[string]struct {
		all  containers
		asks map[string]string
	}{
		"a proxy that exits long before its app": {all: containers{{Name: "app", Drain: 26 * s}, {Name: "linkerd-proxy", Drain: 17 * s}}},
		"or long after":                          {all: containers{{Name: "app", Drain: 14 * s}, {Name: "linkerd-proxy", Drain: 20 * s}}},
		"a stop that waits after its hook has":   {all: containers{{Name: "app", Drain: 22 * s}, {Name: "fluent-bit", Drain: 12 * s, PreStop: quits(2 * s)}}},
		"a hook that waits for a drain":          {containers{{Name: "app", Drain: 17 * s, PreStop: quits(5 * s)}}, drains},
	} {
		if !comesTrue(t, name, func(config string, more map[string]string) api.Ending {
			return endPod(t, config, 0, test.all, test.asks, more)
		}) {
			t.Errorf("%s comes to no harm in a hard grace, and so tests nothing", name)
		}
	}
}

// An observed hold ends when the real stop has done its work, which says nothing of what it waited for.
func TestAnObservedHoldIsNotSaidToHaveBeenInVain(t *testing.T) {
	changes := strings.Join(trial{App: 3 * s, Ship: s}.end(t, "observe", nil).Changes, "\n")
	expectWords(t, changes, words{"Would have held ship's SIGTERM, to wait for app"}, words{"turned out"})
	rig.Run(t, "mode: observe", func(r *rig.Rig) {
		pod := r.Pod(mem.Pod{Name: "web", Containers: containers{{Name: "app", Drain: 3 * s}, {Name: "istio-proxy", Drain: s}}})
		go func() {
			time.Sleep(s / 2)
			r.Runtime.Exit(pod.IDs["istio-proxy"], 0)
			r.Daemon().Pods().Exited(pod.IDs["istio-proxy"])
		}()
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		expectWords(t, strings.Join(endings(r)[0].Changes, "\n"), words{"Would have held istio-proxy's SIGTERM, to wait for app"}, words{"turned out"})
	})
}

func TestAnObservedCheckIsNotToldAsAHold(t *testing.T) {
	for name, says := range map[string]string{"app": "to see whether the pod was deleted", "istio-proxy": "to see whether app was stopping too"} {
		rig.Run(t, "mode: observe", func(r *rig.Rig) {
			asks := map[string]string{"crishim.io/drain": fmt.Sprint(name == "app")}
			pod := r.Pod(mem.Pod{Name: "web", Annotations: asks, Containers: containers{{Name: "app", Drain: s / 20}, {Name: "istio-proxy", Drain: s / 20}}})
			r.Sight(pod, pods.Object{})
			r.Must(r.StopContainer(r.Context(), pod.IDs[name], 30))
			expectWords(t, strings.Join(endings(r)[0].Changes, "\n"), words{says}, words{"for a drain", "to wait for"})
		})
	}
}
