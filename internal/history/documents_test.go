package history

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/crishim/crishim/internal/api"
)

func TestEachFormOfJSONIsRead(t *testing.T) {
	ending := func(pod string) string { return `{"v":1,"pod":"` + pod + `","outcome":"killed"}` }
	kept := func(pod string) string {
		return `{"apiVersion":"crishim.io/v1alpha1","ending":` + ending(pod) + `,"kind":"PodEnding"}`
	}
	list := "{\n    \"apiVersion\": \"v1\",\n    \"items\": [" + kept("a") + ",\n" + kept("b") + "],\n    \"kind\": \"List\"\n}\n"
	fromPowerShell, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(list, "\n", "\r\n"))
	for name, test := range map[string]struct {
		text, pods, err string
		skipped         Skipped
	}{
		"an array":                 {text: "[" + ending("a") + ", " + ending("b") + "]", pods: "ab"},
		"kubectl's list":           {text: list, pods: "ab"},
		"the same, by PowerShell":  {text: fromPowerShell, pods: "ab"},
		"two lists":                {text: list + list, pods: "abab"},
		"one object a line":        {text: kept("a") + "\n" + kept("b"), pods: "ab"},
		"one indented ending":      {text: "{\n" + ending("a")[1:], pods: "a"},
		"lines with a pod's name":  {text: "[pod/crishim-x2x2x/agent] " + ending("a"), pods: "a"},
		"an empty list":            {text: `{"apiVersion": "v1", "items": [], "kind": "List"}`},
		"an empty array":           {text: " []\n"},
		"a stranger, and a newer":  {text: `[{"v":2}, 7, ` + ending("a") + "]", pods: "a", skipped: Skipped{Damaged: 1, Newer: 1}},
		"a list of pods":           {text: `{"items": [{"kind": "Pod"}]}`, err: "kubectl get podendings -o json"},
		"kubectl's YAML":           {text: "apiVersion: v1\nitems: []\n", err: "kubectl get podendings -o json"},
		"a list that is cut short": {text: list[:len(list)-20], pods: "ab", err: "cut short"},
		"a time that is none":      {text: `[{"v":1,"pod":"a","end":"noon"}]`, err: "noon"},
		"a lost comma":             {text: "[" + ending("a") + ending("b") + "]", pods: "a", err: "damaged near byte"},
	} {
		var (
			sources Sources
			pods    string
		)
		err := sources.read(strings.NewReader(test.text), func(e api.Ending) { pods += e.Pod })
		if pods != test.pods || (err == nil) != (test.err == "") || (err != nil && !strings.Contains(err.Error(), test.err)) || (err == nil && sources.Skipped != test.skipped) {
			t.Errorf("%s: it read %q and skipped %+v: %v", name, pods, sources.Skipped, err)
		}
	}
}
