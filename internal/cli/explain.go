package cli

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/history"
	"github.com/crishim/crishim/internal/keptlogs"
	"github.com/crishim/crishim/internal/render"
)

// Explain is the options of explain, but for --namespace.
type Explain struct {
	history.Query
	output string
}

// AddFlags adds them to a command.
func (x *Explain) AddFlags(command *cobra.Command) {
	AddOutputFlag(command, &x.output)
	x.AddQueryFlags(command)
}

// AddOutputFlag adds only the one that chooses the format.
func (x *Explain) AddOutputFlag(command *cobra.Command) { AddOutputFlag(command, &x.output) }

// AddQueryFlags adds only those that choose the ending.
func (x *Explain) AddQueryFlags(command *cobra.Command) {
	command.Flags().StringVar(&x.UID, "uid", "", "of pods that shared the name, the one whose UID starts so (default: the last to end)")
	command.Flags().Var(timeFlag{&x.At}, "at", "the death nearest to this time or age, such as 03:12")
}

// Complete takes the argument.
func (x *Explain) Complete(typed string) error {
	if err := x.Parse(typed); err != nil {
		return ExitError{ExitUsage, err}
	}
	return nil
}

// Print explains the first ending, and lists the others. logs is nil unless kept logs were read.
func (x *Explain) Print(out io.Writer, endings []api.Ending, logs []keptlogs.Entry) error {
	if x.output == "json" {
		return PrintJSON(out, struct {
			api.Ending
			Logs []keptlogs.Entry `json:"logs,omitempty"`
		}{endings[0], logs})
	}
	p := display.NewPrinter(out)
	if render.Explain(p, endings[0], x.At); logs != nil {
		printKeptLogs(p, endings[0], logs)
	}
	printOthers(p, endings[1:])
	return p.Err()
}

func printOthers(p *display.Printer, others []api.Ending) {
	if len(others) == 0 {
		return
	}
	p.Line("\nOther endings fit too. Pick one with --uid or --at:")
	var rows [][]string
	for _, e := range others {
		rows = append(rows, []string{"", e.UID, e.Name(), display.Time(e.End), render.Headline(e)})
	}
	p.Table(rows)
}
