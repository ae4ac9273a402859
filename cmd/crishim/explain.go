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
	"github.com/crishim/crishim/internal/story"
	"github.com/crishim/crishim/internal/suggest"
)

func explainCommand() *cobra.Command {
	var stateDir, output, uid string
	command := &cobra.Command{
		Use:   "explain NAMESPACE/NAME",
		Short: "Show how a pod ended, and why",
		Long:  "Show how a pod ended, and why. It reads the call log, so neither the pod nor crishim need be running.",
		Example: `  crishim explain shop/web-0
  crishim explain shop/web-0 --uid 3f2a  # an earlier pod of that name`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completePods(&stateDir),
		RunE: func(command *cobra.Command, args []string) error {
			endings, err := endingsOf(command, stateDir, args[0])
			if err != nil {
				return err
			}
			chosen := choose(endings, uid)
			if chosen < 0 {
				return exitError{exitNotFound, fmt.Errorf("no pod %s has a UID that starts with %q", args[0], uid)}
			}
			e := endings[chosen]
			if output == "json" {
				return printJSON(command.OutOrStdout(), struct {
					story.Ending
					Changes  []string `json:"changes"`
					Problems []string `json:"problems"`
				}{e, append([]string{}, e.Changes()...), append([]string{}, e.Problems()...)})
			}
			p := display.NewPrinter(command.OutOrStdout())
			story.Explain(p, e)
			printNamesakes(p, slices.Delete(endings, chosen, chosen+1))
			return p.Err()
		},
	}
	addStateDirFlag(command, &stateDir)
	addOutputFlag(command, &output)
	command.Flags().StringVar(&uid, "uid", "", "of pods that shared the name, the one whose UID starts so (default: the last to end)")
	return command
}

// choose returns the last of the pods whose UID starts so, or -1. One that has
// ended goes before a successor that still runs.
func choose(endings []story.Ending, uid string) int {
	chosen := -1
	for i, e := range endings {
		if strings.HasPrefix(e.UID, uid) && (chosen < 0 || e.Ended() || !endings[chosen].Ended()) {
			chosen = i
		}
	}
	return chosen
}

// endingsOf returns the endings of all pods that had a name, oldest first.
func endingsOf(command *cobra.Command, stateDir, pod string) ([]story.Ending, error) {
	namespace, name, err := splitPod(pod)
	if err != nil || name == "" {
		return nil, usageError("%q is not NAMESPACE/NAME", pod)
	}
	var collector story.Collector
	filter, names := journal.Filter{Namespace: namespace, Pod: name}, map[string]bool{}
	err = readJournal(command, stateDir, false, func(r journal.Record) error {
		if names[r.PodName()] = true; filter.Match(r) {
			collector.Add(r)
		}
		return nil
	})
	endings := collector.Endings()
	if err != nil || len(endings) > 0 {
		return endings, err
	}
	delete(names, "")
	known := slices.Sorted(maps.Keys(names))
	near := suggest.Near(pod, known)
	if len(near) == 0 {
		near = suggest.Near(name, known)
	}
	message := "the call log has no pod " + pod
	if len(near) > 0 {
		message += "; did you mean " + strings.Join(near, " or ") + "?"
	}
	return nil, exitError{exitNotFound, errors.New(message)}
}

func printNamesakes(p *display.Printer, others []story.Ending) {
	const most = 10
	if len(others) > 0 {
		p.Line("\nOther pods had this name. Pick one with --uid:")
	}
	for _, other := range slices.Backward(others[max(len(others)-most, 0):]) {
		p.Line("  %s  %s  %s", other.UID, other.Name(), other.Summary())
	}
}

func completePods(stateDir *string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		reader, names := journal.NewReader(*stateDir), map[string]bool{}
		defer reader.Close()
		_ = reader.Read(func(r journal.Record) error { // with no log there is nothing to offer
			if name := display.Text(r.PodName()); name != "" && strings.HasPrefix(name, typed) {
				names[name] = true
			}
			return nil
		})
		return slices.Sorted(maps.Keys(names)), cobra.ShellCompDirectiveNoFileComp
	}
}
