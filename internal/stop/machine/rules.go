package machine

import (
	"slices"
	"time"
)

// The machine's rules. Each has a file, and docs/rules.md says what it fixes.
const (
	StopOrder        = "stop-order"
	SilentHooks      = "silent-hooks"
	NativeOrder      = "native-order"
	StrandedSidecars = "stranded-sidecars"
	StopOnCompletion = "stop-on-completion"
	ClampGrace       = "clamp-grace"
	EarliestDeadline = "earliest-deadline"
	ShortenedGrace   = "shortened-grace"
	ForceDelete      = "force-delete"
	HungPreStop      = "hung-prestop"
	HungPostStart    = "hung-poststart"
	HugeGrace        = "huge-grace"
	SandboxGuard     = "sandbox-guard"
	LateKubelet      = "late-kubelet"
	Drain            = "drain"
	DeliverSigterm   = "deliver-sigterm"
	Overtime         = "overtime"
)

// Rules lists them all.
var Rules = []string{
	StopOrder, SilentHooks, NativeOrder, StrandedSidecars, StopOnCompletion, ClampGrace, EarliestDeadline,
	ShortenedGrace, ForceDelete, HungPreStop, HungPostStart, HugeGrace, SandboxGuard,
	LateKubelet, Drain, DeliverSigterm, Overtime,
}

// row is one rule's answer to one question about a container. It is asked only
// while the rule is on, and its zero value means that the rule has nothing to say.
type row[Answer any] struct {
	rule string
	ask  func(view, container) Answer
}

var (
	// deadlines cut a container's grace short. The earliest counts, and crishim
	// takes the stop over if no caller has come by its last call.
	deadlines []row[time.Time]
	// takeovers say when crishim sees a stop through by itself. The first that is due counts.
	takeovers []row[takeover]
	// holds keep back a SIGTERM, and a preStop hook that may end its container.
	// The first that has not run out counts.
	holds []row[hold]
	// sandboxHolds say until when a running container keeps StopPodSandbox back. The first that answers counts.
	sandboxHolds []row[time.Time]
)

// The tables are filled here because their rules ask questions that read them.
func init() {
	deadlines = []row[time.Time]{
		{ShortenedGrace, shortenedGrace},
		{ForceDelete, forceDelete},
		{ClampGrace, clampGrace},
	}
	takeovers = []row[takeover]{
		{SandboxGuard, resumeAfterRestart},
		{EarliestDeadline, finishAbandonedStop},
		{StopOrder, repeatForSidecar},
		{NativeOrder, repeatForNativeSidecar},
		{HungPreStop, hungPreStop},
		{ShortenedGrace, lastCallOf(ShortenedGrace)},
		{ForceDelete, lastCallOf(ForceDelete)},
		{ClampGrace, lastCallOf(ClampGrace)},
		{HungPostStart, hungPostStart},
		{LateKubelet, lateKubelet},
		{StrandedSidecars, strandedSidecar},
		{StopOnCompletion, stopOnCompletion},
	}
	holds = []row[hold]{
		{Drain, drain},
		{Drain, keepHeadStart},
		{StopOrder, awaitProxyDrain},
		{StopOrder, stopOrder},
		{StopOrder, finishAnswers},
		{NativeOrder, nativeOrder},
		{StrandedSidecars, strandedOrder},
		{SilentHooks, silentHooks},
		{StopOrder, lastLines},
	}
	sandboxHolds = []row[time.Time]{
		{HugeGrace, hugeGrace},
		{SandboxGuard, sandboxGuard},
	}
}

// RuleSet is a set of Rules.
type RuleSet uint32

// Select returns the rules for which on is true.
func Select(on func(rule string) bool) (set RuleSet) {
	for i, rule := range Rules {
		if on(rule) {
			set |= 1 << i
		}
	}
	return set
}

// On reports whether rule is in the set.
func (s RuleSet) On(rule string) bool {
	i := slices.Index(Rules, rule)
	return i >= 0 && s&(1<<i) != 0
}

// without returns what would be so if one rule were off.
func (v view) without(rule string) view {
	v.Rules &^= 1 << slices.Index(Rules, rule)
	return v
}
