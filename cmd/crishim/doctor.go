package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/install"
)

func doctorCommand() *cobra.Command {
	var output string
	command := &cobra.Command{
		Use:     "doctor",
		Short:   "Check the chain from the kubelet to the runtime, and say what to do",
		Long:    "Find where the kubelet's endpoint is really set, and check the chain from there to the runtime.\nName the pods that a restarted kubelet would reject or take out of service.\nIt changes nothing, and exits with 3 if it finds a problem.",
		Example: "  crishim doctor",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			p := display.NewPrinter(command.OutOrStdout())
			findings := install.ThisHost(p.Line).Doctor(command.Context())
			if output == "json" {
				err = cli.PrintJSON(command.OutOrStdout(), findings)
			} else {
				err = printFindings(p, findings)
			}
			if err == nil && slices.ContainsFunc(findings, func(f install.Finding) bool { return f.Level == install.Problem }) {
				return cli.Unhealthy("there are problems")
			}
			return err
		},
	}
	cli.AddOutputFlag(command, &output)
	return command
}

func printFindings(p *display.Printer, findings []install.Finding) error {
	colours := map[string]display.Colour{install.OK: display.Green, install.Note: display.Yellow, install.Problem: display.Red}
	for _, f := range findings {
		label := p.Paint(colours[f.Level], fmt.Sprintf("%-7s", f.Level))
		for line := range strings.Lines(f.Text + "\n" + f.Fix) {
			p.Line("%-7s  %s", label, strings.TrimSuffix(line, "\n"))
			label = ""
		}
	}
	return p.Err()
}
