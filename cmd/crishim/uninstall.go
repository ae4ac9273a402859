package main

import (
	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/install"
)

func uninstallCommand() *cobra.Command {
	var options install.Options
	command := &cobra.Command{
		Use:         "uninstall",
		Short:       "Point the kubelet back at its runtime, and stop crishim",
		Long:        "Restore the kubelet's files, restart it, and stop crishim.\nIt names the pods that the restart would harm, and goes on: to see them first, use --dry-run.",
		Example:     "  crishim uninstall --dry-run\n  crishim uninstall --purge",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{cli.WindsDown: "true"},
		RunE: func(command *cobra.Command, _ []string) error {
			host, err := hostToChange(command, options)
			if err != nil {
				return err
			}
			return tellInstaller(host.Uninstall(command.Context(), options))
		},
	}
	addChangeFlags(command, &options)
	command.Flags().BoolVar(&options.Purge, "purge", false, "remove the call log and the configuration too")
	command.Flags().BoolVar(&options.SparePods, "spare-pods", false, "change nothing if the kubelet's restart would reject a pod")
	return command
}
