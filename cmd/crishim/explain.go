package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/history"
	"github.com/crishim/crishim/internal/keptlogs"
)

func explainCommand() *cobra.Command {
	var (
		options  cli.Explain
		sources  history.Sources
		withLogs bool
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
  crishim explain shop/web-0 --logs          # with what keep-logs has kept
  crishim explain shop/web-0 --from endings.jsonl`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completePods(&sources.StateDir),
		RunE: func(command *cobra.Command, args []string) error {
			if err := options.Complete(args[0]); err != nil {
				return err
			}
			search, folders, err := sources.Search(&options.Query)
			if cli.TellSkipped(command, sources.Skipped); err != nil {
				return err
			}
			endings := search.Found()
			if endings == nil {
				return cli.NotFound("the log has %s", search.Missing())
			}
			var logs []keptlogs.Entry
			if withLogs {
				logs, err = readKeptLogs(folders, endings[0].UID)
			}
			return errors.Join(err, options.Print(command.OutOrStdout(), endings, logs))
		},
	}
	options.AddFlags(command)
	addSourceFlags(command, &sources)
	command.Flags().StringVarP(&options.Namespace, "namespace", "n", "", "only this namespace")
	command.Flags().BoolVar(&withLogs, "logs", false, "also print the output that keep-logs and before-kill have kept, which may hold secrets")
	return command
}

// readKeptLogs returns nil only if it could read nothing, and so cannot say that none are kept.
func readKeptLogs(folders []string, uid string) (logs []keptlogs.Entry, err error) {
	if len(folders) == 0 {
		return nil, errors.New("kept logs are only in a node's state folder, and none was given")
	}
	for _, folder := range folders {
		entries, readErr := keptlogs.In(folder).Of(uid)
		logs, err = append(logs, entries...), errors.Join(err, readErr)
	}
	if err != nil {
		return logs, fmt.Errorf("read the kept logs: %w", err)
	}
	return append([]keptlogs.Entry{}, logs...), nil
}
