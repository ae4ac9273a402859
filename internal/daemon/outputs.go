package daemon

import (
	"fmt"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/metrics"
	"github.com/crishim/crishim/internal/node/watch"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/stop/machine"
	"github.com/crishim/crishim/internal/stop/runner"
)

// openOutputs sets up all that records go to. None of it can block a call.
func (d *Daemon) openOutputs() {
	d.logQueue = journal.NewQueue(d.options.Log, func(error) {})
	d.log = journal.NewLogger(d.logQueue, d.options.LogLevel)

	d.journal = journal.NewWriter(d.options.CallLog, func(err error) {
		d.log.Warn("the call log cannot be written", zap.Error(err))
	})
	if d.options.MetricsAddress != "" {
		d.metrics = metrics.New(d.metricsWithModes)
	}
	if d.options.Kubeconfig != "" {
		d.api = watch.NewClient(d.options.Kubeconfig)
		d.events = watch.NewEvents(d.api, d.options.NodeName, func(err error) {
			d.log.Warn("Events cannot be posted", zap.Error(err))
		})
	}
}

func (d *Daemon) record(r journal.Record) {
	if r.Time.IsZero() {
		r.Time = time.Now()
	}
	if !d.custody.Writes(r) {
		return
	}
	d.journal.Append(r)
	if entry := d.log.Check(r.Level(), string(r.Event)); entry != nil {
		entry.Write(zap.Inline(r))
	}
	if d.metrics != nil {
		d.metrics.Record(r)
	}
	if notice, ok := noticeOf(r); ok && d.events != nil {
		d.events.Post(notice)
	}
}

// finished hears of every call, so it must cost nothing while its outputs are off.
func (d *Daemon) finished(method string, code codes.Code, took time.Duration) {
	if d.metrics != nil {
		d.metrics.Call(method, code, took)
	}
	if entry := d.log.Check(zap.DebugLevel, "call"); entry != nil {
		entry.Write(zap.String("method", method), zap.Stringer("code", code), zap.Duration("seconds", took))
	}
}

func (d *Daemon) panicked(p proxy.Panic) {
	d.log.Error("panic", zap.String("layer", p.Layer), zap.String("cause", p.Cause), zap.String("stack", p.Stack))
	reason := "panicked; its calls were forwarded untouched"
	if p.TurnedOff {
		reason = fmt.Sprintf("panicked %d times, and is off until crishim restarts", proxy.MaxPanics)
	}
	d.record(journal.Record{Event: journal.Warning, Rule: p.Layer, Reason: reason})
	if d.metrics != nil {
		d.metrics.Panic(p.Layer)
	}
}

const harmEvent = "KilledAfterHold"

// warningEvents has the Event's reason for each warning that is posted.
var warningEvents = map[journal.Code]string{
	journal.KilledAfterHold:  harmEvent,
	journal.HookCutAfterHold: harmEvent,
	journal.DrainCutShort:    "DrainCutShort",
}

// noticeOf picks the records that a pod's owners should see in kubectl describe.
func noticeOf(r journal.Record) (watch.Notice, bool) {
	n := watch.Notice{Namespace: r.Namespace, Pod: r.Pod, UID: r.UID}
	switch {
	case r.Observed || r.UID == "":
		return n, false
	case r.Rule == runner.BadAnnotation:
		n.Reason, n.Message, n.Key = "BadAnnotation", r.Reason, r.Reason
		return n, true
	case r.Event == journal.Warning && warningEvents[r.Code] != "":
		n.Reason, n.Message, n.Key = warningEvents[r.Code], r.Reason, string(r.Code)+r.Container
		if r.Container != "" {
			n.Message = "Container " + r.Container + ": " + r.Reason
		}
		if n.Reason == harmEvent { // the agent tells of it too
			n.Name, n.Message = api.HarmEventName(r.Pod, r.UID), n.Message+"."+api.SeeExplain(display.Text(r.PodName()))
		}
		return n, true
	case !r.Intervened():
		return n, false
	}
	switch r.LimitedBy {
	case machine.ClampGrace, machine.HugeGrace:
		n.Reason = "GraceClamped"
	case machine.ShortenedGrace, machine.ForceDelete, machine.EarliestDeadline:
		n.Reason = "DeadlineShortened"
	default:
		return n, false
	}
	n.Key = r.LimitedBy + r.Container
	n.Message = fmt.Sprintf("Rule %s gives container %s until %s to stop", r.LimitedBy, r.Container, r.Deadline.UTC().Format(time.RFC3339))
	return n, !r.Deadline.IsZero()
}
