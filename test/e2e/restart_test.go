//go:build e2e && linux

package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/test/node"
)

// cutOff matches the kubelet's report of a start, hook or stop whose connection broke.
var cutOff = regexp.MustCompile(`(?m)^.*(RunPodSandbox|CreateContainer|StartContainer|ExecSync|StopContainer|StopPodSandbox).* from runtime service failed.*code = Unavailable.*$`)

// watchCalls returns a function that lists the calls that have been cut off since.
func watchCalls(n *node.Node) (failed func() []string) {
	from := len(n.Read("kubelet.log"))
	return func() []string { return cutOff.FindAllString(n.Read("kubelet.log")[from:], -1) }
}

func withNativeSidecar(drain time.Duration) containers {
	return containers{{Name: "logs", Native: true}, {Name: "app", Drain: drain}}
}

// unit is the packaged service, on a machine whose kubelet uses it.
type unit struct{ machine }

const unitMetrics = "127.0.0.1:9464"

func (u unit) status() (daemon.Status, error) {
	return daemon.FetchStatus(u.Context(), u.node.Inside("/run/crishim/crishim.sock"))
}

func (u unit) await(what string, holds func(daemon.Status) bool) (status daemon.Status) {
	u.Helper()
	must(u, node.Await(30*second, what, func() (err error) {
		if status, err = u.status(); err == nil && !holds(status) {
			err = fmt.Errorf("the status is %+v", status)
		}
		return err
	}))
	return status
}

func (u unit) awaitHealthy() daemon.Status {
	u.Helper()
	return u.await("a healthy crishim", func(s daemon.Status) bool { return len(s.Problems) == 0 && s.Pending == nil })
}

// override changes the service's settings until the returned function is called.
func (u unit) override(settings string) (undo func()) {
	const dropIn = "/run/systemd/system/crishim.service.d/test.conf"
	u.write(dropIn, "[Service]\n"+settings+"\n")
	u.sh("systemctl daemon-reload")
	return func() { u.sh("rm " + dropIn + " && systemctl daemon-reload") }
}

func (u unit) hasMetric(line string) {
	u.Helper()
	if page := u.sh("busybox wget -qO- http://" + unitMetrics + "/metrics"); !strings.Contains(page, "\n"+line+"\n") {
		u.Errorf("the metrics lack %s", line)
	}
}

// TestRestarts has what needs systemd and the packaged unit.
func TestRestarts(t *testing.T) {
	m := startMachine(t)
	deb, _ := m.buildPackages("0.0.1")
	m.sh("dpkg -i " + deb + " && crishim install --mode enforce --metrics-address " + unitMetrics + " && ln -s lib/crishim " + m.node.File("state"))
	t.Parallel() // only now, so that the build does not slow other tests down
	kubelet := m.pid("kubelet")
	step := func(name string, f func(unit)) {
		if !t.Run(name, func(t *testing.T) { f(unit{machine{t, m.node}}) }) {
			t.FailNow()
		}
	}

	step("Upgrade", func(u unit) { u.upgradeAtOnce(deb) })
	step("UpgradeFails", unit.upgradeFails)
	step("UpgradeKilled", unit.killBoth)
	step("SystemctlRestart", func(u unit) {
		defer u.override("TimeoutStopSec=2s")()
		failed := watchCalls(u.node)
		midDrain(u.T, u.node, false, func() { u.sh("systemctl restart crishim") }).unharmed()
		if u.awaitHealthy(); failed() != nil {
			u.Errorf("calls failed: %q", failed())
		}
	})
	step("EmptyConfiguration", func(u unit) {
		u.sh("cp /etc/crishim/config.yaml /run/ && : >/etc/crishim/config.yaml && systemctl restart crishim")
		if s := u.await("an answer", func(daemon.Status) bool { return true }); s.Mode != "observe" || !strings.Contains(fmt.Sprint(s.Problems), "is empty") {
			u.Errorf("%+v", s)
		}
		u.sh("mv /run/config.yaml /etc/crishim/ && systemctl reload crishim")
		u.awaitHealthy()
	})
	step("BadFlag", func(u unit) {
		const file = "/etc/crishim/crishim.env"
		good := u.sh("cat " + file)
		u.write(file, regexp.MustCompile(`(?m)^CRISHIM_ARGS="?`).ReplaceAllString(good, "${0}--no-such-flag ")+"\n")
		u.relays("unknown flag: --no-such-flag", func() { u.write(file, good+"\n"); u.sh("crishim restart") })
	})
	step("HungState", func(u unit) {
		server := u.sh(`exec 3<>/dev/fuse; mount -i -c -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hung /var/lib/crishim
			sleep 600 </dev/null >/dev/null 2>&1 &
			echo $!`)
		u.relays("a disk that hangs", func() { u.sh("umount -c -l /var/lib/crishim && kill " + server + " && systemctl reload crishim") })
	})
	step("CrashAtEveryStart", func(u unit) {
		undo := u.override(`ExecStartPost=/bin/sh -c '/usr/bin/crishim status 2>&1 | grep -q "plain relay" || kill -ABRT $MAINPID'`)
		u.relays("it crashed", func() { undo(); u.sh("dpkg -i " + deb) })
	})
	if m.pid("kubelet") != kubelet || strings.Contains(m.node.Read("kubelet.log"), "Node became not ready") {
		t.Error("the kubelet restarted, or the node was not Ready")
	}

	// A machine that shuts down stops its services in this order.
	step("Shutdown", func(u unit) {
		defer u.override("TimeoutStopSec=2s")()
		r := started(u.T, u.node, node.PodSpec{Name: "shutdown", Grace: 3600, Containers: stubborn}, false)
		must(u, r.pod.Delete())
		r.at("app", node.Term)
		u.sh("systemctl stop kubelet && timeout 20 systemctl stop crishim")
		r.expect(r.count("app", node.Died) == 0, "the pod is left alone")
	})
}

// relays restarts a crishim that cannot start, and checks the relay and the way back.
func (u unit) relays(cause string, mend func()) {
	u.sh("systemctl restart --no-block crishim")
	u.await("a relay", func(s daemon.Status) bool { return s.Relay != "" })
	out, err := u.node.Run("crishim", "status")
	if u.Log(out); err == nil || !strings.Contains(out, "plain relay") || !strings.Contains(out, cause) {
		u.Errorf("status is healthy, or does not name the cause %q", cause)
	}
	u.hasMetric("crishim_relay 1")
	r := started(u.T, u.node, node.PodSpec{Name: podName(u.T), Grace: 30, Containers: containers{{Name: "app", Drain: second}, {Name: "istio-proxy"}}}, true)
	must(u, r.pod.Delete())
	r.drains("app")
	r.overtakes("istio-proxy", "app")

	mend()
	u.awaitHealthy()
	u.hasMetric("crishim_relay 0")
}
