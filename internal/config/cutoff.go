package config

import (
	"bytes"
	"maps"
	"slices"
)

// CutFrom reports whether c's file is the beginning of an earlier one, and enforces
// something that the earlier one's end exempted. A file that was cut off after its
// mode is valid, so nothing but this comparison shows the damage.
func (c *Config) CutFrom(earlier []byte, rules []string) bool {
	if len(earlier) <= len(c.Text) || !bytes.HasPrefix(earlier, c.Text) {
		return false
	}
	whole, err := ParseFile(earlier, rules)
	if err != nil {
		return false
	}
	lowersCeiling := func(namespace string) bool {
		now, before := c.Ceiling(namespace), whole.Ceiling(namespace)
		return now != 0 && (before == 0 || now < before)
	}
	return slices.ContainsFunc(append(slices.Collect(maps.Keys(whole.NamespaceMax)), ""), lowersCeiling) ||
		whole.Anywhere(func(before *Config) bool { return c.For(before.Entry).turnsOn(before, rules) }) // a pattern matches itself
}

// turnsOn reports whether c has a rule or a switch on that before has not.
func (c *Config) turnsOn(before *Config, rules []string) bool {
	return slices.ContainsFunc(rules, func(rule string) bool { return c.ModeOf(rule) == Enforce && before.ModeOf(rule) != Enforce }) ||
		(c.Drain.Enabled && !before.Drain.Enabled) ||
		(c.DeliverSigterm && !before.DeliverSigterm) ||
		(c.KeepLogs && !before.KeepLogs) ||
		(c.AllowPublishing && !before.AllowPublishing) ||
		(len(c.Sidecars) > 0 && len(before.Sidecars) == 0)
}
