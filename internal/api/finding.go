package api

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

// Finding is one thing that went wrong, and what to change for it.
type Finding struct {
	// Kind is a word that programs may match on: a CauseCode, or one of those in docs/causes.md.
	Kind      string `json:"kind"`
	Container string `json:"container,omitempty"`
	// Count is how often it happened, and At when it last did. Text is of that time.
	Count int       `json:"count"`
	At    time.Time `json:"at"`
	Text  string    `json:"text"`
	Advice
	// Hint marks what is worth a look, though nothing is known to have gone wrong.
	Hint bool `json:"hint,omitempty"`
}

// Advice is what to change. It is zero where there is nothing to advise.
type Advice struct {
	Text string `json:"advice,omitempty"`
	// Name stays the same when the words change. docs/causes.md lists the names.
	Name string `json:"adviceName,omitempty"`
	// Patch is the change as a strategic merge patch of the pod or its template, where it is one.
	Patch json.RawMessage `json:"patch,omitempty"`
}

// The kinds of finding that code outside the diagnosis treats apart.
const (
	KindKilledAfterHold  = "killed-after-hold"
	KindHookCutAfterHold = "hook-cut-after-hold"
	KindUnheard          = "unheard"
	KindWrongSignal      = "wrong-stop-signal"
	KindWorkerUnreached  = "worker-unreached"
	KindTrapWaited       = "trap-waited"
	KindKilledUnwarned   = "killed-unwarned"
	KindKilled           = "killed"
	KindLateRequests     = "late-requests"
	KindCutRequests      = "cut-requests"
	KindSidecarFirst     = "sidecar-first"
	KindOverran          = "overran"
	KindWarning          = "warning"
)

// gravest has the kinds that come before all others, in order.
var gravest = []string{
	KindKilledAfterHold, KindHookCutAfterHold, string(OutOfMemory), string(ChildOutOfMem), KindUnheard, KindWrongSignal, KindWorkerUnreached, KindTrapWaited,
	KindKilledUnwarned, KindKilled, KindLateRequests, KindCutRequests,
}

// Sentence is the text, and how often it was so.
func (f Finding) Sentence() string {
	if f.Count > 1 {
		return fmt.Sprintf("%s (%d times)", f.Text, f.Count)
	}
	return f.Text
}

// IsHarm reports whether a finding is crishim's doing.
func (f Finding) IsHarm() bool {
	return f.Kind == KindKilledAfterHold || f.Kind == KindHookCutAfterHold
}

// Gravest returns the findings that are more than hints, the gravest first.
func (e Ending) Gravest() []Finding {
	rank := func(f Finding) uint { return uint(slices.Index(gravest, f.Kind)) } // which puts -1 last
	problems := slices.DeleteFunc(slices.Clone(e.Findings), func(f Finding) bool { return f.Hint })
	slices.SortStableFunc(problems, func(a, b Finding) int { return cmp.Compare(rank(a), rank(b)) })
	return problems
}
