package daemon

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/dedupe"
	"github.com/crishim/crishim/internal/node/calls"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/node/witness"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/rules"
	"github.com/crishim/crishim/internal/rules/admission"
	"github.com/crishim/crishim/internal/rules/beforekill"
	"github.com/crishim/crishim/internal/rules/cancelpull"
	"github.com/crishim/crishim/internal/rules/exitstatus"
	"github.com/crishim/crishim/internal/rules/poststart"
	"github.com/crishim/crishim/internal/rules/stalestatus"
	"github.com/crishim/crishim/internal/stop/machine"
	"github.com/crishim/crishim/internal/stop/runner"
)

// smallRules are in the order in which they see a call. The terminator follows them,
// and last the registry, which so learns only what the runtime really said.
var smallRules = []rules.Rule{
	admission.Rule,
	cancelpull.Rule,
	exitstatus.Rule,
	dedupe.Rule,
	stalestatus.Rule,
}

// RuleNames lists every rule that the configuration may name.
func RuleNames() []string {
	names := append(slices.Clone(machine.Rules), poststart.Name, beforekill.Name)
	for _, r := range smallRules {
		names = append(names, r.Name)
	}
	return names
}

// WarningSources are what a warning may have in place of a rule: a pod's
// annotations, or the part of crishim that panicked.
var WarningSources = []string{runner.BadAnnotation, "terminate", "handover", "calls", "pods", "watch", "watchdog", witness.Name}

// wire builds the layers between the kubelet and runtime.
func (d *Daemon) wire(runtime proxy.Caller) {
	podsBreaker := proxy.NewBreaker("pods", d.panicked)
	d.pods = pods.NewRegistry(runtime, podsBreaker, d.record)
	env := func(breaker *proxy.Breaker) rules.Env {
		return rules.Env{
			Pods: d.pods, Config: d.config.Load, Record: d.record, Runtime: runtime,
			Go: func(work func(context.Context)) { d.background(breaker, work) },
		}
	}
	d.layers = append(d.layers, proxy.Layer{Breaker: proxy.NewBreaker("handover", d.panicked), Methods: d.custody.Methods()})
	d.layers = append(d.layers, proxy.Layer{Breaker: proxy.NewBreaker("calls", d.panicked), Methods: calls.Methods(d.pods)})
	witnessBreaker := proxy.NewBreaker(witness.Name, d.panicked)
	w := d.newWitness(env(witnessBreaker))
	d.layers = append(d.layers, proxy.Layer{Breaker: witnessBreaker, Methods: w.Methods()})
	d.sawPod = func(pod *corev1.Pod, gone bool) {
		if !witnessBreaker.Off() {
			witnessBreaker.Do(func() { w.SawPod(pod, gone) })
		}
	}
	for _, r := range append([]rules.Rule{d.beforeKill(w), poststart.Rule(d.options.hooksDir())}, smallRules...) {
		breaker := proxy.NewBreaker(r.Name, d.panicked)
		d.layers = append(d.layers, proxy.Layer{Breaker: breaker, Methods: r.New(env(breaker))})
	}
	breaker := proxy.NewBreaker("terminate", d.panicked)
	terminatorEnv := env(breaker)
	terminatorEnv.Runtime = w.OwnHooks(witnessBreaker, runtime)
	d.terminator = runner.New(terminatorEnv, breaker, d.options.StateDir, d.options.Boot, d.options.Kubeconfig != "", d.custody.Has)
	d.custody.Wire(d.pods, d.terminator)
	d.layers = append(d.layers, d.terminator.Layer(), d.pods.Layer())
	d.background(podsBreaker, d.pods.Run)
	d.background(podsBreaker, d.pods.RunPoll)
}
