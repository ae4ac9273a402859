package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/daemon"
)

func checkCommand() *cobra.Command {
	var namespace, output string
	command := &cobra.Command{
		Use:   "check FILE",
		Short: "Judge a configuration file, and show what it sets",
		Long: `Judge a configuration file as serve would, and show what it sets for the node
or for one namespace. It needs no node. "-" is standard input.`,
		Example: `  crishim check config.yaml
  crishim check config.yaml --namespace shop`,
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if args[0] == "" {
				return cli.UsageError("the file's name is empty")
			}
			if namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0 {
				return cli.UsageError("--namespace %q is not a namespace's name", namespace)
			}
			path := args[0]
			if path == "-" {
				path = "/dev/stdin"
			}
			cfg, err := config.Load(path, daemon.RuleNames())
			if err != nil {
				return err
			}
			if output == "json" {
				return cli.PrintJSON(command.OutOrStdout(), settingsFor(cfg, namespace))
			}
			return settingsFor(cfg, namespace).print(command.OutOrStdout())
		},
	}
	command.Flags().StringVarP(&namespace, "namespace", "n", "", "show what applies to this namespace")
	cli.AddOutputFlag(command, &output)
	return command
}

// checkedSettings is what a configuration sets, with the defaults filled in.
type checkedSettings struct {
	Namespace string `json:"namespace,omitempty"`
	// Entry is the one under "namespaces" that applies to Namespace.
	Entry string `json:"entry,omitempty"`
	// Entries are all of them, when no namespace was asked for.
	Entries []string `json:"entries,omitempty"`

	Mode              config.Mode            `json:"mode"`
	Rules             map[string]config.Mode `json:"rules"`
	GraceMaxSeconds   float64                `json:"graceMaxSeconds,omitempty"`
	Sidecars          string                 `json:"sidecars"`
	ReserveSeconds    map[string]float64     `json:"reserveSeconds,omitempty"`
	Drain             bool                   `json:"drain"`
	DrainMaxSeconds   float64                `json:"drainMaxSeconds,omitempty"`
	DrainFloorSeconds float64                `json:"drainFloorSeconds,omitempty"`
	DeliverSigterm    bool                   `json:"deliverSigterm"`
	KeepLogs          bool                   `json:"keepLogs"`
	AllowPublishing   bool                   `json:"allowPublishing"`
	JournalMiB        int                    `json:"journalMiB"`
}

func settingsFor(node *config.Config, namespace string) checkedSettings {
	c := node.For(namespace)
	s := checkedSettings{
		Namespace: namespace, Entry: c.Entry, Mode: c.Mode, Rules: map[string]config.Mode{},
		GraceMaxSeconds: c.Ceiling(namespace).Seconds(), Sidecars: cmp.Or(c.Sidecars.String(), "none"), ReserveSeconds: map[string]float64{},
		Drain: c.Drain.Enabled, DrainMaxSeconds: c.Drain.Max.Seconds(), DrainFloorSeconds: c.Drain.Floor.Seconds(),
		DeliverSigterm: c.DeliverSigterm, KeepLogs: c.KeepLogs, AllowPublishing: c.AllowPublishing, JournalMiB: c.JournalMiB,
	}
	for _, rule := range daemon.RuleNames() {
		s.Rules[rule] = c.ModeOf(rule)
	}
	for name, reserve := range c.Reserves {
		s.ReserveSeconds[name] = reserve.Seconds()
	}
	if namespace == "" {
		for _, entry := range node.Entries() {
			s.Entries = append(s.Entries, entry.Entry)
		}
	}
	return s
}

// print writes a key a line. Of the rules it has those that differ from the mode.
func (s checkedSettings) print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(key string, value any) { fmt.Fprintf(table, "  %s\t%v\n", key, value) }
	duration := func(seconds float64, zero string) any {
		if seconds == 0 {
			return zero
		}
		return time.Duration(seconds * float64(time.Second)).Round(time.Millisecond)
	}
	switch {
	case s.Namespace == "":
		fmt.Fprintln(table, "The configuration is valid. For the node:")
	case s.Entry == "":
		fmt.Fprintf(table, "The configuration is valid. For %s, which no entry matches:\n", s.Namespace)
	default:
		fmt.Fprintf(table, "The configuration is valid. For %s, by the entry %q:\n", s.Namespace, s.Entry)
	}
	row("mode", s.Mode)
	for _, rule := range slices.Sorted(maps.Keys(s.Rules)) {
		if s.Rules[rule] != s.Mode {
			row("rules."+rule, s.Rules[rule])
		}
	}
	row("grace.max", duration(s.GraceMaxSeconds, "none"))
	row("sidecars", s.Sidecars)
	for _, name := range slices.Sorted(maps.Keys(s.ReserveSeconds)) {
		row("reserves."+name, duration(s.ReserveSeconds[name], "0s"))
	}
	row("drain.enabled", s.Drain)
	row("drain.max", duration(s.DrainMaxSeconds, "half the grace"))
	row("drain.floor", duration(s.DrainFloorSeconds, "0s"))
	row("deliverSigterm", s.DeliverSigterm)
	row("keepLogs", s.KeepLogs)
	row("allowPublishing", s.AllowPublishing)
	row("journal.maxSize", fmt.Sprint(s.JournalMiB, "MiB"))
	if s.Entries != nil {
		row("namespaces", strings.Join(s.Entries, ", "))
	}
	return table.Flush()
}
