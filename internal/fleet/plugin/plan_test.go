package plugin

import (
	"strings"
	"testing"
)

func TestPlanNeedsNoCluster(t *testing.T) {
	var out strings.Builder
	command := Command()
	command.SetIn(strings.NewReader("{kind: Pod, metadata: {name: web}, spec: {containers: [{name: app}]}}"))
	command.SetOut(&out)
	command.SetArgs([]string{"plan", "-", "-n", "shop", "--kubeconfig", t.TempDir() + "/none"})
	if err := command.Execute(); err != nil || !strings.HasPrefix(out.String(), "shop/pod/web ") {
		t.Errorf("%v: %s", err, &out)
	}
}
