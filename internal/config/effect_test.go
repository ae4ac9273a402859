package config

import "testing"

func TestANodeIsSaidToObserveOnlyIfNothingMayAct(t *testing.T) {
	rules := []string{"a", "b"}
	for text, want := range map[string]Mode{
		`{}`:                                   Enforce,
		`{mode: observe}`:                      Observe,
		`{rules: {a: observe}}`:                Enforce,
		`{rules: {a: observe, b: off}}`:        Observe,
		`{mode: observe, rules: {a: enforce}}`: Mixed,
		`{mode: observe, namespaces: {shop: enforce}}`:               Mixed,
		`{mode: observe, namespaces: {shop: {rules: {b: enforce}}}}`: Mixed,
		`{mode: observe, namespaces: {shop: {keepLogs: true}}}`:      Observe,
		`{namespaces: {kube-*: observe}}`:                            Mixed,
	} {
		c, err := Parse([]byte(text), rules)
		if err != nil {
			t.Fatal(err)
		}
		if got := c.NodeEffect(rules); got != want {
			t.Errorf("%s: %s, want %s", text, got, want)
		}
	}
}
