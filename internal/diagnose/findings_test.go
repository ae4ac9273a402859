package diagnose_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/crishim/crishim/internal/diagnose"
)

func TestEveryKindAndPieceOfAdviceIsDocumentedAndHasItsOwnName(t *testing.T) {
	doc, err := os.ReadFile("../../docs/causes.md")
	if err != nil {
		t.Fatal(err)
	}
	names := diagnose.AdviceNames()
	if len(slices.Compact(slices.Clone(names))) != len(names) {
		t.Errorf("two pieces of advice have one name: %q", names)
	}
	for _, name := range slices.Concat(diagnose.Kinds(), names) {
		if !strings.Contains(string(doc), "`"+name+"`") {
			t.Errorf("docs/causes.md lacks `%s`", name)
		}
	}
}

func TestNoOrderIsAdvisedForAContainerThatTakesRequests(t *testing.T) {
	const ending = `
		0 cause - code: pod-delete, asked: 30
		0 forwarded app sent: 30, deadline: 30
		0 forwarded nginx sent: 30, deadline: 30
		0.1 exited nginx exitCode: 0
		4 exited app exitCode: 0` + tornDown + "\n31 traffic - takeRequests: "
	for takers, want := range map[string]int{"[app]": 1, "[nginx]": 0} {
		if findings := read(t, script(t, "web-0", zero, ending+takers), diagnose.Options{})[0].Findings; len(findings) != want {
			t.Errorf("where %s takes them: %+v", takers, findings)
		}
	}
}
