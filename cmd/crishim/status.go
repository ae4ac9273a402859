package main

import (
	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/display"
)

func statusCommand() *cobra.Command {
	var listen, stateDir, output string
	command := &cobra.Command{
		Use:     "status",
		Short:   "Show the running proxy's health, and the pods that are ending now",
		Long:    "Show the running proxy's health, and the pods that are ending now. It exits with 3 when unhealthy.",
		Example: "  crishim status\n  crishim status -o json | jq .ending",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			fetch, where := daemon.FetchStatus, listen
			if stateDir != "" {
				fetch, where = daemon.FetchSharedStatus, stateDir
			}
			status, err := fetch(command.Context(), where)
			if err != nil {
				return cli.Unhealthy("%w", err)
			}
			if output == "json" {
				err = cli.PrintJSON(command.OutOrStdout(), status)
			} else {
				err = cli.PrintStatus(display.NewPrinter(command.OutOrStdout()), status)
			}
			if err == nil && len(status.Problems) > 0 {
				return cli.Unhealthy("unhealthy")
			}
			return err
		},
	}
	addListenFlag(command, &listen)
	command.Flags().StringVar(&stateDir, "state-dir", "", "ask the crishim that uses this state folder instead, as its agent does")
	command.MarkFlagsMutuallyExclusive("listen", "state-dir")
	cli.AddOutputFlag(command, &output)
	return command
}
