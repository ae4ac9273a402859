package diagnose_test

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/diagnose"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/render"
	"github.com/crishim/crishim/internal/report"
	"github.com/crishim/crishim/test/calllog"
)

var zero = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func script(t testing.TB, pod string, start time.Time, text string) string {
	t.Helper()
	return calllog.Pod{Name: pod}.Script(t, start, text)
}

// read returns a log's endings, after a trip through JSON that must lose nothing.
func read(t *testing.T, log string, options diagnose.Options) (endings []api.Ending) {
	t.Helper()
	defer func() {
		if followed := readLooking(log, options); !reflect.DeepEqual(followed, endings) {
			t.Errorf("looking at the open pods changes the endings from\n%+v\nto\n%+v", endings, followed)
		}
	}()
	builder := diagnose.NewBuilder(options, func(e api.Ending) {
		var stored api.Ending
		line, err := json.Marshal(e)
		if err = cmp.Or(err, json.Unmarshal(line, &stored)); err != nil || !reflect.DeepEqual(e, stored) {
			t.Errorf("%v: the ending was\n%+v\nand is\n%+v", err, e, stored)
		}
		expectFitForATicket(t, stored)
		endings = append(endings, stored)
	})
	for line := range strings.Lines(log) {
		var r journal.Record
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			t.Fatal(err)
		}
		builder.Add(r)
	}
	builder.Flush()
	return endings
}

// readLooking has a Look after every record, and returns what is handed over all the same.
func readLooking(log string, options diagnose.Options) (endings []api.Ending) {
	looking := false
	builder := diagnose.NewBuilder(options, func(e api.Ending) {
		if !looking {
			endings = append(endings, e)
		}
	})
	for i, line := range slices.Collect(strings.Lines(log)) {
		var r journal.Record
		_ = json.Unmarshal([]byte(line), &r)
		if builder.Add(r); i < 100 {
			looking, builder.Now = true, options.Now.Add(time.Minute)
			builder.Look()
			looking, builder.Now = false, options.Now
		}
	}
	builder.Flush()
	return endings
}

func sumUp(endings []api.Ending) *report.Report {
	var r report.Report
	for _, e := range endings {
		r.Add(e)
	}
	return &r
}

// told is what explain says of each ending, and then the report.
func told(endings []api.Ending) string {
	var out strings.Builder
	p := display.NewPrinter(&out)
	for _, e := range endings {
		render.Explain(p, e, time.Time{})
	}
	render.Report(p, sumUp(endings))
	return out.String()
}

func expectWords(t *testing.T, text string, says, spares []string) {
	t.Helper()
	wrong := slices.Concat(
		slices.DeleteFunc(slices.Clone(says), func(words string) bool { return strings.Contains(text, words) }),
		slices.DeleteFunc(slices.Clone(spares), func(words string) bool { return !strings.Contains(text, words) }),
	)
	if len(wrong) > 0 {
		t.Errorf("it should say %q and not %q, and is wrong on %q:\n%s", says, spares, wrong, text)
	}
}
