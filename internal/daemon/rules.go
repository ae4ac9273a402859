package daemon

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/admission"
	"github.com/crishim/crishim/internal/cancelpull"
	"github.com/crishim/crishim/internal/dedupe"
	"github.com/crishim/crishim/internal/ending"
	"github.com/crishim/crishim/internal/exitstatus"
	"github.com/crishim/crishim/internal/pods"
	"github.com/crishim/crishim/internal/poststart"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/rule"
	"github.com/crishim/crishim/internal/stalestatus"
	"github.com/crishim/crishim/internal/terminate"
	"github.com/crishim/crishim/internal/witness"
)

// rules are in the order in which they see a call. The terminator follows them,
// and last the registry, which so learns only what the runtime really said.
var rules = []rule.Rule{
	admission.Rule,
	cancelpull.Rule,
	exitstatus.Rule,
	dedupe.Rule,
	stalestatus.Rule,
}

// RuleNames lists every rule that the configuration may name.
func RuleNames() []string {
	names := append(slices.Clone(ending.Rules), poststart.Name)
	for _, r := range rules {
		names = append(names, r.Name)
	}
	return names
}

// WarningSources are what a warning may have in place of a rule: a pod's
// annotations, or the part of crishim that panicked.
var WarningSources = []string{terminate.BadAnnotation, "terminate", "pods", "watch", "watchdog", witness.Name}

// wire builds the layers between the kubelet and runtime.
func (d *Daemon) wire(runtime proxy.Caller) {
	podsBreaker := proxy.NewBreaker("pods", d.panicked)
	d.pods = pods.NewRegistry(runtime, podsBreaker, d.record)
	env := func(breaker *proxy.Breaker) rule.Env {
		return rule.Env{
			Pods: d.pods, Config: d.config.Load, Record: d.record, Runtime: runtime,
			Go: func(work func(context.Context)) { d.background(breaker, work) },
		}
	}
	witnessBreaker := proxy.NewBreaker(witness.Name, d.panicked)
	w := witness.New(env(witnessBreaker), d.options.StateDir)
	d.layers = append(d.layers, proxy.Layer{Breaker: witnessBreaker, Methods: w.Methods()})
	d.sawPod = func(pod *corev1.Pod, gone bool) {
		if !witnessBreaker.Off() {
			witnessBreaker.Do(func() { w.SawPod(pod, gone) })
		}
	}
	for _, r := range append([]rule.Rule{poststart.Rule(d.hooksDir())}, rules...) {
		breaker := proxy.NewBreaker(r.Name, d.panicked)
		d.layers = append(d.layers, proxy.Layer{Breaker: breaker, Methods: r.New(env(breaker))})
	}
	breaker := proxy.NewBreaker("terminate", d.panicked)
	terminatorEnv := env(breaker)
	terminatorEnv.Runtime = w.OwnHooks(witnessBreaker, runtime)
	d.terminator = terminate.New(terminatorEnv, breaker, d.options.StateDir, d.options.Boot, d.options.Kubeconfig != "")
	d.layers = append(d.layers, d.terminator.Layer(), d.pods.Layer())
	d.background(podsBreaker, d.pods.Run)
	d.background(podsBreaker, d.pods.RunPoll)
}

// busy reports whether a rule has work under way that an exit would spoil,
// although no call may be in flight for it.
func (d *Daemon) busy() bool { return d.terminator.InHook() }
