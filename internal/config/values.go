package config

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/order"
	"github.com/crishim/crishim/internal/suggest"
)

func parseMode(text string) (Mode, error) { return oneOf(text, Enforce, Observe) }

func parseRuleMode(text string) (Mode, error) {
	switch text { // what other YAML tools make of a bare off
	case "false", "no":
		return Off, nil
	}
	return oneOf(text, Enforce, Observe, Off)
}

func oneOf(text string, modes ...Mode) (Mode, error) {
	var names []string
	for _, mode := range modes {
		if text == string(mode) {
			return mode, nil
		}
		names = append(names, string(mode))
	}
	hint := suggest.Hint(text, names)
	if text == "on" || text == "true" || text == "yes" {
		hint = suggest.Hint(string(Enforce), names)
	}
	return "", fmt.Errorf("%q is not a mode; %s", text, hint)
}

var unitWords = strings.NewReplacer(" ", "",
	"seconds", "s", "second", "s", "secs", "s", "sec", "s",
	"minutes", "m", "minute", "m", "mins", "m", "min", "m",
	"hours", "h", "hour", "h", "hrs", "h", "hr", "h")

var splitNumber = regexp.MustCompile(`\d +\d`)

func parseCeiling(text string) (time.Duration, error) {
	if text == "none" || text == "off" || text == "false" {
		return 0, nil
	}
	spelled := unitWords.Replace(text)
	if _, err := strconv.ParseFloat(spelled, 64); err == nil {
		spelled += "s"
	}
	d, err := time.ParseDuration(spelled)
	switch {
	case err != nil || splitNumber.MatchString(text) || d > grace.Duration(grace.MaxSeconds):
		return 0, fmt.Errorf(`%q is not a duration; write it as 30s, 1.5m or 1h30m, or "none" for no ceiling`, text)
	case d < time.Second:
		return 0, fmt.Errorf(`a ceiling of %q would kill with no time to drain; use at least 1s, or "none" for no ceiling`, text)
	}
	return d, nil
}

var size = regexp.MustCompile(`^(\d{1,6}) ?([mg])i?b?$`)

func parseMiB(text string) (int, error) {
	const least = 5
	match := size.FindStringSubmatch(text)
	if match == nil {
		return 0, fmt.Errorf("%q is not a size; write it as 50MiB or 1GiB", text)
	}
	n, _ := strconv.Atoi(match[1])
	if match[2] == "g" {
		n <<= 10
	}
	if n < least {
		return 0, fmt.Errorf("%q is too small; use at least %dMiB", text, least)
	}
	return n, nil
}

var namespaceName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`)

func (c *Config) readNamespaces(n *yaml.Node) error {
	return eachKey(n, strings.ToLower, func(key, ceiling *yaml.Node) error {
		name := strings.ToLower(key.Value)
		if !namespaceName.MatchString(name) {
			return errorAt(key, "%q is not a namespace; name each one in full", key.Value)
		}
		return orUnder("max", value(parseCeiling, func(d time.Duration) { c.NamespaceMax[name] = d }))(ceiling)
	})
}

// readSidecars takes the annotation's syntax, or a list with a stage an item.
func (c *Config) readSidecars(n *yaml.Node) error {
	text, err := flatten(n, ",+")
	if err != nil {
		return err
	}
	if c.Sidecars, err = order.Parse(text); err != nil {
		for _, item := range n.Content {
			if _, itemErr := order.Parse(item.Value); itemErr != nil && item.Value != "" {
				return errorAt(item, "%v", itemErr)
			}
		}
		return errorAt(n, "%v", err)
	}
	if c.Sidecars.String() == "none" {
		c.Sidecars = nil
	}
	return nil
}

// flatten joins nested lists, with one separator for each level.
func flatten(n *yaml.Node, separators string) (string, error) {
	if n = unalias(n); n.Kind == yaml.ScalarNode {
		return n.Value, nil
	}
	if n.Kind != yaml.SequenceNode || separators == "" {
		return "", errorAt(n, `expected container names, such as [vault-agent, fluent-bit+fluentd]`)
	}
	items := make([]string, len(n.Content))
	for i, item := range n.Content {
		var err error
		if items[i], err = flatten(item, separators[1:]); err != nil {
			return "", err
		}
	}
	return strings.Join(items, separators[:1]), nil
}
