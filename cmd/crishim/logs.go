package main

import (
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/history"
	"github.com/crishim/crishim/internal/journal"
)

func logsCommand() *cobra.Command {
	var (
		options    cli.Logs
		stateDir   string
		whileStdin bool
	)
	command := &cobra.Command{
		Use:   "logs",
		Short: "Print the call log",
		Example: `  crishim logs --pod shop/web-0
  crishim logs --rule stop-order --since 1h --follow
  crishim logs -o json | jq 'select(.exitCode == 137)'`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := options.Complete(); err != nil {
				return err
			}
			printer := options.Printer(command.OutOrStdout(), false)
			visit := func(r journal.Record) error {
				if r.Event == journal.ClockStepped { // times on its two sides cannot be compared
					if err := printer.Flush(); err != nil {
						return err
					}
				}
				if !options.Match(r) {
					return nil
				}
				return printer.Add(r)
			}
			reader := journal.NewReader(stateDir)
			defer func() {
				reader.Close()
				cli.TellSkipped(command, history.Skipped{Damaged: reader.Damaged, Newer: reader.Newer})
			}()
			if reader.Keep, reader.Since = options.MayMatch, options.Since; options.Follow {
				ctx, stop := context.WithCancel(command.Context())
				defer stop()
				if whileStdin {
					go func() { _, _ = io.Copy(io.Discard, command.InOrStdin()); stop() }()
				}
				return printer.Follow(ctx, func() error { return reader.Read(visit) })
			}
			return errors.Join(reader.Read(visit), printer.Flush())
		},
	}
	options.AddFlags(command)
	addStateDirFlag(command, &stateDir)
	command.Flags().StringVarP(&options.Namespace, "namespace", "n", "", "only this namespace")
	// A runtime lets an exec run on when its client has gone.
	command.Flags().BoolVar(&whileStdin, "while-stdin", false, "with --follow, stop when standard input closes")
	_ = command.RegisterFlagCompletionFunc("pod", completePods(&stateDir))
	return command
}
