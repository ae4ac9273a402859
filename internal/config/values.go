package config

import (
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/order"
	"github.com/crishim/crishim/internal/suggest"
)

// isOn and isOff know the words that YAML tools turn into one another.
func isOn(text string) bool  { return text == "true" || text == "on" || text == "yes" }
func isOff(text string) bool { return text == "false" || text == "off" || text == "no" }

func parseSwitch(text string) (bool, error) {
	if !isOn(text) && !isOff(text) {
		return false, fmt.Errorf("%.64q is neither true nor false", text)
	}
	return isOn(text), nil
}

func parseMode(text string) (Mode, error) { return oneOf(text, Enforce, Observe) }

func parseRuleMode(text string) (Mode, error) {
	if isOff(text) {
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
	if isOn(text) {
		hint = suggest.Hint(string(Enforce), names)
	}
	return "", fmt.Errorf("%.64q is not a mode; %s", text, hint)
}

var unitWords = strings.NewReplacer(" ", "",
	"seconds", "s", "second", "s", "secs", "s", "sec", "s",
	"minutes", "m", "minute", "m", "mins", "m", "min", "m",
	"hours", "h", "hour", "h", "hrs", "h", "hr", "h")

var splitNumber = regexp.MustCompile(`\d +\d`)

// ParseDuration reads a duration of 0 or more as people write it, such as
// "1m30s" or "1.5 minutes". A bare number is seconds.
func ParseDuration(text string) (time.Duration, error) {
	spelled := unitWords.Replace(strings.ToLower(strings.TrimSpace(text)))
	if seconds, err := strconv.ParseFloat(spelled, 64); err == nil {
		spelled = strconv.FormatFloat(seconds, 'f', -1, 64) + "s" // Helm writes a large number as 1e+06
	}
	d, err := time.ParseDuration(spelled)
	if err != nil || splitNumber.MatchString(text) || d < 0 || d > grace.Duration(grace.MaxSeconds) {
		return 0, fmt.Errorf("%.64q is not a duration; write it as 30s, 1.5m or 1h30m", text)
	}
	return d, nil
}

func parseCeiling(text string) (time.Duration, error) {
	if text == "none" || isOff(text) {
		return 0, nil
	}
	d, err := ParseDuration(text)
	switch {
	case err != nil:
		return 0, fmt.Errorf(`%w, or "none" for no ceiling`, err)
	case d < time.Second:
		return 0, fmt.Errorf(`a ceiling of %.64q would kill with no time to drain; use at least 1s, or "none" for no ceiling`, text)
	}
	return d, nil
}

// parseDrainMax refuses 0, which reads as "never wait" or as "no limit", and is neither.
func parseDrainMax(text string) (time.Duration, error) {
	d, err := ParseDuration(text)
	if err == nil && d == 0 {
		err = fmt.Errorf(`a max of %.64q leaves no time to wait; leave it out for half the grace, or write "enabled: false"`, text)
	}
	return d, err
}

func (c *Config) readDrain(n *yaml.Node) error {
	err := sectionOr("enabled", map[string]reader{
		"enabled": value(parseSwitch, func(on bool) { c.Drain.Enabled = on }),
		"max":     value(parseDrainMax, func(d time.Duration) { c.Drain.Max = d }),
		"floor":   value(ParseDuration, func(d time.Duration) { c.Drain.Floor, c.setsFloor = d, true }),
	})(n)
	if err == nil && c.setsFloor && c.Drain.Max > 0 && c.Drain.Floor > c.Drain.Max {
		return errorAt(n, "drain's floor of %v is above its max of %v", c.Drain.Floor, c.Drain.Max)
	}
	return err
}

// readReserves adds to a copy, since an entry starts with the node's map.
func (c *Config) readReserves(n *yaml.Node) error {
	reserves := map[string]time.Duration{}
	maps.Copy(reserves, c.Reserves)
	c.Reserves = reserves
	return eachKey(n, strings.ToLower, func(key, reserve *yaml.Node) error {
		name := strings.ToLower(key.Value)
		if !dnsLabel.MatchString(name) {
			return errorAt(key, "%.64q is not a container name; name each one in full", key.Value)
		}
		err := value(ParseDuration, func(d time.Duration) { reserves[name] = d })(reserve)
		if len(reserves) > maxReserves {
			return errorAt(key, "more than %d containers have a reserve", maxReserves)
		}
		return err
	})
}

var size = regexp.MustCompile(`^(\d{1,6}) ?([mg])i?b?$`)

func parseMiB(text string) (int, error) {
	const least = 5
	match := size.FindStringSubmatch(text)
	if match == nil {
		return 0, fmt.Errorf("%.64q is not a size; write it as 50MiB or 1GiB", text)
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

// dnsLabel is the form of a namespace's name, and of a container's.
var dnsLabel = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`)

func (c *Config) readCeilings(n *yaml.Node) error {
	return eachKey(n, strings.ToLower, func(key, ceiling *yaml.Node) error {
		name := strings.ToLower(key.Value)
		if !dnsLabel.MatchString(name) {
			return errorAt(key, "%.64q is not a namespace; name each one in full", key.Value)
		}
		return orUnder("max", value(parseCeiling, func(d time.Duration) { c.NamespaceMax[name] = d }))(ceiling)
	})
}

// readSidecars takes the annotation's syntax, or a list with a stage an item, or
// a switch for the default list.
func (c *Config) readSidecars(n *yaml.Node) error {
	switch word := strings.ToLower(strings.TrimSpace(n.Value)); {
	case isOn(word):
		return nil
	case isOff(word):
		c.Sidecars = nil
		return nil
	}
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
