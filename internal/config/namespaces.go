package config

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// For returns what applies to the pods of one namespace: the entry with its
// name, or else the most specific pattern that matches, or else the node's own
// values. Those also apply to "", a namespace that is not known. For allocates nothing.
func (c *Config) For(namespace string) *Config {
	if namespace == "" {
		return c
	}
	if entry := c.named[namespace]; entry != nil {
		return entry
	}
	for _, entry := range c.patterned {
		if matches, _ := path.Match(entry.Entry, namespace); matches {
			return entry
		}
	}
	return c
}

// Anywhere reports whether holds is true of the node's values or of any entry's.
func (c *Config) Anywhere(holds func(*Config) bool) bool {
	if holds(c) {
		return true
	}
	for _, entry := range c.named {
		if holds(entry) {
			return true
		}
	}
	return slices.ContainsFunc(c.patterned, holds)
}

// Entries returns the entries under "namespaces", in the order in which For tries them.
func (c *Config) Entries() []*Config {
	return append(slices.SortedFunc(maps.Values(c.named), byEntry), c.patterned...)
}

func byEntry(a, b *Config) int { return strings.Compare(a.Entry, b.Entry) }

// bySpecificity puts first the pattern with more characters that are not "*".
// The order in the file cannot decide, because Helm and other tools sort keys.
func bySpecificity(a, b *Config) int {
	fixed := func(c *Config) int { return len(c.Entry) - strings.Count(c.Entry, "*") }
	return cmp.Or(fixed(b)-fixed(a), byEntry(a, b))
}

var namespacePattern = regexp.MustCompile(`^[-a-z0-9*]{1,63}$`)

// readEntries reads "namespaces". The rest of c must be complete.
func (c *Config) readEntries(n *yaml.Node, rules []string) error {
	named, patterned := map[string]*Config{}, []*Config(nil)
	err := eachKey(n, strings.ToLower, func(key, settings *yaml.Node) error {
		name := strings.ToLower(key.Value)
		isPattern := strings.Contains(name, "*") && namespacePattern.MatchString(name)
		switch {
		case !isPattern && !dnsLabel.MatchString(name):
			return errorAt(key, `%.64q is not a namespace or a pattern such as "team-*"`, key.Value)
		case isNull(settings):
			return errorAt(key, `%.64q sets nothing; indent its keys below it, or write "{}" for the node's values`, key.Value)
		case len(named)+len(patterned) == maxEntries:
			return errorAt(key, "there are more than %d namespaces; use patterns", maxEntries)
		}
		entry, err := c.readEntry(name, settings, rules)
		if isPattern {
			patterned = append(patterned, entry)
		} else {
			named[name] = entry
		}
		return err
	})
	if err != nil {
		return err
	}
	if len(named) > 0 {
		c.named = named
	}
	c.patterned = slices.SortedFunc(slices.Values(patterned), bySpecificity)
	return nil
}

// readEntry returns the node's values, with those of one entry in their place.
func (c *Config) readEntry(name string, n *yaml.Node, rules []string) (*Config, error) {
	entry := *c
	entry.Entry, entry.Mode, entry.Rules = name, "", map[string]Mode{}
	if err := sectionOr("mode", entry.namespaceKeys(rules))(n); err != nil {
		return nil, err
	}
	for rule, mode := range c.Rules {
		if mode == Enforce && entry.Mode == Observe {
			continue // who asks to observe a namespace expects nothing in it to change
		}
		entry.Rules[rule] = cmp.Or(entry.Rules[rule], mode)
	}
	entry.Mode = cmp.Or(entry.Mode, c.Mode)
	return &entry, nil
}
