package sim

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"github.com/crishim/crishim/internal/ending"
)

// TestMain sets defaults, which -rapid.seed and -rapid.checks override.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "10000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// script writes a history with a line for each container and event.
func script(h History) []byte {
	var document yaml.Node
	_ = document.Encode(h)
	for _, value := range document.Content {
		for _, item := range value.Content {
			item.Style = yaml.FlowStyle
		}
	}
	text, _ := yaml.Marshal(&document)
	return text
}

// TestHistories leaves a failure, shrunk, in testdata/failed.yaml. Give that a
// name, and TestScripts keeps it.
func TestHistories(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := Histories.Draw(t, "history")
		if err := Run(h, Sabotage{}); err != nil {
			_ = os.WriteFile("testdata/failed.yaml", script(h), 0o644)
			t.Fatalf("\n%s\n%v", script(h), err)
		}
	})
}

func TestScripts(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.yaml")
	if len(files) == 0 {
		t.Fatal("there are no scripts")
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			text, err := os.Open(file)
			if err != nil {
				t.Fatal(err)
			}
			defer text.Close()
			var h History
			decoder := yaml.NewDecoder(text)
			decoder.KnownFields(true)
			if err := decoder.Decode(&h); err != nil {
				t.Fatal(err)
			}
			if err := Run(h, Sabotage{}); err != nil {
				t.Error(err)
			}
		})
	}
}

func eachAction(spoil func(ending.Action) ending.Action) func(*ending.Outcome) {
	return func(o *ending.Outcome) {
		for i, action := range o.Actions {
			o.Actions[i] = spoil(action)
		}
		o.Actions = slices.DeleteFunc(o.Actions, func(a ending.Action) bool { return a == nil })
	}
}

// TestTeeth breaks each rule on purpose, and expects a promise to catch it.
func TestTeeth(t *testing.T) {
	sabotages := map[string]Sabotage{
		"timeouts round down": {Spoil: eachAction(func(a ending.Action) ending.Action {
			if release, ok := a.(ending.Release); ok && release.Timeout > 1 {
				release.Timeout--
				return release
			}
			return a
		})},
		"own stops kill at once": {Spoil: eachAction(func(a ending.Action) ending.Action {
			if signal, ok := a.(ending.Signal); ok {
				return ending.Signal{Container: signal.Container}
			}
			return a
		})},
		"no kill at the deadline": {Spoil: eachAction(func(a ending.Action) ending.Action {
			if signal, ok := a.(ending.Signal); ok && signal.Timeout == 0 {
				return nil
			}
			return a
		})},
		"nothing is recorded": {Spoil: func(o *ending.Outcome) { o.Records = nil }},
		"timers are late": {Spoil: func(o *ending.Outcome) {
			if !o.Wake.IsZero() {
				o.Wake = o.Wake.Add(time.Second)
			}
		}},
	}
	for _, rule := range ending.Rules {
		sabotages[rule+" is off"] = Sabotage{Off: rule}
	}
	for name, sabotage := range sabotages {
		t.Run(name, func(t *testing.T) {
			for seed := range 20000 {
				if h := Histories.Example(seed); Run(h, sabotage) != nil && Run(h, Sabotage{}) == nil {
					caught, _, _ := strings.Cut(Run(h, sabotage).Error(), "\n")
					t.Logf("history %d: %s", seed, caught)
					return
				}
			}
			t.Error("no history caught it")
		})
	}
}
