package main

import (
	"bufio"
	"errors"
	"io"
	"runtime/debug"
	"slices"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/history"
	"github.com/crishim/crishim/internal/report"
)

// reportMemory makes the collector work harder, and not the node, on a log that fills all of a report's bounds.
const reportMemory = 72 << 20

func reportCommand() *cobra.Command {
	var (
		options cli.Report
		sources history.Sources
	)
	command := &cobra.Command{
		Use:   "report",
		Short: "Rank workloads by what they lose, and say what enforcing would do",
		Example: `  crishim report --since 7d
  crishim report --html report.html
  crishim report --from endings.jsonl --from nodes/
  kubectl get podendings -A -o json | crishim report --from - --fail-on killed,late-requests`,
		RunE: func(command *cobra.Command, _ []string) error {
			if len(sources.From) == 0 {
				debug.SetMemoryLimit(reportMemory)
			}
			// That is what a pipe from a command that has failed looks like, and it must not pass.
			if options.Gates() && slices.Contains(sources.From, "-") {
				in := bufio.NewReader(sources.Stdin)
				if _, err := in.Peek(1); errors.Is(err, io.EOF) {
					return errors.New("standard input is empty, so --fail-on has nothing to judge")
				}
				sources.Stdin = in
			}
			var summary report.Report
			options.NoActivity = true
			err := sources.Each(options.Scope, summary.Add)
			if cli.TellSkipped(command, sources.Skipped); err != nil {
				return err
			}
			if sources.ReadPodEndings {
				summary.Caveats = append(summary.Caveats, "Counts from PodEndings are too low: a workload keeps only a few, and none of a clean ending that crishim left alone.")
			}
			return options.Print(command, &summary)
		},
	}
	options.AddFlags(command)
	addSourceFlags(command, &sources)
	command.Flags().StringVarP(&options.Namespace, "namespace", "n", "", "only this namespace")
	return command
}
