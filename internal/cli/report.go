package cli

import (
	"bytes"
	"cmp"
	"os"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/history"
	"github.com/crishim/crishim/internal/render"
	"github.com/crishim/crishim/internal/report"
)

// Report is the options of report, but for --namespace.
type Report struct {
	history.Scope
	output, page string
	failOn       failOnFlag
}

// AddSinceFlag adds --since, for a scope.
func AddSinceFlag(command *cobra.Command, scope *history.Scope) {
	command.Flags().Var(timeFlag{&scope.Since}, "since", "only from this time or age on, such as 7d")
}

// AddFlags adds them to a command, and says which arguments it takes.
func (r *Report) AddFlags(command *cobra.Command) {
	AddOutputFlag(command, &r.output)
	AddSinceFlag(command, &r.Scope)
	command.Flags().StringVar(&r.page, "html", "", "write one self-contained page, with timelines, to this `file` or to standard output")
	command.Flags().Lookup("html").NoOptDefVal = "-"
	command.Flags().Var(&r.failOn, "fail-on", "exit with 3 if an ending has a finding of one of these kinds, or a workload that verdict, such as killed,would-be-worse")
	_ = command.RegisterFlagCompletionFunc("fail-on", cobra.FixedCompletions(failOnChoices(), cobra.ShellCompDirectiveNoFileComp))
	command.Args = func(command *cobra.Command, args []string) error {
		if r.page != "-" {
			return cobra.NoArgs(command, args)
		}
		r.page = cmp.Or(append(args, r.page)...) // a bare --html leaves its file as an argument
		return cobra.MaximumNArgs(1)(command, args)
	}
}

// Gates reports whether --fail-on was given.
func (r *Report) Gates() bool { return len(r.failOn) > 0 }

// Print writes a report in the chosen format, and then fails if it has what --fail-on names.
func (r *Report) Print(command *cobra.Command, summary *report.Report) error {
	if err := r.write(command, summary); err != nil {
		return err
	}
	return r.failOn.check(summary)
}

func (r *Report) write(command *cobra.Command, summary *report.Report) error {
	if summary.LeftOut > 0 {
		Note(command, "workloads left out, for those that lose more: %d. Narrow it with --namespace or --since", summary.LeftOut)
	}
	switch {
	case r.page == "-":
		return render.Page(command.OutOrStdout(), summary)
	case r.page != "":
		var html bytes.Buffer
		if err := render.Page(&html, summary); err != nil {
			return err
		}
		return os.WriteFile(r.page, html.Bytes(), 0o644)
	case r.output == "json":
		for _, caveat := range summary.Caveats { // which the others have in them
			Note(command, "%s", caveat)
		}
		return PrintJSON(command.OutOrStdout(), summary.Workloads())
	}
	p := display.NewPrinter(command.OutOrStdout())
	render.Report(p, summary)
	return p.Err()
}
