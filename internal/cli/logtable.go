package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
)

// logTable prints records in batches. Its columns only ever widen, and the
// heading is repeated when they do.
type logTable struct {
	p      *display.Printer
	widths logRow[int]
	// withNode puts each record's node first.
	withNode  bool
	nodeWidth int
}

type logRow[T any] [7]T

const eventColumn = 3

var logHeading = logRow[string]{"TIME", "POD", "CONTAINER", "EVENT", "METHOD", "RULE", "DETAIL"}

func (t *logTable) print(records []journal.Record) error {
	before, rows := *t, make([]logRow[string], len(records))
	for i, r := range records {
		if t.withNode {
			t.nodeWidth = max(t.nodeWidth, len("NODE"), len(r.Node))
		}
		cell := func(text string) string { return display.Text(cmp.Or(text, "-")) }
		rows[i] = logRow[string]{
			r.Time.Local().Format("01-02 15:04:05.000"), cell(r.PodName()), cell(r.Container), cell(string(r.Event)), cell(r.Method), cell(r.Rule), detail(r),
		}
		for j, text := range rows[i][:len(logHeading)-1] {
			t.widths[j] = max(t.widths[j], len(logHeading[j]), utf8.RuneCountInString(text))
		}
	}
	if *t != before {
		t.line("NODE", logHeading, display.Plain)
	}
	for i, r := range records {
		colour := display.Plain
		if r.Event == journal.Warning || r.Event == journal.Failed {
			colour = display.Red
		} else if r.Intervened() {
			colour = display.Yellow
		}
		t.line(r.Node, rows[i], colour)
	}
	return t.p.Err()
}

func (t *logTable) line(node string, row logRow[string], colour display.Colour) {
	var cells logRow[any]
	for i, text := range row {
		padded := fmt.Sprintf("%-*s", t.widths[i], text)
		if cells[i] = padded; i == eventColumn {
			cells[i] = t.p.Paint(colour, padded)
		}
	}
	if t.withNode {
		cells[0] = fmt.Sprintf("%-*s  %s", t.nodeWidth, node, cells[0])
	}
	t.p.Line("%s  %s  %s  %s  %s  %s  %s", cells[:]...)
}

func detail(r journal.Record) string {
	var parts []string
	add := func(present bool, format string, args ...any) {
		if present {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	add(r.Observed, "only observed")
	add(r.Code != "" && (r.Reason == "" || r.Event == journal.Teardown), "%s", r.Code)
	add(r.Inferred, "inferred")
	if r.Asked != nil {
		add(true, "asked %d s", *r.Asked)
	}
	if r.Sent != nil {
		add(true, "sent %d s", *r.Sent)
	}
	add(r.HeldSeconds > 0, "held %g s", r.HeldSeconds)
	if r.ExitCode != nil {
		add(true, "code %d", *r.ExitCode)
	}
	add(r.Role != "", "%s container", r.Role)
	add(r.Resource != "", "%s", r.Resource)
	add(r.LimitBytes > 0, "limit %s", display.Bytes(r.LimitBytes))
	add(r.Count > 0, "count %d", r.Count)
	add(r.Program != "", "PID 1 is %s", r.Program)
	add(r.Event == journal.Finalizers, "%s", cmp.Or(strings.Join(r.Finalizers, " "), "none"))
	add(r.StepSeconds != 0, "by %v", time.Duration(r.StepSeconds*float64(time.Second)))
	add(r.Reason != "", "%s", r.Reason)
	return strings.Join(parts, ", ")
}
