package diagnose_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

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

// TestPredictionsComeTrue ends each pod under observation, and then under enforcement.
func TestPredictionsComeTrue(t *testing.T) {
	var trials []trial
	for _, lag := range []time.Duration{0, 10 * s, 60 * s} {
		for _, app := range [][2]time.Duration{{0, 4 * s}, {0, 28 * s}, {20 * s, 4 * s}} {
			trials = append(trials, trial{lag, app[0], app[1], s, true})
		}
	}
	for _, p := range trials {
		observed, enforced := p.end(t, "observe", nil), p.end(t, "enforce", nil)
		said, worse := observed.Prediction, harmed(observed, enforced)
		switch {
		case worse != (said.Verdict == api.WouldBeWorse):
			t.Errorf("%+v: worse is %v, and it said %+v", p, worse, *said)
		case worse && harmed(observed, p.end(t, "enforce", said.SafeWith())):
			t.Errorf("%+v is not safe with %v", p, said.SafeWith())
		case !worse && sidecarLead(enforced) < sidecarLead(observed)-s && said.Verdict != api.WouldGain:
			t.Errorf("%+v gains, and it said %+v", p, *said)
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
