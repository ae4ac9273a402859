//go:build e2e && linux

// Package vm follows crishim through the life of a whole machine under QEMU:
// Debian 12 with cgroup v2, the systemd cgroup driver, logind, and reboots. Its
// API server is a real one that runs outside, and stays up as a cluster's would.
package vm

import (
	"slices"
	"strings"
	"testing"
)

// With crishim, a sidecar outlives its app's drain. Without, it does not.
var (
	ordered   = []string{"app term", "app drained", "istio-proxy term"}
	unordered = []string{"istio-proxy term", "app drained"}
)

func TestMachine(t *testing.T) {
	m := startMachine(t)
	run := func(name string, f func(machine)) bool {
		return t.Run(name, func(t *testing.T) { f(machine{t, m.control, m.scripts, m.lines}) })
	}
	step := func(name string, f func(machine)) { // on which the later ones build
		if !run(name, f) {
			t.FailNow()
		}
	}
	step("FirstBootOfAnImage", firstBoot)
	step("InstallOld", installOld)
	step("Upgrade", upgrade)
	run("DeliverSigterm", deliverSigterm)
	run("Drain", drain)
	step("ShutdownAndBoot", shutdownAndBoot)
	step("BootBroken", bootBroken)
	step("UninstallAndBoot", uninstallAndBoot)
}

// healthy waits for doctor to find the kubelet's calls and no problem.
func (m machine) healthy() {
	m.Helper()
	m.Log(m.until(`out=$(crishim doctor) || true; echo "$out"; [[ $out == *"have come through"* && $out != *problem* ]]`))
}

// endsAs runs a pod and deletes it.
func (m machine) endsAs(pod string, events []string) {
	m.Helper()
	m.start(pod, 60, "", meshed("sleep 8")...)
	m.delete(pod)
	m.awaitGone(pod)
	m.inOrder(pod, events...)
}

// firstBoot is of an image that make-disk has prepared with install --no-restart.
func firstBoot(m machine) {
	m.awaitBoot()
	m.kubeletNeverFailed()
	m.healthy()
	m.start("resident", 5, "", server("app", ":"))
	if cgroups := m.sh("stat -fc %T /sys/fs/cgroup; ls -d /sys/fs/cgroup/kubepods.slice/*/*/cri-containerd-*.scope"); !strings.HasPrefix(cgroups, "cgroup2fs") {
		m.Errorf("this is not cgroup v2 under the systemd driver: %s", cgroups)
	}
	m.Log(m.sh("uname -r; systemctl --version | sed -n 1p; dpkg --purge crishim"))
	if m.usesCrishim() {
		m.Error("the kubelet has crishim's endpoint still")
	}
}

func installOld(m machine) {
	m.Log(m.sh("dpkg -i /old.deb && crishim install --mode enforce --timeout 4m"))
	m.healthy()
}

// upgrade happens while a pod drains, which it goes on doing until the package manager is done.
func upgrade(m machine) {
	kubelet := m.kubeletPID()
	m.start("upgraded", 280, "", meshed("until [ -e /life/dpkg-done ]; do sleep 1; done")...)
	m.delete("upgraded")
	m.awaitEvent("upgraded", "app term")
	m.Log(m.sh("dpkg -i /new.deb && crishim status && touch /life/dpkg-done"))
	m.awaitGone("upgraded")
	m.inOrder("upgraded", ordered...)
	m.until("crishim status | grep -E '^crishim +0.0.2'")
	m.healthy()
	m.Log(m.sh("crishim explain default/upgraded"))
	if failed := m.sh("journalctl -b -u kubelet | grep 'StopContainer from runtime service failed' || true"); failed != "" {
		m.Errorf("a stop failed: %s", failed)
	}
	if life := m.life("resident"); m.kubeletPID() != kubelet || !slices.Equal(life, []string{"app start"}) {
		m.Errorf("the kubelet was restarted, or a pod that has run since before the install: %q", life)
	}
}

// deliverSigterm has a worker below a shell that keeps the signal from it.
func deliverSigterm(m machine) {
	wrapped := script("app", `sh -c 'trap "echo worker term >>/life/$HOSTNAME; exit" TERM; echo app start >>/life/$HOSTNAME; while :; do sleep 3600 & wait; done'; say ended`)
	m.start("unheard", 15, "", wrapped)
	m.start("delivered", 120, "deliver-sigterm", wrapped)
	m.delete("unheard")
	m.delete("delivered")
	m.awaitGone("unheard")
	m.awaitGone("delivered")
	m.inOrder("delivered", "worker term", "app ended")
	if life := m.life("unheard"); len(life) != 1 {
		m.Errorf("a pod that did not ask got the signal: %q", life)
	}
}

// drain has a client that goes on for 40 requests after it hears of the delete, as a late balancer does.
func drain(m machine) {
	web := script("app", `echo ok >/tmp/index.html; httpd -p 8080 -h /tmp; trap 'say term; exit' TERM; say start; while :; do sleep 3600 & wait; done`)
	for _, pod := range []struct{ name, feature string }{{"undrained", ""}, {"drained", "drain"}} {
		address := m.start(pod.name, 240, pod.feature, web)
		m.start(pod.name+"-client", 1, "", script("client", `say start
			ask() { timeout 20 wget -qO /dev/null http://`+address+`:8080/ && result=served || result=failed; echo "request $result" >>/life/`+pod.name+`; }
			until [ -e /life/`+pod.name+`-deleted ]; do ask; sleep 0.2; done
			for _ in $(seq 40); do [ $result = failed ] || ask; sleep 0.2; done
			say done; sleep 3600`))
		m.awaitEvent(pod.name, "request served")
		m.delete(pod.name)
		m.sh("touch /life/" + pod.name + "-deleted")
		m.awaitEvent(pod.name+"-client", "client done")
		m.awaitGone(pod.name)
		m.delete(pod.name + "-client")
	}
	m.inOrder("undrained", "app term", "request failed")
	m.inOrder("drained", "request served", "app term")
	if life := m.life("drained"); slices.Contains(life, "request failed") || life[len(life)-1] != "app term" {
		m.Errorf("SIGTERM came before the last request:\n%s", m.sh("crishim logs --pod drained"))
	}
}

func shutdownAndBoot(m machine) {
	m.start("shutdown", 60, "", meshed("sleep 8")...)
	m.reboot()
	m.kubeletNeverFailed()
	m.inOrder("shutdown", ordered...)
	m.healthy()
	m.Log(m.sh("crishim explain default/shutdown"))
	m.endsAs("after-boot", ordered)
}

// bootBroken gives crishim a flag that it cannot start with. The kubelet may
// give up and start again before the relay is there.
func bootBroken(m machine) {
	m.sh("sed -i 's/^CRISHIM_ARGS=/&--no-such-flag /' /etc/crishim/crishim.env")
	m.reboot()
	status, err := m.try("crishim status")
	if m.Log(status); err == nil || !strings.Contains(status, "relay") || !m.usesCrishim() {
		m.Error("the kubelet should be on the plain relay, and status should fail and say so")
	}
	m.endsAs("relayed", unordered)
}

// uninstallAndBoot also shows the shutdown that a machine without crishim has.
func uninstallAndBoot(m machine) {
	m.Log(m.sh("crishim uninstall --timeout 4m"))
	m.start("stock-shutdown", 60, "", meshed("sleep 8")...)
	m.reboot()
	m.kubeletNeverFailed()
	m.inOrder("stock-shutdown", unordered...)
	if states := m.sh("systemctl is-active crishim.socket crishim.service || true"); states != "inactive\ninactive" || m.usesCrishim() {
		m.Errorf("crishim is back: %s", states)
	}
	m.endsAs("after-uninstall", unordered)
}
