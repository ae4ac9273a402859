package config

import (
	"fmt"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// The limits on a file, which keep a mistake in it from taking the node's memory.
const (
	maxFileBytes     = 256 << 10
	maxExpandedBytes = 1 << 20 // with every alias written out
	maxDepth         = 100
	maxEntries       = 1000 // under "namespaces"
	maxReserves      = 256  // for one namespace
)

// ParseFile reads a whole configuration, in YAML or JSON, that may configure the named rules.
func ParseFile(data []byte, rules []string) (*Config, error) { return parse(data, rules, "") }

// Parse is ParseFile for a text that need not set the mode.
func Parse(data []byte, rules []string) (*Config, error) { return parse(data, rules, Default().Mode) }

func parse(data []byte, rules []string, mode Mode) (*Config, error) {
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("the file is larger than %d KiB, which is the limit", maxFileBytes>>10)
	}
	c, text := Default(), PlainText(data)
	c.Mode = mode
	switch err := c.read(text, rules); {
	case err != nil && strings.ContainsAny(text, "\x00\ufffd"):
		return nil, fmt.Errorf("%w (the file is damaged or in another encoding; save it as UTF-8)", err)
	case err != nil:
		return nil, err
	case c.Mode == "":
		return nil, ErrNoMode
	}
	return c, nil
}

func (c *Config) read(text string, rules []string) error {
	root, err := document(text)
	if err != nil {
		return err
	}
	entries := null()
	keys := c.namespaceKeys(rules)
	keys["grace"] = section(map[string]reader{
		"max":        value(parseCeiling, func(d time.Duration) { c.GraceMax = d }),
		"namespaces": c.readCeilings,
	})
	keys["sidecars"] = c.readSidecars
	keys["journal"] = section(map[string]reader{"maxSize": value(parseMiB, func(n int) { c.JournalMiB = n })})
	keys["namespaces"] = func(n *yaml.Node) error { entries = n; return nil }
	if err := section(keys)(root); err != nil {
		return err
	}
	return c.readEntries(entries, rules) // last, since each starts from the node's values
}

// namespaceKeys are the keys that the node and a namespace's entry both have.
func (c *Config) namespaceKeys(rules []string) map[string]reader {
	ruleModes := map[string]reader{}
	for _, rule := range rules {
		ruleModes[rule] = orUnder("mode", value(parseRuleMode, func(m Mode) { c.Rules[rule] = m }))
	}
	return map[string]reader{
		"mode":            value(parseMode, func(m Mode) { c.Mode = m }),
		"rules":           section(ruleModes),
		"reserves":        c.readReserves,
		"drain":           c.readDrain,
		"deliverSigterm":  value(parseSwitch, func(on bool) { c.DeliverSigterm = on }),
		"keepLogs":        value(parseSwitch, func(on bool) { c.KeepLogs = on }),
		"allowPublishing": value(parseSwitch, func(on bool) { c.AllowPublishing = on }),
	}
}
