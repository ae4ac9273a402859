package story_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/story"
)

var zero = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// script writes a call log from lines such as "5 exited app#2 exitCode: 1":
// seconds, an event, a container's run or "-", and other fields in YAML. A
// deadline is in seconds too. The pod begins at start.
func script(t testing.TB, pod string, start time.Time, text string) string {
	t.Helper()
	var log bytes.Buffer
	at := func(seconds float64) time.Time { return start.Add(time.Duration(seconds * float64(time.Second))) }
	for line := range strings.Lines(strings.TrimSpace(text)) {
		words, fields := strings.Fields(line), map[string]any{}
		seconds, err := strconv.ParseFloat(words[0], 64)
		if err = cmp.Or(err, yaml.Unmarshal([]byte("{"+strings.Join(words[3:], " ")+"}"), &fields)); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		if deadline, ok := fields["deadline"].(float64); ok {
			fields["deadline"] = at(deadline)
		}
		r := journal.Record{Version: 1, Time: at(seconds), Event: journal.Event(words[1]), Namespace: "shop", Pod: pod, UID: "uid-" + pod, Workload: "deployment/web"}
		if words[2] != "-" {
			r.Container, _, _ = strings.Cut(words[2], "#")
			r.ContainerID = pod + words[2]
		}
		if r.Event == journal.Forwarded || r.Event == journal.Held {
			r.Method = map[bool]string{true: "StopPodSandbox", false: "StopContainer"}[words[2] == "-"]
		}
		data, _ := json.Marshal(fields)
		decoder := json.NewDecoder(bytes.NewReader(data))
		if decoder.DisallowUnknownFields(); decoder.Decode(&r) != nil {
			t.Fatalf("%s has a field that no record has", line)
		}
		_ = json.NewEncoder(&log).Encode(r)
	}
	return log.String()
}

// read returns a log's endings, after a trip through JSON that must lose nothing.
func read(t *testing.T, log string, options story.Options) (endings []story.Ending) {
	t.Helper()
	builder := story.NewBuilder(options, func(e story.Ending) {
		var stored story.Ending
		line, err := json.Marshal(e)
		if err = cmp.Or(err, json.Unmarshal(line, &stored)); err != nil || !reflect.DeepEqual(e, stored) {
			t.Errorf("%v: the ending was\n%+v\nand is\n%+v", err, e, stored)
		}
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

func report(endings []story.Ending) *story.Report {
	var r story.Report
	for _, e := range endings {
		r.Add(e)
	}
	return &r
}

// told is what explain says of each ending, and then the report.
func told(endings []story.Ending) string {
	var out strings.Builder
	p := display.NewPrinter(&out)
	for _, e := range endings {
		story.Explain(p, e, time.Time{})
	}
	report(endings).Print(p)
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
