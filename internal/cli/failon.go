package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/diagnose"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/report"
	"github.com/crishim/crishim/internal/suggest"
)

// failOnFlag has kinds of finding, and perhaps the verdict would-be-worse.
type failOnFlag []string

func failOnChoices() []string { return append(diagnose.Kinds(), string(api.WouldBeWorse)) }

func (f *failOnFlag) Type() string   { return "kinds" }
func (f *failOnFlag) String() string { return strings.Join(*f, ",") }

// Set refuses what it does not know, and an empty list: either would be a gate that never closes.
func (f *failOnFlag) Set(text string) error {
	kinds := strings.Fields(strings.ReplaceAll(strings.ToLower(text), ",", " "))
	if len(kinds) == 0 {
		return errors.New("name a kind of finding, such as killed")
	}
	for _, kind := range kinds {
		if !slices.Contains(failOnChoices(), kind) {
			return fmt.Errorf("%.64q is no kind of finding; %s", kind, suggest.Hint(kind, failOnChoices()))
		}
		if !slices.Contains(*f, kind) {
			*f = append(*f, kind)
		}
	}
	return nil
}

func (f *failOnFlag) check(summary *report.Report) error {
	var found []string
	for _, kind := range *f {
		if o := summary.Found(kind); o.Count > 0 {
			found = append(found, fmt.Sprintf("%s %s, last in %s at %s", kind, display.Count(o.Count, "time"), o.Pod, display.Time(o.At)))
		}
	}
	if slices.Contains(*f, string(api.WouldBeWorse)) {
		if worse := slices.DeleteFunc(summary.Workloads(), func(w *report.Workload) bool { return w.Verdict != api.WouldBeWorse }); len(worse) > 0 {
			found = append(found, fmt.Sprintf("%s for %s, such as %s/%s", api.WouldBeWorse, display.Count(len(worse), "workload"), worse[0].Namespace, worse[0].Name))
		}
	}
	if found == nil {
		return nil
	}
	return Unhealthy("--fail-on found %s", display.Text(strings.Join(found, "; ")))
}
