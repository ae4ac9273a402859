package cli

import (
	"cmp"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/suggest"
)

// Logs is the options of logs, but for --namespace.
type Logs struct {
	journal.Filter
	Follow      bool
	output, pod string
}

func ruleNames() []string { return append(daemon.RuleNames(), daemon.WarningSources...) }

// AddFlags adds them to a command.
func (l *Logs) AddFlags(command *cobra.Command) {
	flags := command.Flags()
	AddOutputFlag(command, &l.output)
	flags.StringVar(&l.pod, "pod", "", "only this pod, as NAMESPACE/NAME or NAME")
	flags.StringVarP(&l.Container, "container", "c", "", "only this container, by its name or the start of its ID")
	flags.StringVar(&l.Method, "method", "", "only this CRI method, such as StopContainer")
	flags.StringVar(&l.Rule, "rule", "", "only this rule")
	flags.Var(timeFlag{&l.Since}, "since", "only from this time or age on, such as 10m or 14:27")
	flags.Var(timeFlag{&l.Until}, "until", "only up to this time or age")
	flags.BoolVarP(&l.Follow, "follow", "f", false, "go on printing new lines")
	_ = command.RegisterFlagCompletionFunc("rule", cobra.FixedCompletions(ruleNames(), cobra.ShellCompDirectiveNoFileComp))
}

// Complete checks the flags, and fills in the filter.
func (l *Logs) Complete() error {
	namespace, name, err := splitPod(l.pod)
	if err != nil {
		return err
	}
	if namespace != "" && l.Namespace != "" && namespace != l.Namespace {
		return UsageError("--pod names the namespace %s, and --namespace %s", namespace, l.Namespace)
	}
	if l.Rule != "" && !slices.Contains(ruleNames(), strings.ToLower(l.Rule)) {
		return UsageError("%q is not a rule; %s", l.Rule, suggest.Hint(l.Rule, ruleNames()))
	}
	l.Namespace, l.Pod = cmp.Or(namespace, l.Namespace), name
	return nil
}

// Printer returns one for the chosen format. withNode gives the table a column for the node.
func (l *Logs) Printer(out io.Writer, withNode bool) *LogPrinter {
	if l.output != "json" {
		return &LogPrinter{print: (&logTable{p: display.NewPrinter(out), withNode: withNode}).print}
	}
	encoder := display.NewJSONEncoder(out)
	return &LogPrinter{print: func(records []journal.Record) error {
		for _, r := range records {
			if err := encoder.Encode(r); err != nil {
				return err
			}
		}
		return nil
	}}
}

// splitPod takes NAMESPACE/NAME, or a bare name for any namespace.
func splitPod(text string) (namespace, name string, err error) {
	namespace, name, both := strings.Cut(text, "/")
	if !both {
		return "", text, nil
	}
	if namespace == "" || name == "" || strings.Contains(name, "/") {
		return "", "", UsageError("%q is not NAMESPACE/NAME", text)
	}
	return namespace, name, nil
}
