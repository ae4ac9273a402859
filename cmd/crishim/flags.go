package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/install"
	"github.com/crishim/crishim/internal/proxy"
)

// socketFlag takes a path or a unix:// URL, and holds an absolute path.
type socketFlag struct{ path *string }

func (f socketFlag) Type() string { return "endpoint" }

func (f socketFlag) String() string {
	if f.path == nil || *f.path == "" {
		return ""
	}
	return "unix://" + *f.path
}

func (f socketFlag) Set(endpoint string) (err error) {
	*f.path, err = proxy.SocketPath(endpoint)
	return err
}

func addListenFlag(command *cobra.Command, path *string) {
	*path = install.Socket
	command.Flags().Var(socketFlag{path}, "listen", "the socket that the kubelet dials")
}

func addStateDirFlag(command *cobra.Command, dir *string) {
	command.Flags().StringVar(dir, "state-dir", install.StateDir, "the folder of the call log and the saved deadlines")
	_ = command.MarkFlagDirname("state-dir")
}

// choiceFlag takes one of a few words, in any case.
type choiceFlag struct {
	value   *string
	choices []string
}

func (f choiceFlag) Type() string   { return strings.Join(f.choices, "|") }
func (f choiceFlag) String() string { return *f.value }

func (f choiceFlag) Set(text string) error {
	for _, choice := range f.choices {
		if strings.EqualFold(text, choice) {
			*f.value = choice
			return nil
		}
	}
	return fmt.Errorf("use one of %s", strings.Join(f.choices, ", "))
}

func addChoiceFlag(command *cobra.Command, value *string, name, shorthand, usage string, choices ...string) {
	command.Flags().VarP(choiceFlag{value, choices}, name, shorthand, usage)
	_ = command.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

func addOutputFlag(command *cobra.Command, output *string) {
	*output = "table"
	addChoiceFlag(command, output, "output", "o", "the format", "table", "json")
}

func printJSON(out io.Writer, value any) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// timeFlag takes a time, a time of day, or a duration before now.
type timeFlag struct{ time *time.Time }

func (f timeFlag) Type() string   { return "time" }
func (f timeFlag) String() string { return "" }

func (f timeFlag) Set(text string) error {
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		*f.time = time.Now().AddDate(0, 0, -int(days))
		return nil
	}
	if ago, err := time.ParseDuration(text); err == nil {
		*f.time = time.Now().Add(-ago.Abs())
		return nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", time.DateOnly} {
		if parsed, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			*f.time = parsed
			return nil
		}
	}
	for _, layout := range []string{"15:04", time.TimeOnly} {
		if clock, err := time.Parse(layout, text); err == nil {
			*f.time = lastTimeItWas(clock, time.Now())
			return nil
		}
	}
	return fmt.Errorf("give an age such as 10m or 2d, or a time such as 14:27 or %s", time.Now().Format(time.RFC3339))
}

// lastTimeItWas returns when a time of day last came: today, or else yesterday.
func lastTimeItWas(clock, now time.Time) time.Time {
	today := time.Date(now.Year(), now.Month(), now.Day(), clock.Hour(), clock.Minute(), clock.Second(), 0, now.Location())
	if today.After(now) {
		return today.AddDate(0, 0, -1)
	}
	return today
}

func checkMetricsAddress(address string) error {
	_, port, _ := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil && address != "" {
		return usageError("--metrics-address %q is not HOST:PORT, such as 127.0.0.1:9464", address)
	}
	return nil
}

// splitPod takes NAMESPACE/NAME, or a bare name for any namespace.
func splitPod(text string) (namespace, name string, err error) {
	namespace, name, both := strings.Cut(text, "/")
	if !both {
		return "", text, nil
	}
	if namespace == "" || name == "" || strings.Contains(name, "/") {
		return "", "", usageError("%q is not NAMESPACE/NAME", text)
	}
	return namespace, name, nil
}
