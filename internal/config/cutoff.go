package config

import (
	"bytes"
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
	return whole.Anywhere(func(before *Config) bool {
		now := c.For(before.Entry) // a pattern matches itself
		return slices.ContainsFunc(rules, func(rule string) bool { return now.ModeOf(rule) == Enforce && before.ModeOf(rule) != Enforce })
	})
}
