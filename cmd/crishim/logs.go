package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/suggest"
)

func logsCommand() *cobra.Command {
	var (
		stateDir, output, pod string
		filter                journal.Filter
		follow                bool
	)
	rules := append(daemon.RuleNames(), daemon.WarningSources...)
	command := &cobra.Command{
		Use:   "logs",
		Short: "Print the call log",
		Example: `  crishim logs --pod shop/web-0
  crishim logs --rule stop-order --since 1h --follow
  crishim logs -o json | jq 'select(.exitCode == 137)'`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			namespace, name, err := splitPod(pod)
			if err != nil {
				return err
			}
			if namespace != "" && filter.Namespace != "" && namespace != filter.Namespace {
				return usageError("--pod names the namespace %s, and --namespace %s", namespace, filter.Namespace)
			}
			if filter.Rule != "" && !slices.Contains(rules, strings.ToLower(filter.Rule)) {
				return usageError("%q is not a rule; %s", filter.Rule, suggest.Hint(filter.Rule, rules))
			}
			filter.Namespace, filter.Pod = cmp.Or(namespace, filter.Namespace), name
			show := tableOfRecords(display.NewPrinter(command.OutOrStdout()))
			if output == "json" {
				encoder := json.NewEncoder(command.OutOrStdout())
				show = func(r journal.Record) error { return encoder.Encode(r) }
			}
			return readJournal(command, stateDir, follow, func(r journal.Record) error {
				if !filter.Match(r) {
					return nil
				}
				return show(r)
			})
		},
	}
	flags := command.Flags()
	addStateDirFlag(command, &stateDir)
	addOutputFlag(command, &output)
	flags.StringVar(&pod, "pod", "", "only this pod, as NAMESPACE/NAME or NAME")
	flags.StringVarP(&filter.Namespace, "namespace", "n", "", "only this namespace")
	flags.StringVarP(&filter.Container, "container", "c", "", "only this container, by its name or the start of its ID")
	flags.StringVar(&filter.Method, "method", "", "only this CRI method, such as StopContainer")
	flags.StringVar(&filter.Rule, "rule", "", "only this rule")
	flags.Var(timeFlag{&filter.Since}, "since", "only from this time or age on, such as 10m")
	flags.Var(timeFlag{&filter.Until}, "until", "only up to this time or age")
	flags.BoolVarP(&follow, "follow", "f", false, "go on printing new lines")
	_ = command.RegisterFlagCompletionFunc("rule", cobra.FixedCompletions(rules, cobra.ShellCompDirectiveNoFileComp))
	_ = command.RegisterFlagCompletionFunc("pod", completePods(&stateDir))
	return command
}

// readJournal also tells the user of the lines that it had to pass over.
func readJournal(command *cobra.Command, stateDir string, follow bool, visit func(journal.Record) error) (err error) {
	reader := journal.NewReader(stateDir)
	defer reader.Close()
	if follow {
		err = reader.Follow(command.Context(), visit)
	} else {
		err = reader.Read(visit)
	}
	if reader.Damaged > 0 {
		command.PrintErrf("crishim: damaged lines passed over: %d\n", reader.Damaged)
	}
	if reader.Newer > 0 {
		command.PrintErrf("crishim: lines of a newer crishim passed over: %d\n", reader.Newer)
	}
	return err
}

// tableOfRecords has columns of fixed width, so that it can follow.
func tableOfRecords(p *display.Printer) func(journal.Record) error {
	const row = "%-18s  %-28s  %-14s  %s  %-15s  %-17s  %s"
	begun := false
	return func(r journal.Record) error {
		if !begun {
			p.Line(row, "TIME", "POD", "CONTAINER", fmt.Sprintf("%-10s", "EVENT"), "METHOD", "RULE", "DETAIL")
			begun = true
		}
		colour := display.Plain
		if r.Event == journal.Warning || r.Event == journal.Failed {
			colour = display.Red
		} else if r.Intervened() {
			colour = display.Yellow
		}
		cell := func(text string) string { return cmp.Or(text, "-") }
		p.Line(row, r.Time.Local().Format("01-02 15:04:05.000"), cell(r.PodName()), cell(r.Container),
			p.Paint(colour, fmt.Sprintf("%-10s", r.Event)), cell(r.Method), cell(r.Rule), detail(r))
		return p.Err()
	}
}

func detail(r journal.Record) string {
	var parts []string
	if r.Observed {
		parts = append(parts, "only observed")
	}
	if r.Asked != nil {
		parts = append(parts, fmt.Sprintf("asked %d s", *r.Asked))
	}
	if r.Sent != nil {
		parts = append(parts, fmt.Sprintf("sent %d s", *r.Sent))
	}
	if r.HeldSeconds > 0 {
		parts = append(parts, fmt.Sprintf("held %g s", r.HeldSeconds))
	}
	if r.ExitCode != nil {
		parts = append(parts, "code "+strconv.Itoa(int(*r.ExitCode)))
	}
	if r.Reason != "" {
		parts = append(parts, r.Reason)
	}
	return strings.Join(parts, ", ")
}
