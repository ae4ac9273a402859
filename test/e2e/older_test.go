//go:build e2e && soak && linux

package e2e

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/test/node"
)

// TestUpgradeFrom33834d0 upgrades the last release that cannot hand over, with its own units, on a node that
// is never idle. It builds that from the checkout's history, and follows the changelog's steps.
func TestUpgradeFrom33834d0(t *testing.T) {
	u := unit{startMachine(t)}
	older := u.node.File("older")
	outside(t, []string{"CGO_ENABLED=0"}, "sh", "-ec", `git archive 33834d0 | tar -xC "$0"; go -C "$0" build -trimpath -o "$1" ./cmd/crishim`, t.TempDir(), older)
	u.sh(older + " install --mode enforce && ln -s lib/crishim " + u.node.File("state"))
	old, failed := u.awaitHealthy(), watchCalls(u.node)
	hung := started(t, u.node, node.PodSpec{Name: "hung", Grace: 1, Containers: containers{{Name: "app", PostStart: node.StartHook(time.Hour)}}}, false)
	hung.at("app", node.PostStartHook)
	stopChurn := u.churn()

	var said string
	midDrain(t, u.node, false, func() { said = u.sh(tools.Bin("crishim") + " install") }).unharmed()
	if now, _ := u.status(); now.PID != old.PID || now.Pending == nil || !strings.Contains(said, "cordon") {
		t.Errorf("the upgrade is not pending, or install does not say what to do: %s\n%+v", said, now)
	}
	stopChurn()
	must(t, errors.Join(hung.pod.Delete(), hung.pod.AwaitGone(time.Minute)))
	upgraded := u.await("the new program", func(s daemon.Status) bool { return s.HandsOver && len(s.Problems) == 0 })
	t.Run("Next", func(t *testing.T) {
		midDrain(t, u.node, false, func() { unit{machine{t, u.node}}.takesOver("/usr/local/bin/crishim restart", upgraded) }).unharmed()
	})
	if failed() != nil {
		t.Errorf("calls failed: %q", failed())
	}
}
