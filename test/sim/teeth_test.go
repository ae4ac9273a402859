package sim

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/order"
	"github.com/crishim/crishim/internal/stop/machine"
)

// each replaces the actions of one type, and drops those for which spoil returns nil.
func each[A machine.Action](spoil func(A) machine.Action) Sabotage {
	return Sabotage{Spoil: func(o *machine.Outcome) {
		for i, action := range o.Actions {
			if a, ok := action.(A); ok {
				o.Actions[i] = spoil(a)
			}
		}
		o.Actions = slices.DeleteFunc(o.Actions, func(a machine.Action) bool { return a == nil })
	}}
}

func dropAll[A machine.Action]() Sabotage { return each(func(A) machine.Action { return nil }) }

func recode(from, to journal.Code) Sabotage {
	return Sabotage{Spoil: func(o *machine.Outcome) {
		for i, record := range o.Records {
			if record.Code == from {
				o.Records[i].Code = to
			}
		}
	}}
}

func withoutReserves(facts *machine.Facts) {
	cfg := config.Default()
	cfg.GraceMax, cfg.Reserves = facts.Ceiling, map[string]time.Duration{"fluentd": 0, "istio-proxy": 0}
	facts.Settings, _ = machine.SettingsFor(facts.Pod, cfg)
}

func withHarmlessHooks(facts *machine.Facts) {
	facts.Pod.Containers = slices.Clone(facts.Pod.Containers)
	for i := range facts.Pod.Containers {
		facts.Pod.Containers[i].ExecHook = order.OnlyWaits
	}
}

func withoutExitTimes(facts *machine.Facts) {
	facts.Pod.Containers = slices.Clone(facts.Pod.Containers)
	for i := range facts.Pod.Containers {
		facts.Pod.Containers[i].Finished = epoch
	}
}

// TestTeeth breaks crishim on purpose, in each rule and each kind of action, and
// expects the simulation to notice. Where a promise is named, that one must.
func TestTeeth(t *testing.T) {
	type test struct {
		Sabotage
		promise string
	}
	tests := map[string]test{
		"timeouts round down": {each(func(release machine.Release) machine.Action {
			release.Timeout = max(release.Timeout-1, min(release.Timeout, 1))
			return release
		}), ""},
		"own stops kill at once": {each(func(signal machine.Signal) machine.Action { return machine.Signal{Container: signal.Container} }), ""},
		"no kill at the deadline": {each(func(signal machine.Signal) machine.Action {
			if signal.Timeout == 0 {
				return nil
			}
			return signal
		}), ""},
		"no hook is run":                   {dropAll[machine.RunHook](), "never worse"},
		"no proxy is drained":              {dropAll[machine.DrainProxy](), "no request lost"},
		"a stranded proxy is held":         {Sabotage{Mislead: func(f *machine.Facts) { f.Traffic.Stranded = nil }}, "no request lost"},
		"an app outruns its proxy's drain": {Sabotage{Mislead: func(f *machine.Facts) { f.Traffic.InUse = nil }}, "no request lost"},
		"chatter holds for ever":           {Sabotage{Mislead: func(f *machine.Facts) { f.Traffic.NoWorkFor = 0 }}, "never late"},
		"a drain has no floor":             {Sabotage{Mislead: func(f *machine.Facts) { f.Drain.Floor = 0 }}, "no request lost"},
		"no hook is shared":                {dropAll[machine.ShareHook](), ""},
		"no signal is delivered":           {dropAll[machine.Deliver](), "never late"},
		"no signal is repeated":            {dropAll[machine.Repeat](), "never late"},
		"sidecars keep no reserve":         {Sabotage{Mislead: withoutReserves}, "never worse"},
		"no hook is held":                  {Sabotage{Mislead: withHarmlessHooks}, "in order"},
		"nothing is recorded":              {Sabotage{Spoil: func(o *machine.Outcome) { o.Records = nil }}, "on record"},
		"a kill is not owned up to":        {recode(journal.KilledAfterHold, ""), "never worse"},
		"giving up is called an end":       {recode(journal.ReserveReached, journal.AwaitedExit), "never a lie"},
		"a cut hook is called whole":       {recode(journal.HookCutOff, journal.HookFinished), "never a lie"},
		"a limit is called quiet":          {recode(journal.DrainLimit, journal.TrafficCeased), "never a lie"},
		"overtime is endless": {each(func(release machine.Release) machine.Action {
			if release.Timeout > 2 {
				release.Timeout += 5
			}
			return release
		}), "invisible"},
		"a shipper is not waited for": {Sabotage{Mislead: withoutExitTimes}, "in order"},
		"timers are late": {Sabotage{Spoil: func(o *machine.Outcome) {
			if !o.Wake.IsZero() {
				o.Wake = o.Wake.Add(time.Second)
			}
		}}, ""},
	}
	for _, rule := range machine.Rules {
		tests[rule+" is off"] = test{Sabotage: Sabotage{Off: rule}}
	}
	var histories []History // shared, since drawing one costs more than playing it
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			for seed := range 20000 {
				if seed == len(histories) {
					histories = append(histories, Histories.Example(seed))
				}
				_, err := Run(histories[seed], test.Sabotage)
				if err == nil || !strings.HasPrefix(err.Error(), test.promise) {
					continue
				}
				if _, sound := Run(histories[seed], Sabotage{}); sound == nil {
					caught, _, _ := strings.Cut(err.Error(), "\n")
					t.Logf("history %d: %s", seed, caught)
					return
				}
			}
			t.Error("no history caught it")
		})
	}
}
