//go:build e2e && linux

// Package vm follows crishim through the life of a whole machine under QEMU:
// Debian with cgroup v2, the systemd cgroup driver, logind, and reboots. Its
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
	m := startMachine(t, "vm", "12")
	step := func(name string, f func(machine)) { // on which the later ones build
		if !m.run(name, f) {
			t.FailNow()
		}
	}
	step("FirstBootOfAnImage", firstBoot)
	step("InstallOld", installOld)
	step("Upgrade", upgrade)
	step("ShutdownAndBoot", shutdownAndBoot)
	step("BootBroken", bootBroken)
	step("UninstallAndBoot", uninstallAndBoot)
}

// healthy waits for doctor to find the kubelet's calls and no problem.
func (m machine) healthy() {
	m.Helper()
	m.Log(m.until(`out=$(crishim doctor) || true; echo "$out"; [[ $out == *"have come through"* && $out != *problem* ]]`))
}

// usesCgroupV2 checks that a running pod is on cgroup v2 under the systemd driver.
func (m machine) usesCgroupV2() {
	m.Helper()
	if cgroups := m.sh("stat -fc %T /sys/fs/cgroup; ls -d /sys/fs/cgroup/kubepods.slice/*/*/cri-containerd-*.scope"); !strings.HasPrefix(cgroups, "cgroup2fs") {
		m.Errorf("this is not cgroup v2 under the systemd driver: %s", cgroups)
	}
	m.Log(m.sh("uname -r; systemctl --version | sed -n 1p; kubelet --version"))
}

// endsAs runs a pod and deletes it.
func (m machine) endsAs(pod string, events []string) {
	m.Helper()
	m.start(newPod(pod, 60, meshed("sleep 8")...))
	m.delete(pod)
	m.awaitGone(pod)
	m.inOrder(pod, events...)
}

// firstBoot is of an image that make-disk has prepared with install --no-restart.
func firstBoot(m machine) {
	m.awaitBoot()
	m.kubeletNeverFailed()
	m.healthy()
	m.start(newPod("resident", 5, server("app", ":")))
	m.usesCgroupV2()
	m.Log(m.sh("dpkg --purge crishim"))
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
	m.start(newPod("upgraded", 280, meshed(untilCue)...))
	m.delete("upgraded")
	m.awaitEvent("upgraded", "app term")
	m.Log(m.sh("dpkg -i /new.deb; crishim status || true; touch /life/upgraded.cue"))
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

func shutdownAndBoot(m machine) {
	m.start(newPod("shutdown", 60, meshed("sleep 8")...))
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
	m.start(newPod("stock-shutdown", 60, meshed("sleep 8")...))
	m.reboot()
	m.kubeletNeverFailed()
	m.inOrder("stock-shutdown", unordered...)
	if states := m.sh("systemctl is-active crishim.socket crishim.service || true"); states != "inactive\ninactive" || m.usesCrishim() {
		m.Errorf("crishim is back: %s", states)
	}
	m.endsAs("after-uninstall", unordered)
}
