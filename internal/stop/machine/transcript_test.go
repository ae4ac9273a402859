package machine_test

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aymanbagabas/go-udiff"

	"github.com/crishim/crishim/test/sim"
)

var update = flag.Bool("update", false, "write the transcripts again")

// TestTranscripts plays the history at the top of each file, and compares all
// that went into the machine and came out of it with the rest of the file.
func TestTranscripts(t *testing.T) {
	const divider = "----\n"
	files, _ := filepath.Glob("testdata/*.txt")
	if len(files) == 0 {
		t.Fatal("there are no transcripts")
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			input, want, _ := strings.Cut(string(text), divider)
			history, err := sim.Parse([]byte(input))
			if err != nil {
				t.Fatal(err)
			}
			got, err := sim.Transcript(history)
			if err != nil {
				t.Error(err)
			}
			if *update {
				if err := os.WriteFile(file, []byte(input+divider+got), 0o644); err != nil {
					t.Fatal(err)
				}
			} else if got != want {
				t.Errorf("if this is meant, run with -update:\n%s", udiff.Unified(file, "now", want, got))
			}
		})
	}
}
