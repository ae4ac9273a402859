// Package cli is what the commands of crishim and of its kubectl plugin share:
// exit codes, flags, and what they print.
package cli

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/history"
)

// The exit codes, beside 0.
const (
	ExitFailed    = 1
	ExitUsage     = 2
	ExitUnhealthy = 3
	ExitNotFound  = 4
)

// WindsDown is the annotation of a command that has work to finish or undo
// after SIGINT or SIGTERM. Its context ends then; other commands die at once.
const WindsDown = "winds-down"

// With the flag EndFlag, a command that succeeds prints EndLine last. That is how the plugin knows that it has a node's whole answer.
const (
	EndFlag = "say-end"
	EndLine = `{"msg":"end"}` + "\n"
)

// ExitError is an error with an exit code of its own.
type ExitError struct {
	Code int
	Err  error
}

func (e ExitError) Error() string { return e.Err.Error() }

// UsageError is for a wrong command line.
func UsageError(format string, args ...any) error {
	return ExitError{ExitUsage, fmt.Errorf(format, args...)}
}

// Unhealthy is for a problem that a command has found.
func Unhealthy(format string, args ...any) error {
	return ExitError{ExitUnhealthy, fmt.Errorf(format, args...)}
}

// NotFound is for a pod that nothing is known of.
func NotFound(format string, args ...any) error {
	return ExitError{ExitNotFound, fmt.Errorf(format, args...)}
}

// Run runs a program's command line, prints its error and returns its exit code.
func Run(root *cobra.Command) int {
	root.SilenceUsage, root.SilenceErrors = true, true
	for _, command := range root.Commands() {
		run := command.RunE
		command.RunE = func(command *cobra.Command, args []string) error {
			if command.Annotations[WindsDown] != "" {
				ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
				defer stop()
				command.SetContext(ctx)
			}
			err := run(command, args)
			if err != nil && !errors.As(err, new(ExitError)) {
				return ExitError{ExitFailed, err}
			}
			return err
		}
	}
	command, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	exit := ExitError{Code: ExitUsage} // what cobra itself refuses
	errors.As(err, &exit)
	root.PrintErrln("crishim:", display.Lines(strings.ReplaceAll(strings.TrimSpace(err.Error()), "\t", "  ")))
	if exit.Code == ExitUsage {
		root.PrintErrf("See '%s --help'.\n", command.CommandPath())
	}
	return exit.Code
}

// Note tells the user something beside the result, on standard error.
func Note(command *cobra.Command, format string, args ...any) {
	command.PrintErrln("crishim:", display.Text(fmt.Sprintf(format, args...)))
}

// TellSkipped tells the user of the lines that had to be passed over.
func TellSkipped(command *cobra.Command, skipped history.Skipped) {
	if skipped.Damaged > 0 {
		Note(command, "damaged lines passed over: %d", skipped.Damaged)
	}
	if skipped.Newer > 0 {
		Note(command, "lines of a newer crishim passed over: %d", skipped.Newer)
	}
}
