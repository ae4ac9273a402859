//go:build e2e && soak && linux

package e2e

import (
	"strings"
	"testing"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/test/node"
)

// TestUpgradeFromTheFirstRelease upgrades a running cd95766, which cuts stops off
// at SIGTERM. It builds that from the checkout's history.
func TestUpgradeFromTheFirstRelease(t *testing.T) {
	u := unit{startMachine(t)}
	older := u.node.File("older")
	outside(t, []string{"CGO_ENABLED=0"}, "sh", "-ec", `git archive cd95766 | tar -xC "$0"; go -C "$0" build -trimpath -o "$1" ./cmd/crishim`, t.TempDir(), older)
	deb, _ := u.buildPackages("0.0.1")
	u.sh("dpkg -i " + deb + " && install " + older + " /usr/bin/crishim && crishim install --mode enforce --metrics-address " + unitMetrics)
	old, failed := u.awaitHealthy(), watchCalls(u.node)
	r := started(t, u.node, node.PodSpec{Name: "native", Grace: 60, Containers: withNativeSidecar(12 * second)}, false)
	must(t, r.pod.Delete())
	r.at("app", node.Term)
	u.sh("dpkg -i " + deb)
	r.expect(r.count("app", node.Died) == 0, "the package manager does not wait for the drain")
	r.expect(old.Format == 0 && strings.Contains(u.sh("crishim status"), "restart   pending"), "status shows an older crishim's restart as pending")
	must(t, r.pod.AwaitGone(25*second))
	r.drains("app")
	r.follows("app", "logs")
	u.await("the new program", func(s daemon.Status) bool { return s.Format > 0 })
	r.expect(failed() == nil, "no call fails: %q", failed())
}
