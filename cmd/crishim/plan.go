package main

import (
	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/cli"
)

func planCommand() *cobra.Command {
	var namespace string
	command := cli.PlanCommand("crishim", &namespace)
	command.Flags().StringVarP(&namespace, "namespace", "n", "default", "the namespace of the workloads that name none")
	return command
}
