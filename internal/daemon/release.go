package daemon

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/google/renameio/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/node/watch"
)

// ReleaseFile is beside the configuration file, and names the Helm release that installed crishim.
const ReleaseFile = "release"

// The first line of a configuration file that crishim has written.
const (
	keptByRelease = "# The Helm release keeps this file, and undoes any edit. Change its values instead.\n"
	leftByRelease = "# The Helm release has left this node, so it only observes.\n"
)

// release is empty on a node that the chart did not install.
func (d *Daemon) release() watch.Release {
	if d.options.ConfigFile == "" {
		return ""
	}
	name, _ := os.ReadFile(filepath.Join(filepath.Dir(d.options.ConfigFile), ReleaseFile))
	return watch.Release(strings.TrimSpace(string(name)))
}

// followRelease keeps the configuration file as the release's ConfigMap has it.
func (d *Daemon) followRelease(ctx context.Context) {
	d.release().Follow(ctx, d.api, d.takeFromRelease, d.leaveRelease)
}

// takeFromRelease obeys a pause even if the configuration is bad.
func (d *Daemon) takeFromRelease(object *corev1.ConfigMap) {
	text := object.Data[watch.ConfigKey]
	_, refused := config.ParseFile([]byte(text), RuleNames())
	if refused != nil {
		text, _ = d.configText()
	}
	_, paused := object.Annotations[watch.PausedAnnotation]
	if paused {
		text = observing(text)
	}
	if refused == nil || paused {
		d.replaceConfig(keptByRelease + text)
	}
	if refused != nil {
		d.refuseConfig(keptConfig, fmt.Errorf("the ConfigMap %s/%s: %w", object.Namespace, object.Name, refused))
	}
}

// leaveRelease acts once, so that the node's owner may turn enforcing on again by hand.
func (d *Daemon) leaveRelease() {
	if text, ofRelease := d.configText(); ofRelease {
		d.replaceConfig(leftByRelease + observing(text))
	}
}

// configText returns the file without crishim's first line.
func (d *Daemon) configText() (text string, ofRelease bool) {
	data, _ := os.ReadFile(d.options.ConfigFile)
	return strings.CutPrefix(strings.TrimPrefix(string(data), leftByRelease), keptByRelease)
}

func (d *Daemon) replaceConfig(text string) {
	path := d.options.ConfigFile
	if old, _ := os.ReadFile(path); string(old) != text {
		if err := renameio.WriteFile(path, []byte(text), 0o644, renameio.WithTempDir(filepath.Dir(path))); err != nil {
			// It counts all the same: a full disk must not keep a node enforcing.
			cfg, _ := config.ParseFile([]byte(text), RuleNames()) // the callers have checked it
			d.useConfig(cfg)
			d.refuseConfig("the release's configuration is in force only until a restart", err)
			return
		}
	}
	d.reload(true)
}

var enforceValue = regexp.MustCompile(`(?i)(: *["']?)enforce\b`)

// observing returns a configuration under which no rule acts. It keeps the other settings of one that is spelt as the chart spells it.
func observing(text string) string {
	text = enforceValue.ReplaceAllString(text, "${1}observe")
	if cfg, err := config.ParseFile([]byte(text), RuleNames()); err != nil || cfg.NodeEffect(RuleNames()) != config.Observe {
		return "mode: observe\nallowPublishing: false\n" // which the text may forbid
	}
	return text
}
