package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/keptlogs"
)

func printKeptLogs(p *display.Printer, ending api.Ending, entries []keptlogs.Entry) {
	if len(entries) == 0 && ending.Outcome == api.UnderWay {
		p.Line("\nNo logs are kept of this pod yet.")
	} else if len(entries) == 0 {
		p.Line("\nNo logs are kept of this pod. %s", `With crishim.io/keep-logs: "true" they are, for a week, of a container that ends badly.`)
	}
	for _, e := range entries {
		if e.Dump != nil {
			printDump(p, e)
		} else {
			printRun(p, e)
		}
	}
}

func printRun(p *display.Printer, e keptlogs.Entry) {
	printOutput(p, fmt.Sprintf("The last log of %s, which exited with code %d at %s", e.Container, e.ExitCode, display.Time(e.Exit)), strings.Join(e.Lines, "\n"))
	if e.LogError != "" {
		p.Line("  It could not be read: %s", e.LogError)
	}
	if e.TerminationMessage != "" {
		printOutput(p, "Its termination message", e.TerminationMessage)
	}
	for _, what := range slices.Sorted(maps.Keys(e.Outputs)) {
		printOutput(p, "The output of its failed "+what, e.Outputs[what])
	}
}

func printDump(p *display.Printer, e keptlogs.Entry) {
	before := "before it was stopped for its probe"
	if e.Dump.AtDeadline {
		before = "just before its deadline"
	}
	title := fmt.Sprintf("What %s printed for %s at %s, %s", e.Container, cmp.Or(e.Dump.Signal, "its before-kill command"), display.Time(e.Exit), before)
	switch printOutput(p, title, e.Dump.Output); {
	case e.Dump.Error != "":
		p.Line("  It failed: %s", e.Dump.Error)
	case e.Dump.Cut:
		p.Line("  Only the first %s are kept.", display.Bytes(int64(len(e.Dump.Output))))
	case e.Dump.Output == "":
		p.Line("  It printed nothing in time.")
	}
}

func printOutput(p *display.Printer, title, output string) {
	p.Line("\n%s", p.Paint(display.Cyan, title))
	for line := range strings.Lines(output) {
		p.Line("  %s", strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "    ")) // stack traces are indented with tabs
	}
}
