package terminate

import "slices"

// The machine's rules. docs/rules.md says what each one fixes.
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
)

// Rules lists them all.
var Rules = []string{
	StopOrder, SilentHooks, NativeOrder, StrandedSidecars, StopOnCompletion, ClampGrace, EarliestDeadline,
	ShortenedGrace, ForceDelete, HungPreStop, HungPostStart, HugeGrace, SandboxGuard,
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
