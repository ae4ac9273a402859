// Command crishim is a CRI proxy that makes pods end once, in order and on time.
package main

import (
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/cli"
)

func main() { os.Exit(cli.Run(rootCommand())) }

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "crishim",
		Short: "A CRI proxy that makes pods end once, in order and on time",
		Long: `crishim sits between the kubelet and containerd, and makes pods end once, in
order, on time and with their true exit status. It records why it did what it did.

Exit codes: 0 success, 1 failure, 2 wrong usage, 3 unhealthy, 4 no such pod.`,
		Example: `  crishim doctor                  # can this node take it?
  crishim install --mode observe  # point the kubelet at it, changing nothing yet
  crishim report                  # what would it gain?
  crishim explain shop/web-0      # why did this pod end like that?`,
	}
	sayEnd := root.PersistentFlags().Bool(cli.EndFlag, false, "for the kubectl plugin: end a whole output with a line that says so")
	_ = root.PersistentFlags().MarkHidden(cli.EndFlag)
	root.PersistentPostRunE = func(command *cobra.Command, _ []string) (err error) {
		if *sayEnd {
			_, err = io.WriteString(command.OutOrStdout(), cli.EndLine)
		}
		return err
	}
	root.AddCommand(serveCommand(), statusCommand(), restartCommand(), logsCommand(), explainCommand(), reportCommand(), endingsCommand(), planCommand(),
		doctorCommand(), installCommand(), uninstallCommand(), checkCommand(), agentCommand(), cli.VersionCommand(), nodeInstallerCommand())
	return root
}
