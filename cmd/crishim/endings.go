package main

import (
	"bufio"
	"cmp"
	"errors"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/history"
)

func endingsCommand() *cobra.Command {
	var (
		scope   history.Scope
		query   cli.Explain
		sources history.Sources
	)
	command := &cobra.Command{
		Use:   "endings [NAMESPACE/NAME]",
		Short: "Print each ending as one JSON line",
		Long: `Print each ending as one JSON line, which explain and report read with --from.
With an argument, print only the few that explain would choose from.`,
		Example: `  crishim endings --since 1d
  crishim endings shop/deployment/web`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) (err error) {
			debug.SetMemoryLimit(reportMemory)
			out := bufio.NewWriter(command.OutOrStdout())
			encoder := display.NewJSONEncoder(out)
			var printErr error
			printLine := func(e api.Ending) {
				if scope.Has(e) {
					printErr = cmp.Or(printErr, encoder.Encode(e))
				}
			}
			switch {
			case len(args) == 1:
				query.Namespace = scope.Namespace
				err = eachFound(&sources, &query, args[0], printLine)
			case query.UID != "" || !query.At.IsZero():
				return cli.UsageError("--uid and --at choose among the endings of a pod or workload: name one")
			default:
				err = sources.Each(scope, printLine)
			}
			cli.TellSkipped(command, sources.Skipped)
			return errors.Join(err, cmp.Or(printErr, out.Flush()))
		},
	}
	query.AddQueryFlags(command)
	cli.AddSinceFlag(command, &scope)
	addStateDirFlag(command, &sources.StateDir)
	command.Flags().StringVarP(&scope.Namespace, "namespace", "n", "", "only this namespace")
	return command
}

func eachFound(sources *history.Sources, query *cli.Explain, typed string, visit func(api.Ending)) error {
	if err := query.Complete(typed); err != nil {
		return err
	}
	search, _, err := sources.Search(&query.Query)
	for _, e := range search.Found() {
		visit(e)
	}
	return err
}
