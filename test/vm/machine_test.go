//go:build e2e && linux

package vm

import (
	"bufio"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/test/node"
)

// patience ends any wait that has failed. Emulation is slow, so nothing here is timed.
const patience = 5 * time.Minute

// machine is the guest, as one test or subtest sees it.
type machine struct {
	*testing.T
	// control is a test node with no kubelet. It lends its API server, and its
	// network namespace, which is all that the guest can reach.
	control *node.Node
	scripts io.Writer
	lines   <-chan string
	// turn is held while a script runs, since the guest takes one at a time.
	turn *sync.Mutex
}

// run is t.Run on the same guest.
func (m machine) run(name string, f func(machine)) bool {
	return m.Run(name, func(t *testing.T) {
		sub := m
		sub.T = t
		f(sub)
	})
}

func (m machine) must(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

// startMachine boots a version of Debian: 11, 12 or 13.
func startMachine(t *testing.T, name, debian string) machine {
	m := machine{T: t, turn: new(sync.Mutex)}
	m.must(node.Possible())
	tools, err := node.Fetch(os.Stderr, "node", "e2e", "package", "debian"+debian)
	m.must(err)
	pairs := node.Pairs()
	versions, oldest := pairs[0], pairs[len(pairs)-1]
	m.control, err = node.Start(tools, node.Options{Name: name, Versions: versions, Systemd: true})
	m.must(err)
	file := m.control.File
	t.Cleanup(func() {
		m.control.Close()
		if t.Failed() {
			t.Logf("the console is in %s, and the journal on the disk beside it", file("console.log"))
		} else {
			_ = os.Remove(file("disk"))
		}
	})

	makeDisk := exec.Command("test/vm/make-disk", m.control.Dir)
	makeDisk.Dir, makeDisk.Env = tools.Checkout, append(os.Environ(), "CACHE="+tools.Cache, "SYSTEM="+debian,
		"KUBELET="+m.control.KubeBin("kubelet"), "OLD_KUBELET="+tools.KubeBin(oldest, "kubelet"),
		"CONTAINERD="+filepath.Join(tools.Cache, "containerd-"+versions.Containerd))
	out, err := makeDisk.CombinedOutput()
	t.Logf("%s", out)
	m.must(err)

	// A guest that distrusts its TSC, as it does with two processors, reads the time
	// from an emulated device, which is very slow. So are the features of a newer processor.
	qemu := m.control.Command("qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-smp", "1", "-m", "2G",
		"-display", "none", "-monitor", "none", "-nic", "user,model=virtio-net-pci", "-kernel", file("kernel"), "-initrd", file("initrd"),
		"-append", "root=/dev/vda rw console=ttyS0 quiet mitigations=off net.ifnames=0 tsc=reliable lsm=selinux",
		"-drive", "file="+file("disk")+",format=raw,if=virtio,cache=unsafe", "-serial", "file:"+file("console.log"), "-serial", "stdio")
	qemu.Stderr = os.Stderr
	m.scripts, err = qemu.StdinPipe()
	m.must(err)
	serial, err := qemu.StdoutPipe()
	m.must(errors.Join(err, qemu.Start()))
	lines := make(chan string, 1000)
	m.lines = lines
	go func() { // until the node is closed, and QEMU with it
		defer close(lines)
		for scanner := bufio.NewScanner(serial); scanner.Scan(); {
			lines <- scanner.Text()
		}
		_ = qemu.Wait()
	}()
	return m
}

// readUntil returns what the agent printed before a mark, and what follows the mark.
func (m machine) readUntil(mark string) (text, value string) {
	m.Helper()
	for limit := time.After(patience); ; {
		select {
		case line, open := <-m.lines:
			if !open {
				m.Fatalf("QEMU has ended, after: %s", text)
			}
			if _, value, found := strings.Cut(line, mark+" "); found {
				return strings.TrimSpace(text), value
			}
			text += line + "\n"
		case <-limit:
			m.Fatalf("waited in vain for %s, after: %s", mark, text)
		}
	}
}

func (m machine) send(script string) {
	m.Helper()
	_, err := fmt.Fprintln(m.scripts, base64.StdEncoding.EncodeToString([]byte(script)))
	m.must(err)
}

// try runs a bash script in the guest.
func (m machine) try(script string) (string, error) {
	m.Helper()
	m.turn.Lock()
	defer m.turn.Unlock()
	m.send(script)
	out, code := m.readUntil("@exit")
	if code != "0" {
		return out, fmt.Errorf("%s: exit code %s: %s", script, code, out)
	}
	return out, nil
}

func (m machine) sh(script string) string {
	m.Helper()
	out, err := m.try(script)
	m.must(err)
	return out
}

func (m machine) await(what string, check func() error) {
	m.Helper()
	m.must(node.Await(patience, what, func() error {
		err := check()
		if err != nil {
			time.Sleep(2 * time.Second) // each try costs the guest much of its one processor
		}
		return err
	}))
}

// until runs a script again until it succeeds.
func (m machine) until(script string) (out string) {
	m.Helper()
	m.await("a script to succeed", func() (err error) {
		out, err = m.try(script)
		return err
	})
	return out
}

// awaitBoot waits for the next boot, and for its kubelet to be Ready.
func (m machine) awaitBoot() {
	m.Helper()
	_, boot := m.readUntil("@booted")
	m.await("the node to be Ready", func() error {
		var object corev1.Node
		if err := m.control.API.Get().Resource("nodes").Name("node").Do(m.Context()).Into(&object); err != nil || object.Status.NodeInfo.BootID != boot {
			return errors.Join(err, errors.New("it has not reported in this boot"))
		}
		return m.control.Ready()
	})
}

// kubeletNeverFailed checks that the kubelet found its runtime at its first try in this boot.
func (m machine) kubeletNeverFailed() {
	m.Helper()
	if restarts := m.sh("systemctl show --value -p NRestarts kubelet"); restarts != "0" {
		m.Errorf("the kubelet failed %s times:\n%s", restarts, m.sh("journalctl -b -u kubelet -u crishim | grep -i -e fail | tail"))
	}
}

// reboot goes through logind, so that the kubelet gets to end its pods.
func (m machine) reboot() {
	m.Helper()
	m.until("systemd-inhibit --list | grep kubelet")
	m.send("systemctl reboot")
	m.awaitBoot()
}

// restartKubelet runs a script while the kubelet is stopped, and waits for the next one to be at work.
func (m machine) restartKubelet(script string) {
	m.Helper()
	m.sh("systemctl stop kubelet; " + script + "; systemctl start kubelet")
	m.until("journalctl _PID=" + m.kubeletPID() + " | grep -c 'SyncLoop ADD'")
}

func (m machine) kubeletPID() string { return m.sh("systemctl show --value -p MainPID kubelet") }

func (m machine) usesCrishim() bool {
	return strings.Contains(m.sh("cat /proc/"+m.kubeletPID()+"/cmdline"), "crishim.sock")
}
