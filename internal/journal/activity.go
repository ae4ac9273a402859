package journal

import "github.com/crishim/crishim/internal/api"

// When an Activity record was taken.
const (
	BeforeDeadline  = api.BeforeDeadline
	BeforeProbeStop = api.BeforeProbeStop
	// The exec probe named in Probe was long past its timeout, which is in Asked. Processes has
	// only those that keep its output open.
	ProbeHangs Code = "probe-hangs"
)

// What before-kill did, in an Originated record. It has a Deadline if it came before a kill, and none before a probe's stop.
const (
	SentBeforeKillSignal Code = "before-kill-signal"
	RanBeforeKillCommand Code = "before-kill-command"
)
