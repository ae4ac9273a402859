package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/keptlogs"
	"github.com/crishim/crishim/internal/story"
)

func explainCommand() *cobra.Command {
	var (
		stateDir, output string
		withLogs         bool
		q                query
	)
	command := &cobra.Command{
		Use:   "explain NAMESPACE/NAME",
		Short: "Say why a pod's containers died, and what to change",
		Long: `Say why a pod's containers died, and what to change. It reads the call log, so
neither the pod nor crishim need be running.

NAME is a pod's name, the start of one, or a workload such as deployment/web.
Without NAMESPACE/ it is looked for in every namespace.`,
		Example: `  crishim explain shop/web-0
  crishim explain shop/web-0 --uid 3f2a      # an earlier pod of that name
  crishim explain deployment/web --at 03:12  # the death nearest to that time
  crishim explain shop/web-0 --logs          # with what keep-logs has kept`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completePods(&stateDir),
		RunE: func(command *cobra.Command, args []string) error {
			if err := q.parse(args[0]); err != nil {
				return err
			}
			endings, err := q.find(command, stateDir)
			if err != nil {
				return err
			}
			var logs []keptlogs.Entry
			var logsErr error
			if withLogs {
				if logs, logsErr = keptlogs.In(stateDir).Of(endings[0].UID); logsErr != nil {
					logsErr = fmt.Errorf("read the kept logs: %w", logsErr)
				}
			}
			if output == "json" {
				return errors.Join(logsErr, printJSON(command.OutOrStdout(), struct {
					story.Ending
					Logs []keptlogs.Entry `json:"logs,omitempty"`
				}{endings[0], logs}))
			}
			p := display.NewPrinter(command.OutOrStdout())
			if story.Explain(p, endings[0], q.at); withLogs && (logs != nil || logsErr == nil) {
				printKeptLogs(p, logs)
			}
			printOthers(p, endings[1:])
			return errors.Join(logsErr, p.Err())
		},
	}
	flags := command.Flags()
	addStateDirFlag(command, &stateDir)
	addOutputFlag(command, &output)
	flags.StringVar(&q.uid, "uid", "", "of pods that shared the name, the one whose UID starts so (default: the last to end)")
	flags.StringVarP(&q.namespace, "namespace", "n", "", "only this namespace")
	flags.Var(timeFlag{&q.at}, "at", "the death nearest to this time or age, such as 03:12")
	flags.BoolVar(&withLogs, "logs", false, "also print the output that keep-logs has kept, which may hold secrets")
	return command
}

func printKeptLogs(p *display.Printer, entries []keptlogs.Entry) {
	if len(entries) == 0 {
		p.Line("\nNo logs are kept of this pod. %s", `With crishim.io/keep-logs: "true" they are, for a week, of a container that ends badly.`)
	}
	for _, e := range entries {
		title := fmt.Sprintf("The last log of %s, which exited with code %d at %s", e.Container, e.ExitCode, display.Time(e.Exit))
		if p.Line("\n%s", p.Paint(display.Cyan, title)); e.LogError != "" {
			p.Line("  It could not be read: %s", e.LogError)
		}
		for _, line := range e.Lines {
			p.Line("  %s", line)
		}
		for _, what := range slices.Sorted(maps.Keys(e.Outputs)) {
			p.Line("\n%s", p.Paint(display.Cyan, "The output of its failed "+what))
			for line := range strings.Lines(e.Outputs[what]) {
				p.Line("  %s", strings.TrimSuffix(line, "\n"))
			}
		}
	}
}

func printOthers(p *display.Printer, others []story.Ending) {
	if len(others) == 0 {
		return
	}
	p.Line("\nOther endings fit too. Pick one with --uid or --at:")
	var rows [][]string
	for _, e := range others {
		rows = append(rows, []string{"", e.UID, e.Name(), display.Time(e.End), e.Headline()})
	}
	p.Table(rows)
}

func completePods(stateDir *string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		reader, names := journal.NewReader(*stateDir), map[string]bool{}
		defer reader.Close()
		reader.Keep = func(data []byte) bool {
			line := journal.Line(data)
			if pod := line.Field("pod"); len(pod) > 0 && len(names) < maxNames {
				if name := string(line.Field("namespace")) + "/" + string(pod); strings.HasPrefix(name, typed) && !names[name] {
					names[display.Text(name)] = true
				}
			}
			return false
		}
		_ = reader.Read(func(journal.Record) error { return nil }) // with no log there is nothing to offer
		return slices.Sorted(maps.Keys(names)), cobra.ShellCompDirectiveNoFileComp
	}
}
