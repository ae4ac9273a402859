// Package diagnose turns the call log into endings: why each container died, how its pod
// ended, and what to change.
//
// A Builder sorts records by sandbox. A sandbox and its runs, one for each start of a
// container, keep what the records say in typed form. A diagnosis then reads only those:
// cause.go names the cause, the tables of findings say what went wrong, and advice.go what to do.
package diagnose

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/stop/machine"
)

const (
	// sameEnding is how far apart two stops, or their deadlines, may be in one ending.
	sameEnding = 2 * time.Second
	// blur is what separates two times that are one event.
	blur = 300 * time.Millisecond
	// kubeletLag is the longest that a busy kubelet takes to act on an exit.
	kubeletLag = 10 * time.Second

	killedCode     = 137
	terminatedCode = 143
)

// diagnosis is an Ending while it is put together.
type diagnosis struct {
	*sandbox
	e api.Ending
	// final has the runs of the pod's end, which become e.Containers. While the pod runs on, it has the latest death.
	final []*run
	// byItself says that the pod ended because its app did.
	byItself bool
	// cutShort says that the pod was given less than its own grace.
	cutShort bool
}

// ending uses the sandbox up.
func (s *sandbox) ending() api.Ending {
	d := &diagnosis{sandbox: s, e: api.Ending{
		Version: api.Version, Node: s.node, Namespace: s.namespace, Pod: s.name, UID: s.uid, Workload: s.workload, Owner: s.owner,
		Settings: s.settings, OptedOut: s.optedOut, Deleted: s.deleted() || !s.lateDelete.at.IsZero(), Over: s.over(),
		LateRequests: s.traffic.late, CutRequests: s.traffic.cut, Records: s.records,
	}}
	e := &d.e
	if s.owner != nil && strings.HasPrefix(s.workload, "pod/") { // an operator's pod, whose labels do not tell
		e.Workload = s.owner.Workload()
	}
	if e.Over {
		e.OverAt = s.sandboxStop()
	}
	e.Start = grace.Earliest(grace.Earliest(s.deletion.at, s.cause.at), grace.Earliest(s.signed, s.sandboxStop()))
	for _, r := range s.runs {
		if r.stoppedBy == machine.StopOnCompletion {
			e.Start = grace.Earliest(e.Start, r.asked())
		}
	}
	e.Ended = !e.Start.IsZero() || !s.finalizersSeen.IsZero()
	d.settleRuns()
	if e.Ended {
		d.splitAtEnd()
	} else {
		d.pickLatestDeath()
	}
	d.measure()

	e.Containers, e.History, e.Restarts = []api.Termination{}, append([]api.Termination{}, s.past.deaths...), s.past.restarts
	slices.SortStableFunc(d.final, func(a, b *run) int {
		return cmp.Or(cmp.Or(a.Term, a.Exit, s.last).Compare(cmp.Or(b.Term, b.Exit, s.last)), cmp.Compare(a.Container, b.Container))
	})
	for _, r := range d.final {
		e.Containers = append(e.Containers, r.Termination)
	}
	d.shareTakeover()
	d.describeChanges()
	e.Overran = d.overrun()
	e.Stuck, e.Prediction, e.Gaps = d.stuck(), d.predict(), d.gaps()
	d.findAll()
	e.Outcome = d.outcome()
	return d.e
}

func (d *diagnosis) settleRuns() {
	if i := slices.IndexFunc(d.runs, func(r *run) bool { return r.timesUnsure }); i >= 0 {
		// Put what was recorded by the other clock at the deadline.
		from, deadline := d.runs[i].asked().Add(-time.Minute), d.runs[i].Deadline
		times := []*time.Time{&d.teardown.firstCall}
		for _, r := range d.runs {
			times = append(times, &r.HookEnded, &r.Held, &r.Term, &r.Exit)
		}
		for _, at := range times {
			if !at.IsZero() && (at.Before(from) || at.After(deadline)) {
				*at = deadline
			}
		}
		if d.e.TimesUnsure = true; d.e.Ended {
			d.e.Start = grace.Earliest(d.deletion.at, d.runs[i].asked())
		}
	}
	for _, r := range d.runs {
		r.settle(d.sandboxStop())
		r.Cause = r.ownCause()
	}
	slices.SortStableFunc(d.runs, byExit)
}

// splitAtEnd parts the containers of the pod's end from those that had died before it.
func (d *diagnosis) splitAtEnd() {
	e := &d.e
	d.byItself = d.ranToItsEnd()
	if late := d.lateDelete; !d.byItself && d.cause.code == "" && grace.Near(late.at, d.sandboxStop(), time.Second) {
		d.cause = late // the kubelet heard of it a moment before crishim did
		d.deletion.add(late.at, late.seconds)
	}
	// Short of a deletion, the first sign on record may come well after the first stop.
	slack := kubeletLag
	if d.deleted() {
		slack = sameEnding
	}
	for _, r := range slices.Backward(d.runs) {
		sameDeadline := func(other *run) bool { return grace.Near(other.offered(), r.offered(), sameEnding) }
		overlaps := !r.exited() || r.Exit.After(e.Start.Add(-blur)) || ((r.stopped() || (d.hasEvidence && !r.profiled)) && r.Exit.After(e.Start.Add(-slack)))
		switch {
		case r.exited() && !r.stopped() && r.setUp():
			d.addDeath(r, false)
		case overlaps, r.stopped() && slices.ContainsFunc(d.final, sameDeadline):
			d.final, e.Start, slack = append(d.final, r), grace.Earliest(e.Start, r.asked()), min(slack, sameEnding)
		case r.exitKind == journal.ExitLost && d.lostWithNode():
			d.final, e.Start = append(d.final, r), grace.Earliest(e.Start, r.Exit)
		case d.byItself && r.Role != api.Ephemeral, r.finishedForGood(d.job()) && r.Role == api.Regular,
			d.cause.code == journal.CauseSandboxLost && r.Exit.After(e.Start.Add(-sameEnding)):
			d.final = append(d.final, r)
		default:
			d.addDeath(r, false)
			d.addStop(r)
		}
	}
	slices.Reverse(d.final)
	e.Cause = d.podCause()
	for _, r := range d.final {
		r.Cause = d.causeInEnding(r)
	}
	if d.byItself && !slices.ContainsFunc(d.final, (*run).stopped) {
		e.Start = d.final[len(d.final)-1].Exit
	}
	e.Start = cmp.Or(e.Start, d.last)
}

// lostWithNode reports whether the pod's end was only the kubelet's clearing up after a restart of the node.
func (d *diagnosis) lostWithNode() bool {
	running := slices.ContainsFunc(d.runs, func(r *run) bool { return !r.exited() })
	return !d.deleted() && d.cause.code == "" && !running && len(d.runs) > 0 && d.runs[len(d.runs)-1].exitKind == journal.ExitLost
}

func (s *sandbox) job() bool {
	return strings.HasPrefix(s.workload, "job/") || strings.HasPrefix(s.workload, "cronjob/")
}

// ranToItsEnd reports whether a pod that nothing is known to have stopped ended because its app did.
func (d *diagnosis) ranToItsEnd() bool {
	if d.deleted() || d.cause.code != "" {
		return false
	}
	var last *run
	for _, r := range d.runs {
		// An init container that fails for good ends its pod too.
		if r.app() || (r.Role == api.Init && !r.setUp()) {
			if !r.exited() || r.stopped() {
				return false
			}
			last = r
		}
	}
	switch {
	case last == nil:
		return false
	case d.sign == journal.SignCompleted, last.restartPolicy != "":
		return d.sign == journal.SignCompleted || last.finishedForGood(false)
	}
	// Without the watch: a pod whose containers restart was stopped by something else.
	restarts := !d.job() && !strings.HasPrefix(d.workload, "pod/")
	return !restarts && (last.exitedWith(0) || d.past.restarts == 0) && d.e.Start.Sub(last.Exit) < kubeletLag
}

// pickLatestDeath is for a pod that runs on.
func (d *diagnosis) pickLatestDeath() {
	var latest *run
	for _, r := range d.runs {
		d.addDeath(r, false)
		minor := r.Role == api.Ephemeral || r.setUp()
		if (r.exited() || r.stopped()) && (latest == nil || !minor) {
			latest = r
		}
	}
	switch {
	case latest != nil:
		d.final, d.e.Cause, d.e.Start = []*run{latest}, latest.Cause, cmp.Or(latest.asked(), latest.Exit)
	case len(d.past.deaths) > 0:
		death := d.past.deaths[len(d.past.deaths)-1]
		d.final = []*run{{Termination: death, profile: profile{profiled: d.hasEvidence, unasked: true}}}
		d.e.Cause, d.e.Start = death.Cause, cmp.Or(d.final[0].asked(), death.Exit)
	default:
		d.e.Cause, d.e.Start = api.Cause{Code: api.NoDeath, Certainty: api.Known, Text: "The log has no death of a container of this pod"}, d.last
	}
	if d.e.Cause.Code == api.NoDeath || (d.e.Cause.Code == api.Finished && latest != nil && latest.Role == api.Init) {
		d.pickTrouble()
	}
}

// measure sets the end and the grace. Graces are whole seconds: the rest is the kubelet's delay.
func (d *diagnosis) measure() {
	e := &d.e
	var deadline time.Time
	var specGrace int64
	clamped := false
	e.End = e.Start
	for _, r := range d.final {
		e.End = grace.Latest(e.End, grace.Latest(r.Exit, grace.Latest(r.Term, r.asked())))
		deadline, specGrace, clamped = grace.Latest(deadline, r.offered()), max(specGrace, r.specGrace), clamped || r.limitedBy == machine.ClampGrace
	}
	// The kubelet ends every deletion with a grace of 0.
	if cut := d.deletion.cut; cut != nil && (!cut.At.After(e.End) || !e.Over || cut.At.Equal(d.deletion.at)) {
		e.Cut = cut
	}
	switch given := deadline.Sub(e.Start); {
	case d.deleted() && !clamped:
		if e.GraceSeconds = d.deletion.grace; e.Cut != nil && e.Cut.GraceSeconds > 0 {
			e.GraceSeconds = e.Cut.GraceSeconds
		}
	case deadline.IsZero():
	case !clamped && (given-grace.Duration(specGrace)).Abs() <= sameEnding && specGrace > 0:
		e.GraceSeconds = grace.Clamp(specGrace)
	default:
		e.GraceSeconds = grace.Clamp(max(int64(given.Round(time.Second).Seconds()), 0))
	}
	d.cutShort = e.Cut != nil || clamped || e.GraceSeconds < grace.Clamp(specGrace)
}

// gaps says what the log lacks for the record to be whole.
func (d *diagnosis) gaps() []string {
	gaps := []string{}
	lacks := func(condition bool, gap string) {
		if condition {
			gaps = append(gaps, gap)
		}
	}
	lacks(!d.hasEvidence, "It has no evidence of causes, of hooks' results or of the sandbox's teardown: an earlier crishim wrote it, none ran at the time, or its first lines have been rotated away")
	lacks(d.e.TimesUnsure, "The clock was probably set while the pod ended, so its times cannot be trusted")
	lacks(d.e.Ended && d.e.Cause.Certainty != api.Known, "It does not show for certain why the pod ended")
	lacks(d.e.Ended && !d.e.Over && d.e.Stuck == nil, "It does not have the pod's end")
	lacks(int64(len(d.runs)) < d.cause.count, "It lacks a container that was running when the pod was deleted")
	unrecorded := -d.retired
	for _, r := range d.runs {
		unrecorded += r.Attempt
	}
	lacks(unrecorded > 0 && !d.resumed, "It lacks "+display.Count(unrecorded, "earlier death")+" of the pod's containers, which their restart counts show")
	for _, r := range d.final {
		lacks(d.hasEvidence && !r.profiled && r.exitKind != journal.ExitLost, "It lacks the first lines on "+r.Container+", which may have been rotated away")
		lacks(r.profiled && r.exited() && !r.stopped() && !r.unasked, "It does not show what stopped "+r.Container)
		lacks(!r.exited() && d.e.Over && !d.awaitsExit(), "It has no exit of "+r.Container)
		lacks(!r.exited() && d.awaitsExit(), "It does not have the exit of "+r.Container+" yet")
		lacks(r.stopped() && r.hookKind == "httpGet" && r.HookResult == "" && !r.hookRefused() && !r.restartedWithAll(), "It does not show whether "+r.Container+"'s HTTP preStop hook succeeded; the pod's Events would")
		lacks(r.stopped() && r.exited() && r.hookKind == "exec" && !r.restartedWithAll() && (r.HookBegan.IsZero() || r.HookResult == ""), "It does not show whether "+r.Container+"'s preStop hook succeeded")
	}
	return gaps
}

func (d *diagnosis) outcome() api.Outcome {
	switch e := &d.e; {
	case e.Stuck != nil:
		return api.IsStuck
	case !e.Ended:
		return api.RunningOn
	case e.Kills() > 0:
		return api.Killed
	case d.awaitsExit(), !e.Over && (len(e.Containers) > 0 || e.Deleted) && d.options.Now.Sub(d.last) < linger+e.Grace():
		return api.UnderWay
	case len(e.Problems) > 0:
		return api.Troubled
	case len(e.Gaps) > 0:
		return api.Unproven
	}
	return api.Clean
}
