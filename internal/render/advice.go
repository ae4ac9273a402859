package render

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
)

// advised is one piece of advice, and the containers that it is for.
type advised struct {
	api.Advice
	containers []string
}

// adviceOn returns each piece of advice once.
func adviceOn(e api.Ending) (all []advised) {
	for _, f := range e.Findings {
		i := slices.IndexFunc(all, func(a advised) bool { return a.Text == f.Advice.Text && bytes.Equal(a.Patch, f.Patch) })
		if f.Advice.Text == "" {
			continue
		} else if i < 0 {
			i, all = len(all), append(all, advised{Advice: f.Advice})
		}
		if f.Container != "" && !slices.Contains(all[i].containers, f.Container) {
			all[i].containers = append(all[i].containers, f.Container)
		}
	}
	if p := e.Prediction; p != nil && !slices.ContainsFunc(all, func(a advised) bool { return strings.Contains(a.Text, p.Remedy()) }) && p.Remedy() != "" {
		all = append(all, advised{Advice: p.Advice()})
	}
	return all
}

func (x explanation) printAdvice() {
	all := adviceOn(x.e)
	if len(all) > 0 {
		x.Line("\n%s", x.Paint(display.Yellow, "What to change"))
	}
	for _, a := range all {
		if len(a.containers) > 0 {
			a.Text = strings.Join(a.containers, ", ") + ": " + a.Text
		}
		x.Line("  - %s", a.Text)
		if lines := patchLines(x.e.Workload, a.Patch); lines != nil && x.fresh(strings.Join(lines, "\n")) {
			x.Line("")
			for _, line := range lines {
				x.Line("    %s", line)
			}
		}
	}
}

// templatePaths has the way to the pod's template in each kind of workload.
var templatePaths = map[string][]string{
	"deployment": {"spec", "template"}, "statefulset": {"spec", "template"}, "daemonset": {"spec", "template"}, "job": {"spec", "template"},
	"cronjob": {"spec", "jobTemplate", "spec", "template"},
}

// patchLines turns a patch of a pod into YAML that patches its workload, and is nil if there is no patch.
func patchLines(workload string, ofPod json.RawMessage) []string {
	if len(ofPod) == 0 {
		return nil
	}
	kind, _, _ := strings.Cut(workload, "/")
	var patch any = ofPod
	for _, key := range slices.Backward(templatePaths[kind]) {
		patch = map[string]any{key: patch}
	}
	text, err := yaml.Marshal(patch)
	if err != nil {
		return nil
	}
	lines := strings.Split("# "+display.Text(workload)+"\n"+strings.TrimSuffix(string(text), "\n"), "\n")
	if i := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, api.ReserveAnnotation+":") }); i >= 0 {
		lines[i] += " # this replaces the whole list: add any other container that it names"
	}
	return lines
}
