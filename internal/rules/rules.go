// Package rules is what a rule is given, and what it gives back.
package rules

import (
	"context"
	"strings"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
)

// Rule is one behaviour that an operator can enforce, observe or turn off.
type Rule struct {
	// Name is its key in the configuration, and its name in logs and metrics.
	Name string
	New  func(Env) proxy.Methods
}

// Env is a rule's view of crishim. All of it is safe for concurrent use.
type Env struct {
	Pods *pods.Registry
	// Config returns the current configuration, which a reload replaces.
	Config func() *config.Config
	// Record never blocks.
	Record func(journal.Record)
	// Runtime makes calls of the rule's own, past every other rule.
	Runtime proxy.Caller
	// Go runs work in the background, with the rule's breaker around it. Its
	// context ends when crishim exits, which then waits briefly for it.
	Go func(work func(context.Context))
}

// Mode returns a rule's mode for a pod, which may be the zero Pod.
func (e Env) Mode(rule string, pod pods.Pod) config.Mode { return ModeFor(e.Config(), rule, pod) }

// Enforces reports whether a rule may act on a pod.
func (e Env) Enforces(rule string, pod pods.Pod) bool { return e.Mode(rule, pod) == config.Enforce }

// Enforced reports whether a rule may act on any pod, and so delay a call.
func (e Env) Enforced(rule string) bool {
	return e.Config().Anywhere(func(c *config.Config) bool { return c.ModeOf(rule) == config.Enforce })
}

// ModeFor is Mode under one configuration. A pod can only weaken a rule, and a
// value that is not understood does so too.
func ModeFor(c *config.Config, rule string, pod pods.Pod) config.Mode {
	mode := c.For(pod.Namespace).ModeOf(rule)
	if asked := AskedMode(pod); mode == config.Enforce && asked != config.Enforce {
		return config.Observe
	}
	return mode
}

// AskedMode returns the mode that a pod's annotation asks for, valid or not.
func AskedMode(pod pods.Pod) config.Mode {
	if asked := strings.TrimSpace(pod.Annotations[pods.Mode]); asked != "" {
		return config.Mode(strings.ToLower(asked))
	}
	return config.Enforce
}

// Act records what r.Rule does to a call of pod, and reports whether to go
// ahead: in observe mode there is only the record, and when off not even that.
func (e Env) Act(pod pods.Pod, r journal.Record) bool {
	mode := e.Mode(r.Rule, pod)
	if mode != config.Off {
		r.Observed = mode == config.Observe
		e.Record(pod.Stamp(r))
	}
	return mode == config.Enforce
}
