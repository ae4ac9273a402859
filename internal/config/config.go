// Package config reads crishim's configuration file. It accepts the file
// however an editor saved it, and refuses what it does not understand.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/order"
)

// Mode says how far a rule goes.
type Mode string

// The modes.
const (
	Enforce Mode = "enforce" // act, and record it
	Observe Mode = "observe" // only record what would have been done
	Off     Mode = "off"
)

// Config is the whole configuration. It does not change once loaded.
type Config struct {
	Mode Mode
	// Rules overrides Mode for single rules.
	Rules map[string]Mode
	// GraceMax is the ceiling on a pod's grace, and 0 for none.
	GraceMax time.Duration
	// NamespaceMax overrides GraceMax for single namespaces.
	NamespaceMax map[string]time.Duration
	Sidecars     order.Stages
	// Reserves has, by container name, the least time between a held container's
	// SIGTERM and its deadline.
	Reserves map[string]time.Duration
	// Drain, DeliverSigterm and KeepLogs are for pods whose annotations do not say.
	Drain          Drain
	DeliverSigterm bool
	KeepLogs       bool
	// AllowPublishing lets a pod have its kept logs published.
	AllowPublishing bool
	// JournalMiB caps the call log, all its files together.
	JournalMiB int

	// setsFloor says that Drain.Floor is the file's, and so must not be above Drain.Max.
	setsFloor bool
	// Text is the file that Load read, or the one that this configuration stands in for.
	Text []byte

	// Entry is the name or pattern under "namespaces" that gave these values.
	// It is empty for the node's own.
	Entry string
	// named and patterned are the entries, each a whole configuration. The
	// patterns are in the order of their precedence.
	named     map[string]*Config
	patterned []*Config
}

// Drain says whether, and for how long, SIGTERM waits for requests to cease.
type Drain struct {
	Enabled bool
	// Max is the longest hold, and 0 for half the grace. Floor is the shortest.
	Max, Floor time.Duration
}

// defaultFloor gives most balancers the time to hear that a pod is leaving.
const defaultFloor = 5 * time.Second

// Default returns the configuration of a crishim that is given no file.
func Default() *Config {
	return &Config{
		Mode: Enforce, Rules: map[string]Mode{}, NamespaceMax: map[string]time.Duration{},
		Sidecars: order.DefaultSidecars(), Drain: Drain{Floor: defaultFloor}, JournalMiB: 50, AllowPublishing: true,
	}
}

// ErrNoMode is the error for a file that does not set the node's mode. A file that
// was emptied or cut off looks just like that, so it must not get the default, which enforces.
var ErrNoMode = errors.New(`the file is empty, was cut off, or does not set the node's mode; it needs the line "mode: enforce" or "mode: observe"`)

// Load reads the file at path, which may configure the named rules. An empty path gives the defaults.
func Load(path string, rules []string) (*Config, error) {
	if path == "" {
		return Default(), nil
	}
	data, err := readFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	config, err := ParseFile(data, rules)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	config.Text = data
	return config, nil
}

// readFile reads no more than it takes to tell that a file is too large.
func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxFileBytes+1))
}

// splitFrom has the rules that used to be part of another. Each follows that
// one's setting unless it has its own, so that an upgrade turns nothing back on.
var splitFrom = map[string]string{"late-kubelet": "hung-poststart"}

// ModeOf returns one rule's mode.
func (c *Config) ModeOf(rule string) Mode {
	if rule == "overtime" && c.Rules[rule] == "" { // it goes with any rule that may hold
		modes := append(slices.Collect(maps.Values(c.Rules)), c.Mode)
		for _, mode := range []Mode{Enforce, Observe} {
			if slices.Contains(modes, mode) {
				return mode
			}
		}
	}
	return cmp.Or(c.Rules[rule], c.Rules[splitFrom[rule]], c.Mode)
}

// Ceiling returns the longest grace in a namespace, and 0 for no limit.
func (c *Config) Ceiling(namespace string) time.Duration {
	if ceiling, ok := c.NamespaceMax[namespace]; ok {
		return ceiling
	}
	return c.GraceMax
}
