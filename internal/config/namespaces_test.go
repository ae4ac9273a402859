package config

import (
	"testing"
	"time"
)

// fleet has its entries before the node's values, and its patterns out of order.
const fleet = `
namespaces:
  "*": {keepLogs: true}
  team-*: &team
    mode: enforce
    reserves: {db: 5s}
    drain: true
  team-*-dev:
    <<: *team
    drain: {floor: 1}
  "*-prod": {rules: {admission: enforce}, deliverSigterm: no}
  team-b-dev: observe
  legacy: {}
mode: observe
rules: {admission: off, stop-order: enforce}
reserves: {ship: 15s, db: 9}
drain: {max: 20s}
deliverSigterm: true
grace: {max: 1m}
`

func parsed(t testing.TB, text string) *Config {
	t.Helper()
	c, err := Parse([]byte(text), rules)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestTheDefaultFloorGivesWay(t *testing.T) {
	for text, want := range map[string]time.Duration{"drain: {floor: 0s}": 0, "drain: {max: 4s}": 5 * time.Second, "namespaces: {shop: {drain: {floor: 0}}}": 0} {
		if got := parsed(t, text).For("shop").Drain.Floor; got != want {
			t.Errorf("%s: the floor is %v", text, got)
		}
	}
}

func TestWhatAppliesToANamespace(t *testing.T) {
	type applied struct {
		entry                      string
		mode, stopOrder, admission Mode
		db                         time.Duration
		drain                      Drain
		deliverSigterm, keepLogs   bool
	}
	const s = time.Second
	c := parsed(t, fleet)
	for namespace, want := range map[string]applied{
		"":            {"", Observe, Enforce, Off, 9 * s, Drain{Max: 20 * s, Floor: 5 * s}, true, false},
		"legacy":      {"legacy", Observe, Enforce, Off, 9 * s, Drain{Max: 20 * s, Floor: 5 * s}, true, false},
		"shop":        {"*", Observe, Enforce, Off, 9 * s, Drain{Max: 20 * s, Floor: 5 * s}, true, true},
		"team-a":      {"team-*", Enforce, Enforce, Off, 5 * s, Drain{Enabled: true, Max: 20 * s, Floor: 5 * s}, true, false},
		"team-a-dev":  {"team-*-dev", Enforce, Enforce, Off, 5 * s, Drain{Max: 20 * s, Floor: s}, true, false},
		"team-b-dev":  {"team-b-dev", Observe, Observe, Off, 9 * s, Drain{Max: 20 * s, Floor: 5 * s}, true, false},
		"team-a-prod": {"*-prod", Observe, Enforce, Enforce, 9 * s, Drain{Max: 20 * s, Floor: 5 * s}, false, false},
	} {
		e := c.For(namespace)
		got := applied{e.Entry, e.Mode, e.ModeOf("stop-order"), e.ModeOf("admission"), e.Reserves["db"], e.Drain, e.DeliverSigterm, e.KeepLogs}
		if got != want {
			t.Errorf("%q has %+v, want %+v", namespace, got, want)
		}
		if e.Reserves["ship"] != 15*s || e.Ceiling(namespace) != time.Minute || len(e.Sidecars) == 0 {
			t.Errorf("%q lost a value of the node: %+v", namespace, e)
		}
	}
	if allocations := testing.AllocsPerRun(10, func() { c.For("shop") }); allocations > 0 {
		t.Errorf("For allocates %v times", allocations)
	}
}

func TestAnywhere(t *testing.T) {
	for text, want := range map[string]bool{
		"": false, "drain: {max: 5}": false, "namespaces: {a: enforce, b*: {}}": false,
		"drain: true\nnamespaces: {'*': {drain: false}}": true, "namespaces: {a: {drain: on}}": true, "namespaces: {a*: {drain: yes}}": true,
	} {
		if parsed(t, text).Anywhere(func(c *Config) bool { return c.Drain.Enabled }) != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}
