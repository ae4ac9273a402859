package main

import (
	"bytes"
	"cmp"
	"os"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/story"
)

// reportMemory makes the collector work harder, and not the node, on a log that fills all of a report's bounds.
const reportMemory = 72 << 20

func reportCommand() *cobra.Command {
	var (
		stateDir, output, page, namespace string
		since                             time.Time
	)
	command := &cobra.Command{
		Use:   "report",
		Short: "Rank workloads by what they lose, and say what enforcing would do",
		Example: `  crishim report --since 7d
  crishim report --html report.html`,
		Args: func(command *cobra.Command, args []string) error {
			if page == "-" { // a bare --html leaves its file as an argument
				return cobra.MaximumNArgs(1)(command, args)
			}
			return cobra.NoArgs(command, args)
		},
		RunE: func(command *cobra.Command, args []string) error {
			report, err := makeReport(command, stateDir, namespace, since)
			if err != nil {
				return err
			}
			if report.LeftOut > 0 {
				command.PrintErrf("crishim: workloads left out, for those that lose more: %d. Narrow it with --namespace or --since\n", report.LeftOut)
			}
			switch page = cmp.Or(append(args, page)...); {
			case page == "-":
				return report.WriteHTML(command.OutOrStdout())
			case page != "":
				var html bytes.Buffer
				if err := report.WriteHTML(&html); err != nil {
					return err
				}
				return os.WriteFile(page, html.Bytes(), 0o644)
			case output == "json":
				return printJSON(command.OutOrStdout(), report.Workloads())
			}
			p := display.NewPrinter(command.OutOrStdout())
			report.Print(p)
			return p.Err()
		},
	}
	flags := command.Flags()
	addStateDirFlag(command, &stateDir)
	addOutputFlag(command, &output)
	flags.StringVar(&page, "html", "", "write one self-contained page, with timelines, to this `file` or to standard output")
	flags.Lookup("html").NoOptDefVal = "-"
	flags.StringVarP(&namespace, "namespace", "n", "", "only this namespace")
	flags.Var(timeFlag{&since}, "since", "only from this time or age on, such as 7d")
	return command
}

func makeReport(command *cobra.Command, stateDir, namespace string, since time.Time) (*story.Report, error) {
	// longestEnding is how far before since the log is read, for the start of what ended after it.
	const longestEnding = 6 * time.Hour
	filter, report := journal.Filter{Namespace: namespace}, &story.Report{}
	if !since.IsZero() {
		filter.Since = since.Add(-longestEnding)
	}
	builder := story.NewBuilder(story.Options{Now: time.Now(), Since: since}, report.Add)
	reader := journal.NewReader(stateDir)
	reader.Since, reader.Keep = filter.Since, func(line []byte) bool {
		// Repeated removals are much of a log, and no part of a report.
		return filter.MayMatch(line) && string(journal.Line(line).Field("rule")) != "remove-once"
	}
	debug.SetMemoryLimit(reportMemory)
	err := readJournal(command, reader, func(r journal.Record) error {
		if filter.Match(r) || r.Event == journal.ClockStepped {
			builder.Add(r)
		}
		return nil
	})
	builder.Flush()
	return report, err
}
