package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/grace"
)

// overdue reports whether something has lasted too long that takes a moment when all is well.
func (d *diagnosis) overdue(since time.Time) bool {
	return !since.IsZero() && d.options.Now.Sub(since) > kubeletLag
}

func (d *diagnosis) stuck() *api.Stuck {
	if !d.e.Ended {
		return d.keptAlive()
	}
	stuck := d.stuckOnNode()
	if stuck == nil && len(d.finalizers) > 0 && d.overdue(grace.Latest(d.finalizersSeen, d.teardown.done)) && (d.e.Over || len(d.final) == 0) {
		stuck = &api.Stuck{
			On: api.OnFinalizers, Since: grace.Latest(d.finalizersSeen, d.teardown.done),
			Text: "Nothing on the node keeps the pod. When it was last seen, it waited for the finalizers " + strings.Join(d.finalizers, ", "),
		}
	}
	if stuck != nil {
		stuck.Finalizers = d.finalizers
	}
	return stuck
}

func (d *diagnosis) stuckOnNode() *api.Stuck {
	if d.e.Over {
		return nil
	}
	for _, r := range d.final {
		if stuck := d.stuckContainer(r); stuck != nil {
			return stuck
		}
	}
	t := d.teardown
	stuck := &api.Stuck{On: api.OnTeardown, Since: d.sandboxStop()}
	switch {
	case t.ofNetwork:
		stuck.Text = "The teardown of the pod's network is failing, with at least " + display.Count(t.failures, "failure") + " so far"
	case t.failures > 0:
		stuck.Text = "The teardown of the pod's sandbox is failing, with at least " + display.Count(t.failures, "failure") + " so far"
	case !d.hasEvidence && t.calls > 0:
		stuck.Text = fmt.Sprintf("The teardown of the pod's sandbox probably keeps failing: the kubelet has asked for it %d times", t.calls)
	case d.overdue(grace.Latest(t.began, d.e.End)) && !t.began.IsZero() && !slices.ContainsFunc(d.final, func(r *run) bool { return !r.exited() }):
		stuck.Text = "The teardown of the pod's sandbox has begun, and the log has no answer from the runtime"
	default:
		return nil
	}
	return stuck
}

func (d *diagnosis) stuckContainer(r *run) *api.Stuck {
	switch {
	case r.exited():
	case r.overdue:
		return &api.Stuck{
			On: api.OnProcess, Container: r.Container, Since: r.Deadline,
			Text: r.Container + " is past its deadline and has not stopped: a process in it cannot be killed, or the runtime is stuck",
		}
	case r.inPostStart && !r.stopped() && d.overdue(d.e.Start):
		return &api.Stuck{
			On: api.OnHook, Container: r.Container, Since: d.e.Start,
			Text: r.Container + "'s postStart hook has not returned, and the kubelet stops nothing until it does",
		}
	case r.HookEnded.IsZero() && r.Term.IsZero() && !r.HookBegan.IsZero() && d.overdue(d.hookRunsOut(r)):
		return &api.Stuck{On: api.OnHook, Container: r.Container, Since: r.HookBegan, Text: r.Container + "'s preStop hook is past the grace and has not returned, and its stop signal waits for that"}
	}
	return nil
}

// hookRunsOut is when a preStop hook has used all the time that it has a right to.
func (d *diagnosis) hookRunsOut(r *run) time.Time {
	if cut := d.e.Cut; cut != nil {
		return grace.Latest(cut.At, r.HookBegan.Add(grace.Duration(cut.GraceSeconds)))
	}
	return r.HookBegan.Add(grace.Duration(cmp.Or(d.e.GraceSeconds, r.specGrace, defaultGrace)))
}

// outlivers returns an app that has finished for good, and the containers that did not exit with it.
func (d *diagnosis) outlivers() (app *run, rest []*run) {
	for _, r := range d.runs {
		switch {
		case r.Role == api.Ephemeral || r.Role == api.Init || r.Role == api.Native:
		case r.app() && r.finishedForGood(d.job()):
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

func (d *diagnosis) keptAlive() *api.Stuck {
	app, rest := d.outlivers()
	if app == nil || !allSidecars(rest) || !d.overdue(app.Exit) || slices.ContainsFunc(rest, (*run).stopped) {
		return nil
	}
	word, _ := probably(app.Role == "")
	return &api.Stuck{
		On: api.OnSidecar, Container: rest[0].Container, Since: app.Exit,
		Text: fmt.Sprintf("The sidecar %s %skeeps the pod alive: %s exited at %s", names(rest), word, app.Container, display.Time(app.Exit)),
	}
}
