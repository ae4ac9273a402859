package diagnose

import (
	"slices"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/stop/machine"
)

// traffic is what matters of a pod's Traffic record.
type traffic struct {
	late, cut int64
	// lost says that the late requests are known to have been refused.
	lost bool
	// takers names the containers that take the pod's requests.
	takers []string
}

func trafficOf(r *journal.Record) traffic {
	return traffic{late: r.Count, cut: r.Cut, lost: r.Code == journal.RequestsLost, takers: r.TakeRequests}
}

var lateRequests = firstOf{{
	kind: api.KindLateRequests,
	test: func(d *diagnosis, _ *run) bool { return d.traffic.late > 0 && d.traffic.lost },
	says: func(d *diagnosis, _ *run) string {
		return "At least " + display.Count(d.traffic.late, "request") + " arrived after the app had closed its port, which refused them"
	},
	advice: drainAdvice,
}, {
	kind: api.KindLateRequests,
	test: func(d *diagnosis, _ *run) bool { return d.traffic.late > 0 },
	says: func(d *diagnosis, _ *run) string {
		return display.Count(d.traffic.late, "request") + " arrived after the app's SIGTERM"
	},
	advice: drainAdvice,
}}

var cutRequests = firstOf{{
	kind: api.KindCutRequests,
	test: func(d *diagnosis, _ *run) bool { return d.traffic.cut > 0 },
	says: func(d *diagnosis, _ *run) string {
		return "At least " + display.Count(d.traffic.cut, "connection") + " had a request in flight, which was cut with no answer"
	},
	advice: drainAdvice,
}}

func drainAdvice(d *diagnosis, _ *run) api.Advice {
	// A namespace's drain leaves alone a container that has a hook of its own.
	leftAlone := d.mode == "enforce" && slices.ContainsFunc(d.final, func(r *run) bool {
		return r.app() && r.hookKind == "exec" && !slices.ContainsFunc(r.changes, byDrain)
	})
	if d.asksFor(machine.Drain) && !leftAlone {
		return checkDrain.with()
	}
	return askForDrain.patching(annotate(object{"crishim.io/drain": "true"}))
}

func byDrain(c change) bool { return c.rule == machine.Drain }

// drainGain says what a drain would have saved, and is empty if nothing.
func (d *diagnosis) drainGain() string {
	lost := d.traffic.late + d.traffic.cut
	if lost == 0 || slices.ContainsFunc(d.allChanges(), func(c change) bool { return byDrain(c) && !c.observed }) {
		return ""
	}
	gain := "drain would have held SIGTERM for at least " + display.Count(lost, "request")
	if !d.asksFor(machine.Drain) {
		gain += ", if the pod asked for it"
	}
	return gain
}
