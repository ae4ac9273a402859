package sim

import (
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/stop/machine"
)

// checkOutcome checks that each action is sound and has its record, and that each record is true.
func (w *world) checkOutcome(outcome machine.Outcome) {
	for _, action := range outcome.Actions {
		w.checkAction(action, func(id string, events ...journal.Event) {
			if !slices.ContainsFunc(outcome.Records, func(r journal.Record) bool {
				return r.ContainerID == id && slices.Contains(events, r.Event) && r.Rule != ""
			}) {
				w.fail("on record", "nothing says that a call for %q was %v, and by which rule", id, events)
			}
		})
	}
	for _, record := range outcome.Records {
		if !w.isTrue(record, outcome.Actions) {
			w.fail("never a lie", "this is not so: %s", describeRecord(record))
		}
		if record.Code == journal.KilledAfterHold || record.Code == journal.HookCutAfterHold {
			w.withID(record.ContainerID).blamed = true
		}
	}
	if !outcome.Wake.IsZero() && !outcome.Wake.After(epoch.Add(w.now)) {
		w.fail("never late", "the machine asks to wake in the past")
	}
}

func (w *world) checkAction(action machine.Action, recorded func(id string, events ...journal.Event)) {
	switch a := action.(type) {
	case machine.Signal:
		recorded(a.Container, journal.Originated)
	case machine.RunHook:
		recorded(a.Container, journal.Originated)
	case machine.Repeat:
		recorded(a.Container, journal.Originated)
	case machine.ShareHook:
		c := w.withID(a.Container)
		if code, ran := w.hookResults[c.id]; !ran || !w.call(a.Call).preStop || (c.running() && (code != codes.OK || c.hookDoneAt == never)) {
			w.fail("never a lie", "call %d is answered with the result of a hook that has not run", a.Call)
		}
		recorded(a.Container, journal.Answered)
	case machine.Release:
		call, id := w.call(a.Call), ""
		if call.container != nil {
			id = call.container.id
		}
		longest := grace.Clamp(call.timeout)
		if call.isStop() {
			longest += int64((w.allowance(call.container) + s - 1) / s)
		}
		if call.released || a.Timeout > longest || a.Timeout < 0 {
			w.fail("invisible", "call %d is released again, or with %d s for %d", a.Call, a.Timeout, call.timeout)
		}
		if w.now > call.arrived || a.Timeout != call.timeout {
			recorded(id, journal.Held, journal.Changed)
		}
	}
}

func (w *world) isTrue(r journal.Record, actions []machine.Action) bool {
	c := w.withID(r.ContainerID)
	if r.Sent != nil && !slices.ContainsFunc(actions, func(action machine.Action) bool {
		release, isRelease := action.(machine.Release)
		return action == machine.Signal{Container: r.ContainerID, Timeout: *r.Sent} || (isRelease && release.Timeout == *r.Sent)
	}) {
		return false
	}
	if r.Event == journal.Overran {
		return (c.diedAt-r.Deadline.Sub(epoch)-time.Duration(r.OverranSeconds*float64(s))).Abs() < exact && w.allowance(c) > 0 &&
			(r.Deadline.Sub(epoch) >= w.deadline(c)-rounding || w.meddled())
	}
	switch r.Code {
	case journal.AwaitedExit:
		return slices.ContainsFunc(w.runs, func(other *container) bool { return other.Name == r.WaitedFor && !other.running() })
	case journal.HookFinished:
		return c.hookDoneAt != never || c.Hook == sleepHook
	case journal.HookFailed: // no hook here fails, but the runtime may be slow to tell of an exit
		return !c.running()
	case journal.KilledAfterHold:
		return c.death == bySigkill
	case journal.HookCutAfterHold:
		return c.hookDoneAt == never || c.hookDoneAt >= c.termAt
	case journal.SignDeleted:
		return w.deletedAt != never
	case journal.SignStoppedTogether:
		return w.isEnding() || w.meddled()
	case journal.AppStoppedListening:
		return w.stranded(c)
	case journal.ProxyDrainBegun:
		return c.sentClientsAway
	case journal.DrainChatter:
		return w.Chatter && w.now >= w.deletedAt+longestChatter
	case journal.TrafficCeased:
		return w.now >= w.trafficUntil() || !w.Kernel || !c.running() || c.termAt != never || w.apiGrace == 0
	}
	return r.Event != journal.Unheard || c.termAt < c.DeafUntil || w.now < c.DeafUntil
}
