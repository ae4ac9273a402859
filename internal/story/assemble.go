package story

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/stop/machine"
)

// telling is an Ending while it is put together.
type telling struct {
	*trail
	e Ending
	// cast has the runs behind e.Bars.
	cast []*run
	// byItself says that the pod ended because its app did.
	byItself bool
	// cutShort says that the pod was given less than its own grace.
	cutShort bool
}

// ending uses the trail up.
func (t *trail) ending() Ending {
	s := &telling{trail: t, e: Ending{
		Version: Version, Node: t.node, Namespace: t.namespace, Pod: t.name, UID: t.uid, Workload: t.workload,
		Settings: t.settings, OptedOut: t.optedOut, Deleted: t.deleted() || !t.lateDelete.at.IsZero(), Over: t.over(), LateRequests: t.lateRequests, Records: t.records,
	}}
	e := &s.e
	if e.Over {
		e.OverAt = t.sandboxStop()
	}
	e.Start = grace.Earliest(grace.Earliest(t.deletion.at, t.cause.at), grace.Earliest(t.signed, t.sandboxStop()))
	for _, r := range t.runs {
		if r.stoppedBy == machine.StopOnCompletion {
			e.Start = grace.Earliest(e.Start, r.asked())
		}
	}
	e.Ended = !e.Start.IsZero() || !t.finalizersSeen.IsZero()
	s.settleRuns()
	if e.Ended {
		s.castEnding()
	} else {
		s.castLatestDeath()
	}
	s.measure()

	e.Bars, e.History, e.Restarts = []Bar{}, append([]Bar{}, t.past.deaths...), t.past.restarts
	slices.SortStableFunc(s.cast, func(a, b *run) int {
		return cmp.Or(cmp.Or(a.Term, a.Exit, t.last).Compare(cmp.Or(b.Term, b.Exit, t.last)), cmp.Compare(a.Container, b.Container))
	})
	for _, r := range s.cast {
		e.Bars = append(e.Bars, r.Bar)
	}
	s.shareTakeover()
	s.shareDrain()
	s.tellChanges()
	e.Stuck, e.Prediction, e.Gaps = s.stuck(), s.predict(), s.gaps()
	s.tellFindings()
	e.Outcome = s.outcome()
	return s.e
}

func (s *telling) settleRuns() {
	if i := slices.IndexFunc(s.runs, func(r *run) bool { return r.timesUnsure }); i >= 0 {
		// Put what was recorded by the other clock at the deadline.
		from, deadline := s.runs[i].asked().Add(-time.Minute), s.runs[i].Deadline
		times := []*time.Time{&s.teardown.firstCall}
		for _, r := range s.runs {
			times = append(times, &r.HookEnded, &r.Held, &r.Term, &r.Exit)
		}
		for _, at := range times {
			if !at.IsZero() && (at.Before(from) || at.After(deadline)) {
				*at = deadline
			}
		}
		if s.e.TimesUnsure = true; s.e.Ended {
			s.e.Start = grace.Earliest(s.deletion.at, s.runs[i].asked())
		}
	}
	for _, r := range s.runs {
		r.settle(s.sandboxStop())
		r.Cause = r.ownCause()
	}
	slices.SortStableFunc(s.runs, byExit)
}

// castEnding parts the containers of the pod's end from those that had died before it.
func (s *telling) castEnding() {
	e := &s.e
	s.byItself = s.ranToItsEnd()
	if late := s.lateDelete; !s.byItself && s.cause.code == "" && grace.Near(late.at, s.sandboxStop(), time.Second) {
		s.cause = late // the kubelet heard of it a moment before crishim did
		s.deletion.add(late.at, late.seconds)
	}
	// Short of a deletion, the first sign on record may come well after the first stop.
	slack := kubeletLag
	if s.deleted() {
		slack = sameEnding
	}
	for _, r := range slices.Backward(s.runs) {
		sameDeadline := func(other *run) bool { return grace.Near(other.Deadline, r.Deadline, sameEnding) }
		overlaps := !r.exited() || r.Exit.After(e.Start.Add(-blur)) || ((r.stopped() || (s.witnessed && !r.profiled)) && r.Exit.After(e.Start.Add(-slack)))
		switch {
		case r.exited() && !r.stopped() && r.Role == journal.Init && r.exitedWith(0):
		case overlaps, r.stopped() && slices.ContainsFunc(s.cast, sameDeadline):
			s.cast, e.Start, slack = append(s.cast, r), grace.Earliest(e.Start, r.asked()), min(slack, sameEnding)
		case s.byItself && r.Role != journal.Ephemeral, r.finishedForGood(s.job()) && r.Role == journal.Regular,
			s.cause.code == journal.CauseSandboxLost && r.Exit.After(e.Start.Add(-sameEnding)):
			s.cast = append(s.cast, r)
		default:
			s.past.add(r, false, s.options)
			s.past.addStop(r, s.options)
		}
	}
	slices.Reverse(s.cast)
	e.Cause = s.podCause()
	for _, r := range s.cast {
		r.Cause = s.causeInEnding(r)
	}
	if s.byItself && !slices.ContainsFunc(s.cast, (*run).stopped) {
		e.Start = s.cast[len(s.cast)-1].Exit
	}
	e.Start = cmp.Or(e.Start, s.last)
}

func (t *trail) job() bool {
	return strings.HasPrefix(t.workload, "job/") || strings.HasPrefix(t.workload, "cronjob/")
}

// ranToItsEnd reports whether a pod that nothing is known to have stopped ended because its app did.
func (s *telling) ranToItsEnd() bool {
	if s.deleted() || s.cause.code != "" {
		return false
	}
	var last *run
	for _, r := range s.runs {
		// An init container that fails for good ends its pod too.
		if r.app() || (r.Role == journal.Init && !r.exitedWith(0)) {
			if !r.exited() || r.stopped() {
				return false
			}
			last = r
		}
	}
	switch {
	case last == nil:
		return false
	case s.sign == journal.SignCompleted, last.restartPolicy != "":
		return s.sign == journal.SignCompleted || last.finishedForGood(false)
	}
	// Without the watch: a pod whose containers restart was stopped by something else.
	restarts := !s.job() && !strings.HasPrefix(s.workload, "pod/")
	return !restarts && (last.exitedWith(0) || s.past.restarts == 0) && s.e.Start.Sub(last.Exit) < kubeletLag
}

// castLatestDeath is for a pod that runs on.
func (s *telling) castLatestDeath() {
	var latest *run
	for _, r := range s.runs {
		s.past.add(r, false, s.options)
		minor := r.Role == journal.Ephemeral || (r.Role == journal.Init && r.exitedWith(0))
		if (r.exited() || r.stopped()) && (latest == nil || !minor) {
			latest = r
		}
	}
	switch {
	case latest != nil:
		s.cast, s.e.Cause, s.e.Start = []*run{latest}, latest.Cause, cmp.Or(latest.asked(), latest.Exit)
	case len(s.past.deaths) > 0:
		death := s.past.deaths[len(s.past.deaths)-1]
		s.cast = []*run{{Bar: death, profiled: s.witnessed, unasked: true}}
		s.e.Cause, s.e.Start = death.Cause, cmp.Or(s.cast[0].asked(), death.Exit)
	default:
		s.e.Cause, s.e.Start = Cause{Code: NoDeath, Certainty: Known, Text: "The log has no death of a container of this pod"}, s.last
		for _, r := range s.runs {
			if r.ChildKills > 0 {
				s.e.Cause, s.e.Start = r.childCause(), r.childKilled
			}
		}
	}
}

// measure sets the end and the grace. Graces are whole seconds: the rest is the kubelet's delay.
func (s *telling) measure() {
	e := &s.e
	var deadline time.Time
	var specGrace int64
	clamped := false
	e.End = e.Start
	for _, r := range s.cast {
		e.End = grace.Latest(e.End, grace.Latest(r.Exit, grace.Latest(r.Term, r.asked())))
		deadline, specGrace, clamped = grace.Latest(deadline, r.Deadline), max(specGrace, r.specGrace), clamped || r.limitedBy == machine.ClampGrace
	}
	// The kubelet ends every deletion with a grace of 0.
	if cut := s.deletion.cut; cut != nil && (!cut.At.After(e.End) || !e.Over || cut.At.Equal(s.deletion.at)) {
		e.Cut = cut
	}
	switch given := deadline.Sub(e.Start); {
	case s.deleted() && !clamped:
		if e.GraceSeconds = s.deletion.grace; e.Cut != nil && e.Cut.GraceSeconds > 0 {
			e.GraceSeconds = e.Cut.GraceSeconds
		}
	case deadline.IsZero():
	case !clamped && (given-grace.Duration(specGrace)).Abs() <= sameEnding && specGrace > 0:
		e.GraceSeconds = grace.Clamp(specGrace)
	default:
		e.GraceSeconds = grace.Clamp(max(int64(given.Round(time.Second).Seconds()), 0))
	}
	s.cutShort = e.Cut != nil || clamped || e.GraceSeconds < grace.Clamp(specGrace)
}

// gaps says what the log lacks for the record to be whole.
func (s *telling) gaps() []string {
	gaps := []string{}
	lacks := func(condition bool, gap string) {
		if condition {
			gaps = append(gaps, gap)
		}
	}
	lacks(!s.witnessed, "It has no evidence of causes, of hooks' results or of the sandbox's teardown: an earlier crishim wrote it, none ran at the time, or its first lines have been rotated away")
	lacks(s.e.TimesUnsure, "The clock was probably set while the pod ended, so its times cannot be trusted")
	lacks(s.e.Ended && s.e.Cause.Certainty != Known, "It does not show for certain why the pod ended")
	lacks(s.e.Ended && !s.e.Over && s.e.Stuck == nil, "It does not have the pod's end")
	lacks(int64(len(s.runs)) < s.cause.count, "It lacks a container that was running when the pod was deleted")
	unrecorded := -s.retired
	for _, r := range s.runs {
		unrecorded += r.Attempt
	}
	lacks(unrecorded > 0 && !s.resumed, "It lacks "+count(unrecorded, "earlier death")+" of the pod's containers, which their restart counts show")
	for _, r := range s.cast {
		lacks(s.witnessed && !r.profiled, "It lacks the first lines on "+r.Container+", which may have been rotated away")
		lacks(r.profiled && r.exited() && !r.stopped() && !r.unasked, "It does not show what stopped "+r.Container)
		lacks(!r.exited() && s.e.Over && !s.awaitsExit(), "It has no exit of "+r.Container)
		lacks(!r.exited() && s.awaitsExit(), "It does not have the exit of "+r.Container+" yet")
		lacks(r.stopped() && r.hookKind == "httpGet" && r.HookResult == "", "It does not show whether "+r.Container+"'s HTTP preStop hook succeeded; the pod's Events would")
		lacks(r.stopped() && r.exited() && r.hookKind == "exec" && (r.HookBegan.IsZero() || r.HookResult == ""), "It does not show whether "+r.Container+"'s preStop hook succeeded")
	}
	return gaps
}

func (s *telling) outcome() Outcome {
	switch e := &s.e; {
	case e.Stuck != nil:
		return IsStuck
	case !e.Ended:
		return RunningOn
	case slices.ContainsFunc(e.Bars, killed):
		return Killed
	case s.awaitsExit(), !e.Over && (len(e.Bars) > 0 || e.Deleted) && s.options.Now.Sub(s.last) < linger+e.Grace():
		return UnderWay
	case len(e.Problems) > 0:
		return Troubled
	case len(e.Gaps) > 0:
		return Unproven
	}
	return Clean
}

// Kills counts the containers of the ending that got SIGKILL.
func (e Ending) Kills() (kills int) {
	for _, b := range e.Bars {
		kills += oneIf(killed(b))
	}
	return kills
}

// killed leaves out a debug container, which is no part of the workload.
func killed(b Bar) bool { return b.Killed && b.Role != journal.Ephemeral }
