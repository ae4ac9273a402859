package main

import (
	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/daemon"
)

func restartCommand() *cobra.Command {
	var listen string
	var wait bool
	command := &cobra.Command{
		Use:   "restart",
		Short: "Start a new process beside the running one, and fail no call",
		Long: `Have systemd start a new process, which takes over at once. The old one finishes
the pods that are starting or ending, and exits. This takes up a new program or
new flags, and ends a plain relay. If the new process cannot serve, the old one
goes on, and this fails.

A release that cannot hand over is asked to exit once no start, hook or stop is
in flight, and crishim status shows the restart as pending until then.`,
		Example: "  crishim restart\n  crishim restart --wait",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return daemon.Restart(command.Context(), listen, wait)
		},
	}
	addListenFlag(command, &listen)
	command.Flags().BoolVar(&wait, "wait", false, "also wait for a restart that is pending")
	return command
}
