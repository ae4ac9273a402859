// Package install points a node's kubelet at crishim, and back.
//
// Every step can be repeated, and what a file held is on record before it is
// changed. So an interrupted run is finished by running it again, or undone by
// an uninstall.
package install

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/journal"
)

// Where things are on a node.
const (
	Socket         = "/run/crishim/crishim.sock"
	DefaultRuntime = "/run/containerd/containerd.sock"
	StateDir       = journal.StateDir

	endpoint    = "unix://" + Socket
	configDir   = "/etc/crishim"
	configFile  = configDir + "/config.yaml"
	envFile     = configDir + "/crishim.env"
	releaseFile = configDir + "/" + daemon.ReleaseFile
	// stateLink is the unit's link to StateDir.
	stateLink  = "/run/crishim.state"
	recordFile = StateDir + "/install.json"
)

// Host is the machine: all the effects that this package has.
type Host struct {
	// Root is put before every path of a file.
	Root      string
	Systemctl func(ctx context.Context, args ...string) (string, error)
	// Probe returns the version of the runtime behind a socket.
	Probe  func(ctx context.Context, socket string) (string, error)
	Status func(ctx context.Context, socket string) (daemon.Status, error)
	// Restart has the running crishim make way for the installed program, as daemon.Restart does.
	Restart func(ctx context.Context, socket string, wait bool) error
	// Cluster returns a Node and its pods. For it and Unlabel, an empty name is that of the credentials.
	Cluster func(ctx context.Context, kubeconfig, nodeName string) (*corev1.Node, []corev1.Pod, error)
	// Unlabel takes crishim's labels off a Node.
	Unlabel func(ctx context.Context, kubeconfig, nodeName string) error
	// Say tells the user of a step.
	Say func(format string, args ...any)

	// offline says that no systemd runs here, as in an image that is being built.
	offline bool
}

// ThisHost is the machine that the process runs on.
func ThisHost(say func(format string, args ...any)) Host {
	return Host{Systemctl: systemctl, Probe: daemon.Probe, Status: daemon.FetchStatus, Restart: daemon.Restart, Cluster: askCluster, Unlabel: unlabelNode, Say: say}
}

var errOffline = errors.New("systemd does not run here: to prepare an image, run crishim install --no-restart")

// detectOffline returns a host that works on files alone if systemd does not
// run. A chroot may see the sockets of the machine around it, which are not its own.
func (h Host) detectOffline(ctx context.Context) Host {
	state, _ := h.Systemctl(ctx, "is-system-running") // fails for any state but "running"
	if h.offline = slices.Contains(strings.Split(state, "\n"), "offline"); h.offline {
		h.Probe = func(context.Context, string) (string, error) { return "", errOffline }
		h.Status = func(context.Context, string) (daemon.Status, error) { return daemon.Status{}, errOffline }
	}
	return h
}

func systemctl(ctx context.Context, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("systemctl %s: %w: %s", strings.Join(args, " "), err, strings.TrimSpace(string(out)))
	}
	return string(out), err
}

func (h Host) run(ctx context.Context, commands ...string) error {
	for _, command := range commands {
		if _, err := h.Systemctl(ctx, strings.Fields(command)...); err != nil {
			return err
		}
	}
	return nil
}

func (h Host) reloadUnits(ctx context.Context) error {
	if h.offline {
		return nil
	}
	return h.run(ctx, "daemon-reload")
}

// unit is the properties of a systemd unit. One that is given several times has
// its values on as many lines.
type unit map[string]string

func (h Host) unit(ctx context.Context, name string) (unit, error) {
	if h.offline {
		return h.unitFromFiles(name)
	}
	out, err := h.Systemctl(ctx, "show", name, "--property=LoadState,ActiveState,MainPID,FragmentPath,DropInPaths,EnvironmentFiles,ExecStart")
	properties := unit{}
	for line := range strings.Lines(out) {
		key, value, _ := strings.Cut(line, "=")
		properties[key] = strings.TrimSpace(properties[key] + "\n" + value)
	}
	return properties, err
}

func (u unit) loaded() bool { return u["LoadState"] == "loaded" }

func (u unit) pid() int {
	pid, _ := strconv.Atoi(u["MainPID"])
	return pid
}

// files and envFiles are in the order in which systemd reads them.
func (u unit) files() []string { return strings.Fields(u["FragmentPath"] + " " + u["DropInPaths"]) }

func (u unit) envFiles() (files []string) {
	for line := range strings.Lines(u["EnvironmentFiles"]) {
		file, _, _ := strings.Cut(line, " (")
		files = append(files, strings.TrimSpace(file))
	}
	return files
}

// read returns nil for a file that does not exist.
func (h Host) read(path string) ([]byte, error) {
	data, err := os.ReadFile(h.Root + path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// write replaces a file atomically, through a symbolic link and with the owner
// and permissions that it has. With nil it removes the file.
func (h Host) write(path string, data []byte, newMode fs.FileMode) error {
	path = h.Root + path
	if data == nil {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(newMode), renameio.WithExistingPermissions())
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // it only removes what a failure left
	if info, err := os.Stat(path); err == nil {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok {
			if err := file.Chown(int(stat.Uid), int(stat.Gid)); err != nil {
				return err
			}
		}
	}
	if _, err := file.Write(data); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// lock keeps a second install or uninstall out. It leaves no file behind.
func (h Host) lock() (unlock func(), err error) {
	dir, err := os.Open(h.Root + "/etc/systemd")
	if err != nil {
		return nil, fmt.Errorf("this machine has no systemd: %w", err)
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = dir.Close()
		return nil, errors.New("another install or uninstall is running")
	}
	return func() { _ = dir.Close() }, nil
}
