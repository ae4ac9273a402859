package daemon

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/node/watch"
	"github.com/crishim/crishim/test/memruntime"
)

const (
	enforcing = "mode: enforce\n"
	exemption = "namespaces: {shop: observe}\n"
)

// startedWith returns a daemon that found a file, and the one that was last in force.
func startedWith(t *testing.T, text, last string) *Daemon {
	dir := t.TempDir()
	options := Options{StateDir: dir, ConfigFile: filepath.Join(dir, "config.yaml"), Log: io.Discard, CallLog: discard{io.Discard}}
	must(t, os.WriteFile(options.ConfigFile, []byte(text), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "config.last"), []byte(last), 0o600))
	cfg, refused := startingConfig(options)
	d := New(options, cfg, memruntime.New().Call)
	if t.Cleanup(d.Close); refused != nil {
		d.refuseConfig(onlyObserving, refused)
	}
	return d
}

func (d *Daemon) enforcesInShop() bool { return d.config.Load().For("shop").Mode == config.Enforce }

func TestAReloadDoesNotEndTheObservingOfADamagedStart(t *testing.T) {
	for _, atStart := range []string{"", enforcing} {
		d := startedWith(t, atStart, enforcing+exemption)
		must(t, os.WriteFile(d.options.ConfigFile, []byte(enforcing), 0o600))
		if d.Reload(); d.enforcesInShop() || !slices.ContainsFunc(d.Status(t.Context()).Problems, isOnlyObserving) {
			t.Errorf("after a start with %q, the problems are %q", atStart, d.Status(t.Context()).Problems)
		}
	}
}

func TestAReleaseMayDropItsLastLines(t *testing.T) {
	d, old := startedWith(t, keptByRelease+enforcing+exemption, ""), startedWith(t, keptByRelease+enforcing+exemption, "")
	d.takeFromRelease(&corev1.ConfigMap{Data: map[string]string{watch.ConfigKey: enforcing}})
	old.retire()
	old.options.ConfigFile = d.options.ConfigFile
	if old.Reload(); !d.enforcesInShop() || !old.enforcesInShop() {
		t.Errorf("it is in force in the new process: %v, and in an old one: %v", d.enforcesInShop(), old.enforcesInShop())
	}
}
