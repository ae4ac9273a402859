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
