//go:build linux

package compat

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/crishim/crishim/internal/api"
)

// holds reports whether a JSON value has all of an old one. It may have more fields.
func holds(now, old any) bool {
	switch old := old.(type) {
	case map[string]any:
		fields, _ := now.(map[string]any)
		for name, value := range old {
			if !holds(fields[name], value) {
				return false
			}
		}
		return true
	case []any:
		items, _ := now.([]any)
		for i, value := range old {
			if len(items) != len(old) || !holds(items[i], value) {
				return false
			}
		}
		return true
	}
	return reflect.DeepEqual(now, old)
}

func TestStoredEndingsOpenWhole(t *testing.T) {
	const path = second + "explain.json"
	lines := t.TempDir() + "/endings.jsonl"
	for _, old := range decode[map[string]any](t, read(t, path)) {
		line, err := json.Marshal(old)
		must(t, err)
		write(t, lines, string(line))
		pod := old["pod"].(string)
		output(t, "explain", pod, "--from", lines)
		if now := output(t, "explain", pod, "--from", lines, "-o", "json"); !holds(decode[any](t, now)[0], old) {
			t.Errorf("the ending of %s was\n%s\nand is\n%s", pod, line, now)
		}
	}
}

func TestPodEndingsOpenWhole(t *testing.T) {
	text := read(t, second+"podendings.json")
	old := decode[struct{ Items []any }](t, text)[0].Items
	now, err := json.Marshal(decode[struct{ Items []api.PodEnding }](t, text)[0].Items)
	if must(t, err); len(old) == 0 || !holds(decode[any](t, string(now))[0], old) {
		t.Errorf("they are now %s", now)
	}
}

func TestReportReadsPodEndingsAsKubectlPrintsThem(t *testing.T) {
	text := output(t, "report", "--from", second+"podendings.json")
	for _, words := range []string{"pod/killed-after-hold", "app crashed, with exit code 3", "too low"} {
		if !strings.Contains(text, words) {
			t.Errorf("it lacks %q:\n%s", words, text)
		}
	}
}

func TestKeptLogsOpenWhole(t *testing.T) {
	dir := stateDirOf(t, second)
	must(t, os.CopyFS(dir+"/kept-logs", os.DirFS(second+"kept-logs")))
	for pod, lines := range map[string][]string{
		"crash": {"out of luck"}, "liveness": {"database is down"}, "killed": {"still flushing", "no route to the registry"},
	} {
		text := output(t, "explain", "default/"+pod, "--state-dir", dir, "--logs")
		for _, line := range lines {
			if !strings.Contains(text, line) {
				t.Errorf("%q is lost from\n%s", line, text)
			}
		}
	}
	logs := decode[map[string]any](t, output(t, "explain", "default/killed", "--state-dir", dir, "--logs", "-o", "json"))[0]["logs"]
	if old := decode[map[string]any](t, read(t, second+"explain-logs.json"))[0]["logs"]; old == nil || !holds(logs, old) {
		t.Errorf("the logs were %v, and are %v", old, logs)
	}
}
