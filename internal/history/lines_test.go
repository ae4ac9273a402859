package history

import (
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/crishim/crishim/internal/api"
)

func line(pod, fields string) string {
	return `{"v":1,"namespace":"shop","pod":"` + pod + `","outcome":"clean",` + fields + "}\n"
}

func TestLinesReadAsTheyAreReallySaved(t *testing.T) {
	clean := line("a", `"uid":"1"`) + line("b", `"uid":"2"`)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, test := range map[string]struct {
		text    string
		skipped Skipped
	}{
		"clean":            {text: clean},
		"by PowerShell":    {text: utf16},
		"BOM and CRLF":     {text: "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n\r\n")},
		"no last newline":  {text: strings.TrimSpace(clean)},
		"with prefixes":    {text: strings.ReplaceAll(clean, "{", "[pod/crishim-x/agent] 2026-03-01T12:00:00Z {")},
		"with other lines": {text: "Defaulted container \"agent\"\n" + `{"level":"warn","msg":"a write failed"}` + "\n" + clean},
		"torn":             {text: `{"v":1,"namesp` + "\n" + clean, skipped: Skipped{Damaged: 1}},
		"newer":            {text: `{"v":2,"pod":{}}` + "\n" + clean, skipped: Skipped{Newer: 1}},
	} {
		var skipped Skipped
		var pods []string
		err := skipped.ReadLines(strings.NewReader(test.text), func(e api.Ending) { pods = append(pods, e.Pod) })
		if err != nil || skipped != test.skipped || !slices.Equal(pods, []string{"a", "b"}) {
			t.Errorf("%s: %v, %+v, %v", name, pods, skipped, err)
		}
	}
}

func TestTheFullestAccountOfEachSandboxCounts(t *testing.T) {
	lines := []string{
		line("a", `"restarts":1,"end":"2026-03-01T01:00:00Z"`),
		line("a", `"restarts":2,"end":"2026-03-01T02:00:00Z"`),
		line("a", `"restarts":9,"records":5,"end":"2026-03-01T03:00:00Z","over":true,"overAt":"2026-03-01T03:00:01Z"`), // before its cause was known
		line("a", `"restarts":3,"records":6,"end":"2026-03-01T03:00:00Z","over":true,"overAt":"2026-03-01T03:00:01Z"`),
		line("a", `"restarts":4,"end":"2026-03-01T04:00:00Z"`), // its next sandbox
		line("a", `"restarts":5,"end":"2026-03-01T05:00:00Z"`),
	}
	for range 2 {
		var restarts []int
		sources := Sources{From: []string{"-"}, Stdin: strings.NewReader(strings.Join(lines, ""))}
		if err := sources.Each(Scope{}, func(e api.Ending) { restarts = append(restarts, e.Restarts) }); err != nil || !slices.Equal(restarts, []int{3, 5}) {
			t.Errorf("%v: %v", err, restarts)
		}
		slices.Reverse(lines)
	}
}

func TestSinceBringsBackNoAccountThatWasCorrected(t *testing.T) {
	const over = `"end":"2026-03-01T03:00:00Z","over":true,"overAt":"2026-03-01T03:00:01Z"`
	sources := Sources{From: []string{"-"}, Stdin: strings.NewReader(line("a", `"records":5,"stuck":{"on":"finalizers"},`+over) + line("a", `"records":6,`+over))}
	err := sources.Each(Scope{Since: time.Date(2026, 3, 8, 0, 0, 0, 0, time.UTC)}, func(e api.Ending) { t.Errorf("a week after it ended, it is stuck on %+v", e.Stuck) })
	if err != nil {
		t.Fatal(err)
	}
}
