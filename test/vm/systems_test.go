//go:build e2e && linux

package vm

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// TestOldSystemd runs the packaged unit under Debian 11's systemd 247 and Linux 5.10.
func TestOldSystemd(t *testing.T) {
	m := startMachine(t, "vm-old-systemd", "11")
	m.awaitBoot()
	m.sh("systemctl --version | grep '^systemd 247 '")
	m.unitWorks()
}

// TestSELinux runs crishim and the agent's pod under Debian 13's policy, which is enforced.
func TestSELinux(t *testing.T) {
	m := startMachine(t, "vm-selinux", "13")
	m.awaitBoot()
	defer func() {
		if m.Failed() {
			m.Log(m.sh("dmesg | grep 'avc:.*permissive=0' | tail -n 40"))
		}
	}()
	m.sh("getenforce | grep -x Enforcing")
	m.run("InstallsItself", installsItself)
	m.unitWorks()
	m.run("Agent", agentReadsTheNode)
}

// unitWorks tries each thing that the unit's sandbox, or a security policy, could forbid.
func (m machine) unitWorks() {
	m.kubeletNeverFailed()
	m.healthy()
	m.start(newPod("resident", 5, server("app", ":")))
	m.usesCgroupV2()
	for _, trial := range ruleTrials {
		if slices.Contains([]string{"deliver-sigterm", "drain", "stop-order--clients"}, trial.name) {
			trial.alone = true
			m.runTrial(trial, hasRule)
		}
	}
	m.run("HandOver", handOver)
}

// handOver replaces the process while a pod drains.
func handOver(m machine) {
	const mainPID = "systemctl show --value -p MainPID crishim"
	m.start(newPod("handed-over", 280, meshed(untilCue)...))
	m.delete("handed-over")
	m.awaitEvent("handed-over", "app term")
	old := m.sh(mainPID)
	m.Log(m.sh("crishim restart"))
	m.until("[ $(" + mainPID + ") != " + old + " ]")
	m.sh("[ -e /proc/" + old + " ]")
	m.cue("handed-over")
	m.awaitGone("handed-over")
	m.inOrder("handed-over", ordered...)
	m.until("[ ! -e /proc/" + old + " ]")
	m.healthy()
}

// installsItself leaves the package for a program from /tmp, as the chart's installer has no package either.
func installsItself(m machine) {
	m.Log(m.sh("cp /usr/bin/crishim /tmp/crishim; dpkg --purge crishim; /tmp/crishim install --mode enforce --timeout 4m"))
	if wrong := m.sh("restorecon -Rnv /usr/local/bin/crishim /etc/crishim /etc/systemd/system /etc/default"); wrong != "" {
		m.Errorf("files lack the policy's label: %s", wrong)
	}
}

// agentReadsTheNode does all that the agent does to the node, in a pod that is confined as the chart says.
// The second pod must take over the file of the first.
func agentReadsTheNode(m machine) {
	m.sh("cp /usr/local/bin/crishim /life/crishim")
	const ledger = "/var/lib/crishim/agent/ledger"
	for _, pod := range []string{"agent", "next-agent"} {
		m.create(m.asAgent(withoutRestarts(newPod(pod, 5, script("agent", `set -e
			say $(cut -d: -f3 /proc/self/attr/current)
			/life/crishim logs --pod handed-over | grep -q stop-order && say read the log
			/life/crishim status --state-dir /var/lib/crishim >/dev/null && say read the status
			touch `+ledger+`; cat `+ledger+` >`+ledger+`.new; mv `+ledger+`.new `+ledger+`; say kept its place`)))))
		m.awaitStatus(pod, "to end", func(s corev1.PodStatus) bool { return s.Phase == corev1.PodSucceeded || s.Phase == corev1.PodFailed })
		m.Log(m.sh("cat /var/log/pods/default_" + pod + "_*/agent/*.log"))
		m.inOrder(pod, "agent container_t", "agent read the log", "agent read the status", "agent kept its place")
	}
}

// asAgent gives a pod the security context of the chart's agent, and its folders of the node.
func (m machine) asAgent(pod *corev1.Pod) *corev1.Pod {
	tools := m.control.Tools
	text, err := exec.Command(tools.Bin("helm"), "template", tools.Checkout+"/deploy/helm/crishim", "--set", "image=none", "-s", "templates/daemonset.yaml").Output()
	m.must(err)
	var set appsv1.DaemonSet
	m.must(yaml.Unmarshal(text, &set))
	agent, container := set.Spec.Template.Spec, &pod.Spec.Containers[0]
	pod.Spec.SecurityContext, container.SecurityContext = agent.SecurityContext, agent.Containers[0].SecurityContext
	for _, mount := range agent.Containers[0].VolumeMounts {
		if strings.HasPrefix(mount.MountPath, "/var/lib/crishim") {
			container.VolumeMounts = append(container.VolumeMounts, mount)
		}
	}
	for _, volume := range agent.Volumes {
		if volume.HostPath != nil {
			pod.Spec.Volumes = append(pod.Spec.Volumes, volume)
		}
	}
	return pod
}
