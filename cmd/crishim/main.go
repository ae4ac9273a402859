// Command crishim is a CRI proxy that makes pods end once, in order and on time.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/display"
)

// The exit codes, beside 0.
const (
	exitFailed    = 1
	exitUsage     = 2
	exitUnhealthy = 3
	exitNotFound  = 4
)

// windsDown is the annotation of a command that has work to finish or undo
// after SIGINT or SIGTERM. Its context ends then; other commands die at once.
const windsDown = "winds-down"

// exitError is an error with an exit code of its own.
type exitError struct {
	code int
	error
}

func usageError(format string, args ...any) error {
	return exitError{exitUsage, fmt.Errorf(format, args...)}
}

func main() { os.Exit(run()) }

func run() int {
	command, err := rootCommand().ExecuteC()
	if err == nil {
		return 0
	}
	exit := exitError{code: exitUsage} // what cobra itself refuses
	errors.As(err, &exit)
	fmt.Fprintln(os.Stderr, "crishim:", display.Lines(strings.ReplaceAll(strings.TrimSpace(err.Error()), "\t", "  ")))
	if exit.code == exitUsage {
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", command.CommandPath())
	}
	return exit.code
}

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
		SilenceUsage: true, SilenceErrors: true,
	}
	root.AddCommand(serveCommand(), statusCommand(), restartCommand(), logsCommand(), explainCommand(), reportCommand(),
		doctorCommand(), installCommand(), uninstallCommand(), checkCommand(), versionCommand(), nodeInstallerCommand())
	for _, command := range root.Commands() {
		run := command.RunE
		command.RunE = func(command *cobra.Command, args []string) error {
			if command.Annotations[windsDown] != "" {
				ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
				defer stop()
				command.SetContext(ctx)
			}
			err := run(command, args)
			if err != nil && !errors.As(err, new(exitError)) {
				return exitError{exitFailed, err}
			}
			return err
		}
	}
	return root
}
