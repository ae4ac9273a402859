package sim

import (
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"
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
	histories, counts := 0, map[Excuse]int{}
	rapid.Check(t, func(t *rapid.T) {
		h := Histories.Draw(t, "history")
		excuses, err := Run(h, Sabotage{})
		if err != nil {
			_ = os.WriteFile("testdata/failed.yaml", script(h), 0o644)
			t.Fatalf("\n%s\n%v", script(h), err)
		}
		histories++
		for _, excuse := range excuses {
			counts[excuse]++
		}
	})
	t.Logf("containers that ended worse than without crishim, in %d histories:", histories)
	for _, excuse := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%6d  %s", counts[excuse], excuse)
	}
}

func TestScripts(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.yaml")
	if len(files) == 0 {
		t.Fatal("there are no scripts")
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			h, err := Parse(text)
			if err == nil {
				_, err = Run(h, Sabotage{})
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
}
