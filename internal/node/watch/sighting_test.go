package watch

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/crishim/crishim/internal/node/pods"
)

func sight(t *testing.T, manifest string) pods.Sighting {
	var pod corev1.Pod
	if err := yaml.UnmarshalStrict([]byte(manifest), &pod); err != nil {
		t.Fatal(err)
	}
	return sighting(&pod, false)
}

func TestASightingKeepsOnlyWhatRulesNeed(t *testing.T) {
	got := sight(t, `
metadata: {uid: u, deletionTimestamp: "2026-01-01T00:00:00Z", deletionGracePeriodSeconds: 5, annotations: {crishim.io/mode: observe, token: secret}}
spec: {containers: [{name: app}], initContainers: [{name: init}, {name: logs, restartPolicy: Always}]}`)
	want := pods.Sighting{UID: "u", Grace: new(int64(5)), Object: pods.Object{
		Regular: []string{"app"}, Native: []string{"logs"}, Annotations: map[string]string{pods.Mode: "observe"},
	}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestFinishedForGood(t *testing.T) {
	const restartOn42 = "restartPolicy: Never, restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [42]}}]"
	for _, c := range []struct {
		policy, container, state string
		want                     bool
	}{
		{"Never", "", "terminated: {exitCode: 1}", true},
		{"Never", "", "running: {}", false},
		{"Never", "", "terminated: {exitCode: 137, reason: ContainerStatusUnknown}", false},
		{"OnFailure", "", "terminated: {exitCode: 0}", true},
		{"OnFailure", "", "terminated: {exitCode: 1}", false},
		{"Always", "", "terminated: {exitCode: 0}", false},
		{"Never", "restartPolicy: Always", "terminated: {exitCode: 0}", false},
		{"Never", restartOn42, "terminated: {exitCode: 42}", false},
		{"Always", restartOn42, "terminated: {exitCode: 1}", true},
	} {
		got := sight(t, "spec: {restartPolicy: "+c.policy+", containers: [{name: app, "+c.container+"}]}\n"+
			"status: {containerStatuses: [{name: app, state: {"+c.state+"}}]}")
		if (got.Finished != nil) != c.want {
			t.Errorf("%+v", c)
		}
	}
}

func TestAnAppIsNotFinishedWhileASiblingMayRestartAll(t *testing.T) {
	const sibling = "{name: other, restartPolicy: Never, restartPolicyRules: [{action: RestartAllContainers, exitCodes: {operator: In, values: [42]}}]}"
	for state, want := range map[string]bool{"running: {}": false, "terminated: {exitCode: 42}": false, "terminated: {exitCode: 0}": true} {
		got := sight(t, "spec: {restartPolicy: Never, containers: [{name: app}, "+sibling+"]}\n"+
			"status: {containerStatuses: [{name: app, state: {terminated: {exitCode: 0}}}, {name: other, state: {"+state+"}}]}")
		if (got.Finished != nil) != want {
			t.Errorf("beside one that is %s: %q", state, got.Finished)
		}
	}
}
