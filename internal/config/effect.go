package config

import "slices"

// Mixed is no mode that can be set. It describes a configuration that enforces only in part.
const Mixed Mode = "mixed"

// Effect sums up c's own values, without its entries: Observe if none of the
// rules may act, Mixed if some may although the mode is observe, and else Enforce.
func (c *Config) Effect(rules []string) Mode {
	switch acts := slices.ContainsFunc(rules, func(rule string) bool { return c.ModeOf(rule) == Enforce }); {
	case !acts:
		return Observe
	case c.Mode != Enforce:
		return Mixed
	}
	return Enforce
}

// NodeEffect is the Effect that all namespaces have, or Mixed if they differ.
func (c *Config) NodeEffect(rules []string) Mode {
	own := c.Effect(rules)
	if c.Anywhere(func(entry *Config) bool { return entry.Effect(rules) != own }) {
		return Mixed
	}
	return own
}
