package manifest

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const (
	web = "kind: Deployment\nmetadata: {name: web}\nspec:\n  template:\n    spec:\n      containers:\n      - name: app\n"
	job = `{"kind": "Job", "metadata": {"name": "once"}, "spec": {"template": {"spec": {"containers": [{"name": "app"}]}}}}`
)

func indented(text string) string {
	return "- " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n  ") + "\n"
}

// TestRead has each workload with the line of its first container, and then each fault.
func TestRead(t *testing.T) {
	fromPowerShell, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll("---\n"+web, "\n", "\r\n"))
	for name, test := range map[string]struct{ text, want string }{
		"several documents":               {"---\n# Source: a.yaml\n---\nkind: Service\n--- # next\n" + web + "...\n---\n" + job, "web:12 once:15"},
		"documents on their marks' lines": {"--- " + job + "\n--- " + job, "once:1 once:2"},
		"from PowerShell":                 {fromPowerShell, "web:8"},
		"files that were joined":          {web + "\ufeff---\n\ufeff" + web, "web:7 web:15"},
		"old line ends":                   {strings.ReplaceAll("kind: Service\n---\n"+web, "\n", "\r"), "web:9"},
		"kinds in lower case":             {"kind: list\nitems: [{kind: pod, metadata: {name: p}, spec: {containers: [{name: a}]}}]", "p:2"},
		"no kind":                         {strings.Replace(web, "kind: Deployment", "apiVersion: apps/v1", 1), "1 this object has no kind"},
		"a comment in Latin-1":            {"# caf\xe9\n" + web, "web:8"},
		"a List":                          {"kind: List\nitems:\n" + indented(job) + indented(web), "once:3 web:10"},
		"a typed list":                    {"kind: DeploymentList\nitems:\n" + indented(strings.SplitN(web, "\n", 2)[1]), "web:8"},
		"JSON with tabs and emoji":        {"[\n\t" + strings.Replace(job, `"once"`, `"once", "x": "\ud83d\ude00\/"`, 1) + "\n]", "once:2"},
		"a stream of JSON":                {job + "\n\n" + job + "\n", "once:1 once:3"},
		"a CronJob":                       {"kind: CronJob\nmetadata: {name: c}\nspec:\n  jobTemplate:\n    spec: {template: {spec: {containers: [{name: a}]}}}", "c:5"},
		"a custom kind":                   {strings.Replace(web, "Deployment", "Rollout", 1), "web:7"},
		"no workload":                     {"kind: ConfigMap\ndata:\n  pod: |\n    ---\n    kind: Pod\n---\nreplicas: 3\n---\njust text", ""},
		"anchors and merges":              {"x: &spec\n  containers:\n  - name: app\nkind: Pod\nmetadata: {name: p}\nspec: {<<: *spec}", "p:3"},
		"a key twice":                     {"spec: {}\n" + web, "web:8"},
		"two objects with no mark":        {job + "\n---\n" + web + web + "---\n" + web, "once:1 web:24 10 a second object"},
		"the first of them no workload":   {"apiVersion: v1\nkind: Service\napiVersion: apps/v1\n" + web, "3 a second object"},
		"two Lists with no mark":          {strings.Repeat("items:\n"+indented(job)+"kind: List\n", 2), "4 a second object"},
		"two items with one dash":         {"kind: List\nitems:\n" + indented(web+web), "10 a second object"},
		"YAML after JSON":                 {job + "\n" + web, "once:1 2 a second object"},
		"a comment between JSON":          {job + "\n# next\n" + job, "once:1 3 a second object"},
		"an object that is indented less": {"  kind: Service\n" + web, "2 a second object"},
		"faults in other fields":          {web + "        env: [{name: A, value: 5}]\n        resources: {limits: {memory: $MEMORY}}", "web:7"},
		"bad YAML in one document":        {"a: 1\n---\na: 1\n\tb: 2\n---\n" + web, "web:12 4 this is not valid YAML"},
		"a template":                      {"kind: Pod\nmetadata:\n  name: {{ .Release.Name }}", "3 this is a template"},
		"a grace in quotes":               {web + `      terminationGracePeriodSeconds: "30"`, "8 terminationGracePeriodSeconds: the API server takes no string"},
		"a command as one text":           {web + "        lifecycle:\n          preStop: {exec: {command: sleep 5}}", "9 preStop.exec.command: the API server takes no string"},
		"an alias of itself":              {"&a [*a]", "1 this is not valid YAML"},
	} {
		file, err := Read(strings.NewReader(test.text))
		var got []string
		for _, w := range file.Workloads {
			got = append(got, fmt.Sprint(w.Name, ":", w.LineOf("spec", "containers", 0)))
		}
		for _, fault := range file.Faults {
			got = append(got, fmt.Sprint(fault.Line, " ", fault.Text))
		}
		if all := strings.Join(got, " "); err != nil || !strings.HasPrefix(all, test.want) || (len(file.Faults) == 0 && all != test.want) || (test.want == "" && all != "") {
			t.Errorf("%s: %q, not %q: %v", name, all, test.want, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(web)
	f.Add(job)
	f.Fuzz(func(t *testing.T, text string) {
		file, _ := Read(strings.NewReader(text))
		for _, w := range file.Workloads {
			if line := w.LineOf("spec", "containers", 0, "name"); line < 1 {
				t.Errorf("line %d", line)
			}
		}
	})
}
