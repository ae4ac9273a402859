package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/daemon"
)

func restartCommand() *cobra.Command {
	var listen string
	var wait bool
	command := &cobra.Command{
		Use:   "restart",
		Short: "Restart the service as soon as that fails no start, hook or stop",
		Long: `Restart crishim.service as soon as that fails no start, hook or stop. This takes
up a new program or new flags, and ends a plain relay. It returns at once, and
crishim status shows the restart as pending until it is done.`,
		Example: "  crishim restart\n  crishim restart --wait",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if wait {
				return daemon.Restart(command.Context(), listen)
			}
			program, err := os.Executable()
			if err != nil {
				return err
			}
			return daemon.AskRestart(command.Context(), listen, program)
		},
	}
	addListenFlag(command, &listen)
	command.Flags().BoolVar(&wait, "wait", false, "return only when the new process answers")
	return command
}
