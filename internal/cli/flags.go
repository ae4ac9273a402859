package cli

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/display"
)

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

// AddChoiceFlag adds a flag that takes one of a few words.
func AddChoiceFlag(command *cobra.Command, value *string, name, shorthand, usage string, choices ...string) {
	command.Flags().VarP(choiceFlag{value, choices}, name, shorthand, usage)
	_ = command.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

// AddOutputFlag adds --output, which is table or json.
func AddOutputFlag(command *cobra.Command, output *string) {
	*output = "table"
	AddChoiceFlag(command, output, "output", "o", "the format", "table", "json")
}

// PrintJSON prints one value, indented.
func PrintJSON(out io.Writer, value any) error {
	encoder := display.NewJSONEncoder(out)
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
