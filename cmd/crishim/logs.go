package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"slices"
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
			order := timeOrder{print: (&logTable{p: display.NewPrinter(command.OutOrStdout())}).print}
			if output == "json" {
				order.print = jsonLines(command.OutOrStdout())
			}
			visit := func(r journal.Record) error {
				if r.Event == journal.ClockStepped { // times on its two sides cannot be compared
					if err := order.flush(); err != nil {
						return err
					}
				}
				if !filter.Match(r) {
					return nil
				}
				return order.add(r)
			}
			reader := journal.NewReader(stateDir)
			if reader.Keep, reader.Since = filter.MayMatch, filter.Since; follow {
				defer closeJournal(command, reader)
				return order.follow(command.Context(), func() error { return reader.Read(visit) })
			}
			return errors.Join(readJournal(command, reader, visit), order.flush())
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
	flags.Var(timeFlag{&filter.Since}, "since", "only from this time or age on, such as 10m or 14:27")
	flags.Var(timeFlag{&filter.Until}, "until", "only up to this time or age")
	flags.BoolVarP(&follow, "follow", "f", false, "go on printing new lines")
	_ = command.RegisterFlagCompletionFunc("rule", cobra.FixedCompletions(rules, cobra.ShellCompDirectiveNoFileComp))
	_ = command.RegisterFlagCompletionFunc("pod", completePods(&stateDir))
	return command
}

func jsonLines(out io.Writer) func([]journal.Record) error {
	encoder := json.NewEncoder(out)
	return func(records []journal.Record) error {
		for _, r := range records {
			if err := encoder.Encode(r); err != nil {
				return err
			}
		}
		return nil
	}
}

// readJournal reads to the end, and closes the reader.
func readJournal(command *cobra.Command, reader *journal.Reader, visit func(journal.Record) error) error {
	defer closeJournal(command, reader)
	return reader.Read(visit)
}

// closeJournal also tells the user of the lines that had to be passed over.
func closeJournal(command *cobra.Command, reader *journal.Reader) {
	reader.Close()
	if reader.Damaged > 0 {
		command.PrintErrf("crishim: damaged lines passed over: %d\n", reader.Damaged)
	}
	if reader.Newer > 0 {
		command.PrintErrf("crishim: lines of a newer crishim passed over: %d\n", reader.Newer)
	}
}
