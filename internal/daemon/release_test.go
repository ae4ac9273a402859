package daemon

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/crishim/crishim/internal/config"
)

func TestObservingLeavesNoRuleToAct(t *testing.T) {
	for text, keeps := range map[string]string{
		"keepLogs: true\nmode: enforce\n":                                        "keepLogs: true",
		"mode: observe\nnamespaces:\n  enforce: Enforce\n  b: {mode: enforce}\n": "  enforce: observe",
		"mode: observe\nrules:\n  stop-order: 'enforce'\n  admission: off\n":     "admission: off",
		"mode:\n  # spelt otherwise\n  enforce\n":                                "",
		"mode: banana": "", "": "",
	} {
		got := observing(text)
		if cfg, err := config.ParseFile([]byte(got), RuleNames()); err != nil || cfg.NodeEffect(RuleNames()) != config.Observe || !strings.Contains(got, keeps) {
			t.Errorf("%q became %q: %v", text, got, err)
		}
	}
}

func TestAConfigurationThatIsSetAsideStillForbidsPublishing(t *testing.T) {
	paused, err := config.ParseFile([]byte(observing("allowPublishing: false\nmode: ' enforce'\n")), RuleNames())
	must(t, err)
	started, _ := startingConfig(Options{ConfigFile: filepath.Join(t.TempDir(), "missing.yaml"), ObserveOnBadConfig: true})
	if paused.AllowPublishing || started.AllowPublishing {
		t.Errorf("pods may publish after a pause: %v, and with a bad file: %v", paused.AllowPublishing, started.AllowPublishing)
	}
}
