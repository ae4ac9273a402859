//go:build e2e && linux

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/node/watch"
	"github.com/crishim/crishim/test/node"
)

// outside runs a command in the checkout, on the machine itself.
func outside(t *testing.T, env []string, args ...string) string {
	t.Helper()
	command := exec.Command(args[0], args[1:]...)
	command.Dir, command.Env = tools.Checkout, append(os.Environ(), env...)
	out, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", args, err, out)
	}
	return string(out)
}

// machine is a node under systemd, laid out as kubeadm lays one out.
type machine struct {
	*testing.T
	node *node.Node
}

func (m machine) sh(script string) string {
	m.Helper()
	out, err := m.node.Run("sh", "-ec", script)
	must(m, err)
	return strings.TrimSpace(out)
}

func (m machine) write(path, content string) {
	m.Helper()
	must(m, errors.Join(os.MkdirAll(filepath.Dir(m.node.Inside(path)), 0o755), os.WriteFile(m.node.Inside(path), []byte(content), 0o644)))
}

func (m machine) pid(unit string) string { return m.sh("systemctl show --value -p MainPID " + unit) }

func (m machine) usesCrishim() bool {
	return strings.Contains(m.sh("cat /proc/"+m.pid("kubelet")+"/cmdline"), "crishim.sock")
}

// files fingerprints all that an install could touch.
func (m machine) files() string {
	return m.sh(`find /etc/systemd/system /etc/default/kubelet /etc/crishim /var/lib/kubelet/kubeadm-flags.env /usr/local/bin/crishim \
		! -type d -exec md5sum {} + 2>/dev/null | sort`)
}

const kubeadmUnit = `[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=%s $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
Restart=always
RestartSec=1
StandardOutput=append:%s
`

func startMachine(t *testing.T) machine {
	m := machine{t, startNode(t, node.Options{Name: "systemd", Versions: newest(), Systemd: true})}
	// crishim.service cannot see into home folders, where the node's files may be.
	m.sh("mkdir -p /etc/kubernetes /var/lib/dpkg && cp " + m.node.File("kubelet.pem") + " /etc/kubernetes/ && touch /var/lib/dpkg/status")
	m.write("/etc/kubernetes/kubelet.conf", node.Kubeconfig(`{"client-certificate": "kubelet.pem", "client-key": "kubelet.pem"}`))
	args := strings.Join(append(m.node.KubeletArgs(), "--kubeconfig=/etc/kubernetes/kubelet.conf"), " ")
	m.write("/etc/systemd/system/kubelet.service", fmt.Sprintf(kubeadmUnit, args, m.node.File("kubelet.log")))
	m.write("/var/lib/kubelet/kubeadm-flags.env", `KUBELET_KUBEADM_ARGS="--container-runtime-endpoint=unix://`+node.RuntimeSocket+`"`+"\n")
	m.write("/etc/default/kubelet", "# Ours\nKUBELET_EXTRA_ARGS=--max-pods=100\n")
	m.write("/etc/systemd/system/crishim.service.d/log.conf", "[Service]\nStandardOutput=append:"+m.node.File("crishim.log")+"\n")
	m.sh("systemctl daemon-reload && systemctl start kubelet")
	must(t, node.Await(time.Minute, "the kubelet", m.node.Ready))
	return m
}

// buildPackages writes one version's packages where the node can read them.
func (m machine) buildPackages(version string) (deb, image string) {
	dist := m.node.File("dist-" + version)
	outside(m.T, []string{"VERSION=" + version, "ARCHES=" + runtime.GOARCH, "NFPM=" + tools.Bin("nfpm")}, "deploy/package/build", dist)
	m.sh("cd " + dist + " && sha256sum -c SHA256SUMS")
	return fmt.Sprintf("%s/crishim_%s_%s.deb", dist, version, runtime.GOARCH), fmt.Sprintf("%s/crishim_%s_oci.tar", dist, version)
}

func TestInstall(t *testing.T) {
	m := startMachine(t)
	oldDeb, _ := m.buildPackages("0.0.1")
	newDeb, image := m.buildPackages("0.0.2")
	resident := started(t, m.node, node.PodSpec{Name: "resident", Grace: 30, Containers: meshed, Edit: tolerant}, false)
	resident.pod.Mark()
	original := m.files()
	step := func(name string, f func(machine)) {
		if !t.Run(name, func(t *testing.T) { f(machine{t, m.node}) }) {
			t.FailNow()
		}
	}
	restored := func(m machine) {
		m.Helper()
		if now := m.files(); now != original || m.usesCrishim() {
			m.Fatalf("the node is not as it was:\n%s\nand was:\n%s", now, original)
		}
		if labels := m.crishimLabels(); labels != (watch.Labels{}) {
			m.Errorf("the Node keeps the labels %+v", labels)
		}
	}

	step("Package", func(m machine) {
		kubelet := m.pid("kubelet")
		m.sh("dpkg -i " + oldDeb)
		m.Log(m.sh("crishim doctor && crishim install --mode observe --dry-run"))
		if restored(m); m.pid("kubelet") != kubelet {
			m.Error("the kubelet was restarted")
		}
	})
	step("Sabotaged", func(m machine) {
		const sabotage = "/run/systemd/system/kubelet.service.d/sabotage.conf"
		m.write(sabotage, "[Service]\nExecStartPost=/bin/sh -c 'if grep -q crishim /etc/default/kubelet; then kill -9 $MAINPID; fi'\n")
		out, err := m.node.Run("crishim", "install", "--timeout", "8s")
		if m.Log(out); err == nil || !strings.Contains(out, "rolled back") {
			m.Error("it did not roll back")
		}
		restored(m)
		m.sh("rm " + sabotage + " && systemctl daemon-reload")
	})
	step("Interrupted", func(m machine) {
		m.sh(`crishim install --mode observe & until grep -q crishim /etc/default/kubelet; do sleep 0.01; done; kill -9 $!`)
		if out, err := m.node.Run("crishim", "doctor"); err == nil || !strings.Contains(out, "interrupted") {
			m.Errorf("doctor did not notice: %s", out)
		}
	})
	step("Install", func(m machine) {
		m.Log(m.sh("crishim install --mode observe && crishim doctor && crishim status"))
		kubelet := m.pid("kubelet")
		m.sh("crishim install --mode enforce --metrics-address 127.0.0.1:9464")
		if !m.usesCrishim() || m.pid("kubelet") != kubelet {
			m.Error("the second install restarted the kubelet, or the first did not take")
		}
		m.sh("busybox wget -qO- http://127.0.0.1:9464/readyz && busybox wget -qO- http://127.0.0.1:9464/metrics | promtool check metrics")
	})
	step("DeadMounts", restartBesideDeadMounts)
	step("CredentialProgram", watchWithCredentialProgram)
	step("Upgrade", func(m machine) {
		kubelet := m.pid("kubelet")
		m.sh("dpkg -i " + newDeb + " && crishim status | grep -F 'crishim   0.0.2'")
		if m.pid("kubelet") != kubelet {
			m.Error("the kubelet restarted")
		}
	})
	step("NewFlags", func(m machine) {
		m.Log(m.sh("crishim install --metrics-address 127.0.0.1:9465 && busybox wget -qO- http://127.0.0.1:9465/readyz"))
	})
	step("BadFlags", func(m machine) {
		m.sh("cp /etc/crishim/crishim.env /run/ && sed -i 's/^CRISHIM_ARGS=/&--no-such-flag /' /etc/crishim/crishim.env")
		old := m.pid("crishim")
		if out, err := m.node.Run("crishim", "install", "--metrics-address", ""); err == nil || !strings.Contains(out, "no-such-flag") || m.pid("crishim") != old {
			m.Errorf("it did not fail with the cause, or the old process did not go on: %s", out)
		}
		m.Log(m.sh("mv /run/crishim.env /etc/crishim/ && crishim install && crishim status"))
	})
	step("Watchdog", func(m machine) {
		m.write("/run/systemd/system/crishim.service.d/quick.conf", "[Service]\nWatchdogSec=3s\nTimeoutAbortSec=1s\n")
		m.sh("systemctl daemon-reload && systemctl restart crishim")
		fed := m.pid("crishim")
		if time.Sleep(5 * second); m.pid("crishim") != fed {
			m.Fatal("a healthy crishim was restarted")
		}
		m.sh("kill -STOP " + fed)
		must(m, node.Await(20*second, "a new crishim", func() error {
			if pid := m.pid("crishim"); pid == fed || pid == "0" {
				return errors.New("there is none")
			}
			return nil
		}))
		m.sh("rm /run/systemd/system/crishim.service.d/quick.conf && systemctl daemon-reload")
	})
	step("Uninstall", func(m machine) {
		m.Log(m.sh("crishim uninstall && crishim uninstall"))
		restored(m)
	})
	step("NoRestart", func(m machine) {
		prepareAsAnImage(m)
		restored(m)
	})
	step("Rejections", installPastRejections)
	step("RemovePackage", func(m machine) {
		m.sh("dpkg --purge crishim && ! ls -d /var/lib/crishim /run/crishim*")
		restored(m)
	})
	step("ReadOnlyUsr", func(m machine) {
		m.sh("mount -t tmpfs opt /opt && mount -o remount,bind,ro /usr")
		defer m.sh("mount -o remount,bind,rw /usr && umount /opt")
		m.Log(m.sh(tools.Bin("crishim") + " install --mode observe --no-restart && /opt/bin/crishim status && /opt/bin/crishim uninstall --purge && ! ls /opt/bin/crishim"))
		restored(m)
	})
	step("HelmReleases", upgradeAndShareTheCRD)
	step("Helm", func(m machine) {
		installByChart(m, image)
		m.sh("/usr/local/bin/crishim uninstall --purge")
		restored(m)
	})

	must(t, node.Await(time.Minute, "the kubelet", m.node.Ready))
	pod, err := resident.pod.Get()
	must(t, err)
	resident.expect(len(resident.pod.Moments()) == 0 && pod.Status.ContainerStatuses[0].RestartCount == 0, "the pod never restarts")
}

// TestGoInstall builds the last commit as a user without a checkout would.
func TestGoInstall(t *testing.T) {
	dir := t.TempDir()
	outside(t, nil, "git", "init", "-q", "--bare", "-b", "main", dir+"/crishim")
	outside(t, nil, "git", "-C", dir+"/crishim", "fetch", "-q", "--update-shallow", tools.Checkout, "HEAD:main")
	outside(t, []string{
		"GOBIN=" + dir + "/bin", "GOPRIVATE=github.com/crishim", "CGO_ENABLED=0", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + dir + "/.insteadOf", "GIT_CONFIG_VALUE_0=https://github.com/crishim/",
	}, "go", "-C", dir, "install", "-trimpath", "github.com/crishim/crishim/cmd/crishim@"+strings.TrimSpace(outside(t, nil, "git", "rev-parse", "HEAD")))

	n := startNode(t, node.Options{Name: "go-install", Versions: newest(), Crishim: true, Binary: dir + "/bin/crishim"})
	inOrder("app", "istio-proxy")(started(t, n, node.PodSpec{Name: "meshed", Grace: 30, Containers: meshed}, false))
}

func TestAlerts(t *testing.T) {
	outside(t, nil, tools.Bin("promtool"), "check", "rules", "deploy/helm/crishim/files/alerts.yaml")
	outside(t, nil, tools.Bin("promtool"), "test", "rules", "deploy/monitoring/alerts_test.yaml")
}
