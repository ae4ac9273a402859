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

// SeemsCutOff is the error for a configuration file that is cut from the one last in force.
func SeemsCutOff(file string) error {
	return fmt.Errorf("%s seems to be cut off: it lacks the end of the file that was last in force, and so would enforce more. "+
		"Restore it from config.last in the state folder. If you removed those lines yourself, add a comment as its last line", file)
}

// RefusesConfig reports whether a problem in a Status says that the configuration file is not in force.
func RefusesConfig(problem string) bool {
	return isOnlyObserving(problem) || strings.HasPrefix(problem, keptConfig)
}

// LastConfig is a copy of the file that was last in force, by which a start tells that the file was cut off.
func LastConfig(stateDir string) string { return filepath.Join(stateDir, "config.last") }

// startingConfig returns the configuration to start with. If that is not the file's, it
// only observes, and refused says why. It is nil if crishim is not to start at all.
func startingConfig(options Options) (cfg *config.Config, refused error) {
	cfg, refused = config.Load(options.ConfigFile, RuleNames())
	last, _ := os.ReadFile(LastConfig(options.StateDir))
	switch {
	case refused == nil && (options.ConfigFile == "" || !cfg.CutFrom(last, RuleNames())):
		return cfg, nil
	case refused == nil:
		refused = SeemsCutOff(options.ConfigFile)
	case !options.ObserveOnBadConfig && !errors.Is(refused, config.ErrNoMode):
		return nil, refused
	}
	cfg = config.Default()
	cfg.Mode, cfg.AllowPublishing = config.Observe, false // which the file may forbid
	cfg.Text = last                                       // for a reload to compare with
	return cfg, refused
}

// rememberConfig does not wait for the disk. It may fail, as on a full one, which status reports of the other files there.
func (d *Daemon) rememberConfig() {
	d.whileInCharge(proxy.NewBreaker("watchdog", d.panicked), func(context.Context) {
		if text := d.config.Load().Text; text != nil {
			_ = renameio.WriteFile(LastConfig(d.options.StateDir), text, 0o600, renameio.WithTempDir(d.options.StateDir))
		}
	})
}

// Reload reads the configuration file again. One that is bad or seems cut off keeps the old in force.
// A process that has handed over hears of a file only once the new one has taken it.
func (d *Daemon) Reload() { d.reload(d.retired.Err() != nil) }

func (d *Daemon) reload(knownWhole bool) {
	if d.options.ConfigFile == "" {
		d.log.Warn("nothing to reload: crishim was started without --config")
		return
	}
	cfg, err := config.Load(d.options.ConfigFile, RuleNames())
	if err == nil && !knownWhole && cfg.CutFrom(d.config.Load().Text, RuleNames()) {
		err = SeemsCutOff(d.options.ConfigFile)
	}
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
	if last := d.configProblem.Load(); instead == keptConfig && last != nil && isOnlyObserving(*last) {
		instead = onlyObserving // which is the configuration that is kept
	}
	d.configProblem.Store(new(instead + ": " + err.Error()))
	d.log.Error(instead, zap.Error(err))
}
