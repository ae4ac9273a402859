package main

import (
	"bytes"
	"cmp"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/story"
)

func reportCommand() *cobra.Command {
	var (
		stateDir, output, page string
		filter                 journal.Filter
		since                  time.Time
	)
	command := &cobra.Command{
		Use:   "report",
		Short: "Sum up how each workload shuts down, and what to set",
		Example: `  crishim report --since 7d
  crishim report --html report.html`,
		Args: func(command *cobra.Command, args []string) error {
			if page == "-" { // a bare --html leaves its file as an argument
				return cobra.MaximumNArgs(1)(command, args)
			}
			return cobra.NoArgs(command, args)
		},
		RunE: func(command *cobra.Command, args []string) error {
			var collector story.Collector
			err := readJournal(command, stateDir, false, func(r journal.Record) error {
				if filter.Match(r) {
					collector.Add(r)
				}
				return nil
			})
			if err != nil {
				return err
			}
			workloads := story.Report(slices.DeleteFunc(collector.Endings(), func(e story.Ending) bool { return e.End.Before(since) }))
			switch page = cmp.Or(append(args, page)...); {
			case page == "-":
				return story.WriteHTML(command.OutOrStdout(), workloads)
			case page != "":
				var html bytes.Buffer
				if err := story.WriteHTML(&html, workloads); err != nil {
					return err
				}
				return os.WriteFile(page, html.Bytes(), 0o644)
			case output == "json":
				return printJSON(command.OutOrStdout(), workloads)
			}
			p := display.NewPrinter(command.OutOrStdout())
			story.PrintReport(p, workloads)
			return p.Err()
		},
	}
	flags := command.Flags()
	addStateDirFlag(command, &stateDir)
	addOutputFlag(command, &output)
	flags.StringVar(&page, "html", "", "write one self-contained page, with timelines, to this `file` or to standard output")
	flags.Lookup("html").NoOptDefVal = "-"
	flags.StringVarP(&filter.Namespace, "namespace", "n", "", "only this namespace")
	flags.Var(timeFlag{&since}, "since", "only from this time or age on, such as 7d")
	return command
}
