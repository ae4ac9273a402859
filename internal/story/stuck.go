package story

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/stop/machine"
)

// Stuck is what keeps a pod from ending.
type Stuck struct {
	On        StuckOn   `json:"on"`
	Container string    `json:"container,omitempty"`
	Since     time.Time `json:"since"`
	Text      string    `json:"text"`
	Advice    string    `json:"advice,omitempty"`
	// Finalizers keep the pod in the API server, whatever else does.
	Finalizers []string `json:"finalizers,omitempty"`
}

// StuckOn is what a pod is stuck on, in a word that programs may match on.
type StuckOn string

// What a pod can be stuck on.
const (
	OnHook       StuckOn = "hook"
	OnProcess    StuckOn = "process"
	OnTeardown   StuckOn = "teardown"
	OnFinalizers StuckOn = "finalizers"
	OnSidecar    StuckOn = "sidecar"
)

// longHook is how long a preStop hook may run before its pod counts as stuck.
const longHook = 30 * time.Second

// overdue reports whether something has lasted too long that takes a moment when all is well.
func (s *telling) overdue(since time.Time) bool {
	return !since.IsZero() && s.options.Now.Sub(since) > kubeletLag
}

func (s *telling) stuck() *Stuck {
	if !s.e.Ended {
		return s.keptAlive()
	}
	stuck := s.stuckOnNode()
	if stuck == nil && len(s.finalizers) > 0 && s.overdue(grace.Latest(s.finalizersSeen, s.teardown.done)) && (s.e.Over || len(s.cast) == 0) {
		stuck = &Stuck{
			On: OnFinalizers, Since: grace.Latest(s.finalizersSeen, s.teardown.done),
			Text:   "Nothing on the node keeps the pod. When it was last seen, it waited for the finalizers " + strings.Join(s.finalizers, ", "),
			Advice: "Check the controllers that own those finalizers",
		}
	}
	if stuck != nil {
		stuck.Finalizers = s.finalizers
	}
	return stuck
}

func (s *telling) stuckOnNode() *Stuck {
	if s.e.Over {
		return nil
	}
	for _, r := range s.cast {
		if stuck := s.stuckContainer(r); stuck != nil {
			return stuck
		}
	}
	t := s.teardown
	stuck := &Stuck{On: OnTeardown, Since: s.sandboxStop(), Advice: "Look for the sandbox's error in the runtime's log"}
	switch {
	case t.ofNetwork:
		stuck.Text = "The teardown of the pod's network is failing, with at least " + count(t.failures, "failure") + " so far"
		stuck.Advice = "Check the node's CNI plugin. The runtime's log has its error"
	case t.failures > 0:
		stuck.Text = "The teardown of the pod's sandbox is failing, with at least " + count(t.failures, "failure") + " so far"
	case !s.witnessed && t.calls > 0:
		stuck.Text = fmt.Sprintf("The teardown of the pod's sandbox probably keeps failing: the kubelet has asked for it %d times", t.calls)
	case s.overdue(grace.Latest(t.began, s.e.End)) && !t.began.IsZero() && !slices.ContainsFunc(s.cast, func(r *run) bool { return !r.exited() }):
		stuck.Text = "The teardown of the pod's sandbox has begun, and the log has no answer from the runtime"
	default:
		return nil
	}
	return stuck
}

func (s *telling) stuckContainer(r *run) *Stuck {
	switch {
	case r.exited():
	case r.overdue:
		return &Stuck{
			On: OnProcess, Container: r.Container, Since: r.Deadline,
			Text:   r.Container + " is past its deadline and has not stopped: a process in it cannot be killed, or the runtime is stuck",
			Advice: "Look on the node for a process of it in state D, as on a mount that hangs, and at the runtime's log",
		}
	case r.inPostStart && !r.stopped() && s.overdue(s.e.Start):
		return &Stuck{
			On: OnHook, Container: r.Container, Since: s.e.Start,
			Text:   r.Container + "'s postStart hook has not returned, and the kubelet stops nothing until it does",
			Advice: "Give the hook a timeout of its own",
		}
	case r.HookEnded.IsZero() && r.Term.IsZero() && !r.HookBegan.IsZero() && s.options.Now.Sub(r.HookBegan) > longHook:
		return &Stuck{On: OnHook, Container: r.Container, Since: r.HookBegan, Text: r.Container + "'s preStop hook has not returned, and its SIGTERM waits for that"}
	}
	return nil
}

// outlivers returns an app that has finished for good, and the containers that did not exit with it.
func (s *telling) outlivers() (app *run, rest []*run) {
	for _, r := range s.runs {
		switch {
		case r.Role == journal.Ephemeral || r.Role == journal.Init || r.Role == journal.Native:
		case r.app() && r.finishedForGood(s.job()):
			app = r
		case r.app() && r.exited() && !r.stopped():
			return nil, nil // it starts again
		case !r.exited() || r.stopped():
			rest = append(rest, r)
		}
	}
	return app, rest
}

func allSidecars(runs []*run) bool {
	return len(runs) > 0 && !slices.ContainsFunc(runs, func(r *run) bool { return !r.Sidecar })
}

func (s *telling) keptAlive() *Stuck {
	app, rest := s.outlivers()
	if app == nil || !allSidecars(rest) || !s.overdue(app.Exit) || slices.ContainsFunc(rest, (*run).stopped) {
		return nil
	}
	word, _ := probably(app.Role == "")
	return &Stuck{
		On: OnSidecar, Container: rest[0].Container, Since: app.Exit, Advice: s.completionAdvice(),
		Text: fmt.Sprintf("The sidecar %s %skeeps the pod alive: %s exited at %s", names(rest), word, app.Container, display.Time(app.Exit)),
	}
}

func (s *telling) completionAdvice() string {
	if slices.Contains(s.asks, machine.StopOnCompletion) {
		return "The pod asks for stop-on-completion, which acts only where crishim enforces it and has the watch"
	}
	return `Annotate the pod with crishim.io/stop-on-completion: "true", or make it a native sidecar`
}
