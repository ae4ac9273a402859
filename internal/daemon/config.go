package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"go.uber.org/zap"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/proxy"
)

// The beginnings of the problems that say that the configuration file is not in force.
const (
	keptConfig    = "kept the old configuration"
	onlyObserving = "only observing until the configuration is mended"
)

func isOnlyObserving(problem string) bool { return strings.HasPrefix(problem, onlyObserving) }

const seemsCutOff = "seems to be cut off"

// SuspectsCut reports whether a problem in a Status is of a file that seems to be cut off, which a reload would put in force.
func SuspectsCut(problem string) bool {
	return isOnlyObserving(problem) && strings.Contains(problem, seemsCutOff)
}

// RefusesConfig reports whether a problem in a Status says that the configuration file is not in force.
func RefusesConfig(problem string) bool {
	return isOnlyObserving(problem) || strings.HasPrefix(problem, keptConfig)
}

// lastConfig is a copy of the file that was last in force, by which a start tells that the file was cut off.
func lastConfig(options Options) string { return filepath.Join(options.StateDir, "config.last") }

// startingConfig returns the configuration to start with. If that is not the file's, it
// only observes, and refused says why. It is nil if crishim is not to start at all.
func startingConfig(options Options) (cfg *config.Config, refused error) {
	cfg, refused = config.Load(options.ConfigFile, RuleNames())
	switch {
	case refused == nil:
		if last, _ := os.ReadFile(lastConfig(options)); !cfg.CutFrom(last, RuleNames()) {
			return cfg, nil
		}
		refused = fmt.Errorf("%s %s: it lacks the end of %s, and so would enforce more; if that is meant, reload crishim", options.ConfigFile, seemsCutOff, lastConfig(options))
	case !options.ObserveOnBadConfig && !errors.Is(refused, config.ErrNoMode):
		return nil, refused
	}
	cfg = config.Default()
	cfg.Mode, cfg.AllowPublishing = config.Observe, false // which the file may forbid
	return cfg, refused
}

// rememberConfig does not wait for the disk. It may fail, as on a full one, which status reports of the other files there.
func (d *Daemon) rememberConfig() {
	d.whileInCharge(proxy.NewBreaker("watchdog", d.panicked), func(context.Context) {
		if text := d.config.Load().Text; text != nil {
			_ = renameio.WriteFile(lastConfig(d.options), text, 0o600, renameio.WithTempDir(d.options.StateDir))
		}
	})
}

// Reload reads the configuration file again. A bad one keeps the old in force.
func (d *Daemon) Reload() {
	if d.options.ConfigFile == "" {
		d.log.Warn("nothing to reload: crishim was started without --config")
		return
	}
	cfg, err := config.Load(d.options.ConfigFile, RuleNames())
	if err != nil {
		d.refuseConfig(keptConfig, err)
		return
	}
	d.useConfig(cfg)
}

func (d *Daemon) useConfig(cfg *config.Config) {
	d.config.Store(cfg)
	d.configProblem.Store(new(""))
	d.terminator.Reconsider()
	if d.labeller != nil {
		d.labeller.Reconsider()
	}
	d.log.Info("reloaded the configuration", zap.String("mode", string(cfg.Mode)))
	d.rememberConfig()
	d.reloadOldProcesses()
}

func (d *Daemon) refuseConfig(instead string, err error) {
	d.configProblem.Store(new(instead + ": " + err.Error()))
	d.log.Error(instead, zap.Error(err))
}
