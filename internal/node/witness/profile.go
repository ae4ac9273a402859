package witness

import (
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/order"
	"github.com/crishim/crishim/internal/rules"
	"github.com/crishim/crishim/internal/stop/machine"
)

// profileLasts is how long a profile need not be repeated. One from long before
// a container's death may have been rotated away by then.
const profileLasts = time.Minute

// profile records how a container is set up, and with a code what it is doing. It needs mu.
func (w *Witness) profile(s subject, code journal.Code) {
	if code == "" && s.inPostStart {
		code = journal.InPostStart
	}
	if code == "" && !s.profiled.IsZero() && time.Since(s.profiled) < profileLasts {
		return
	}
	s.profiled = time.Now()

	plan := w.plan(s.pod)
	r := journal.Record{
		Event: journal.Profile, ContainerID: s.ID, Code: code, Node: w.node,
		Mode: string(w.env.Mode(machine.StopOrder, s.pod)), Asks: w.asks(s.pod), Sidecar: plan.Follower(s.Name),
		HardGrace: w.hardGrace(s.pod),
		OptedOut:  rules.AskedMode(s.pod) != config.Enforce, Static: s.static, Grace: s.Grace, Handler: hookHandler(s.PreStop), LimitBytes: s.memoryLimit,
	}
	if slices.Contains(r.Asks, machine.Drain) { // which holds the app too, up to its reserve
		r.ReserveSeconds = journal.Seconds(plan.Reserve(s.Name))
	}
	if own := plan.OwnReserves(); len(own) > 0 {
		r.PodReserves = map[string]float64{}
		for name, reserve := range own {
			r.PodReserves[name] = journal.Seconds(reserve)
		}
	}
	var limits []int64
	if s.spec != nil {
		spec := w.specs[s.pod.UID]
		r.Role, r.RestartPolicy, r.Static, limits = s.spec.role, s.spec.restartPolicy, spec.static, spec.memoryLimits
		r.Owner = spec.owner
	}
	if s.restartsByRule {
		r.RestartPolicy = "Always"
	}
	// The mode's annotation counts only through the mode. Under observation it changes nothing, and must outdate no finding.
	settings, annotations := fnv.New32a(), maps.Clone(s.pod.Annotations)
	delete(annotations, pods.Mode)
	_, _ = fmt.Fprint(settings, r.Mode, r.Asks, r.Grace, limits, annotations, w.env.Config().Ceiling(s.pod.Namespace))
	if r.HardGrace { // only then, so that an upgrade changes no hash
		_, _ = fmt.Fprint(settings, "hard grace")
	}
	r.Settings = fmt.Sprintf("%08x", settings.Sum32())
	w.record(s.pod, r)
}

// hardGrace reports whether holds come out of a pod's grace, or would if they were enforced.
func (w *Witness) hardGrace(pod pods.Pod) bool {
	cfg := w.env.Config().For(pod.Namespace)
	overtime := cfg.ModeOf(machine.Overtime)
	holds := cfg.ModeOf(machine.StopOrder) == config.Enforce || cfg.ModeOf(machine.Drain) == config.Enforce
	return overtime == config.Off || (overtime == config.Observe && holds)
}

// asks names the opt-in features that are on for a pod.
func (w *Witness) asks(pod pods.Pod) (features []string) {
	cfg := w.env.Config().For(pod.Namespace)
	for _, feature := range []struct {
		name      string
		otherwise bool
	}{{"drain", cfg.Drain.Enabled}, {"deliver-sigterm", cfg.DeliverSigterm}, {"keep-logs", cfg.KeepLogs}, {"stop-on-completion", false}} {
		if asks, _ := pod.Asks("crishim.io/"+feature.name, feature.otherwise); asks {
			features = append(features, feature.name)
		}
	}
	return features
}

func (w *Witness) plan(pod pods.Pod) order.Plan {
	settings, _ := machine.SettingsFor(pod, w.env.Config())
	return settings.Plan
}
