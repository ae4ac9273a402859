//go:build e2e && linux

package e2e

import (
	"bytes"
	"encoding/json"
	"os/exec"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/test/node"
)

// forecasts compare what a dry run says with what a real kubelet does.
var forecasts = []causeScenario{{
	name: "Planned", since: 30, do: endsAsPlanned,
	pod: node.PodSpec{Grace: 8, Annotations: annotated("stop-order", "ship"), Containers: containers{
		{Name: "app", Drain: node.Ignores, PreStop: node.SleepHook(2)}, {Name: "ship", Drain: node.Ignores}, {Name: "mesh", Drain: node.Ignores, Native: true},
	}},
	want: told{cause: api.Deleted, outcome: api.Killed, findings: []string{"killed", "killed", "killed"}, says: []string{"past its grace"}, spares: []string{"crishim.io/reserve"}},
}, {
	name: "WouldOverrun", do: deletes,
	pod: node.PodSpec{
		Grace: 10, Annotations: map[string]string{"crishim.io/stop-order": "ship", "crishim.io/mode": "observe"},
		Containers: containers{{Name: "app", Drain: 7 * second}, {Name: "ship", Drain: 6 * second}},
	},
	want: told{cause: api.Deleted, outcome: api.Troubled, findings: []string{"sidecar-first"}, says: []string{"would gain", "past its grace"}, spares: []string{"crishim.io/reserve"}},
}}

// endsAsPlanned is for a pod in which nothing exits, and which so takes the longest that its plan allows.
func endsAsPlanned(r *run) {
	pod := r.pod.Object.DeepCopy()
	pod.Kind = "Pod"
	manifest, err := json.Marshal(pod)
	must(r, err)
	command := exec.Command(tools.Bin("crishim"), "plan", "-", "-o", "json")
	command.Stdin = bytes.NewReader(manifest)
	out, err := command.Output()
	must(r, err)
	var plan api.Plan
	must(r, json.Unmarshal(out, &plan))
	planned := plan.Workloads[0].Containers
	r.expect(len(planned) == len(r.pod.Spec.Containers), "the plan has each container: %s", out)

	deletes(r)
	began := r.at("app", node.Term) - api.Seconds(planned[0].SigtermBySeconds) // so that the kubelet's lag does not count
	for _, c := range planned {
		for event, seconds := range map[string]float64{node.Term: c.SigtermBySeconds, node.Died: c.KilledBySeconds} {
			got, want := r.at(c.Name, event)-began, api.Seconds(seconds)
			r.Logf("%s %s: planned %v, took %v", c.Name, event, want, got)
			r.between(c.Name+"'s "+event, got, want-late, want+late)
		}
	}
}
