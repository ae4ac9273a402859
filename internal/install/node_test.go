package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/proxy"
)

type files = map[string]string

const (
	containerd = "unix://" + DefaultRuntime
	flag       = "--container-runtime-endpoint="
	unitFile   = "/usr/lib/systemd/system/kubelet.service"
	dropIns    = "/etc/systemd/system/kubelet.service.d/"
	defaults   = "/etc/default/kubelet"
)

// node is a folder of files, with a model of the systemd, kubelet and crishim that read them.
type node struct {
	*testing.T
	Host
	said strings.Builder

	pid, starts int
	state, uses string // of the kubelet
	up          bool   // crishim is
	mode        config.Mode
	calls       int64
	// processes counts crishim's, and is the PID of the last.
	processes int
	relay     string
	pending   *daemon.Pending

	// broken keeps the kubelet from starting at all, and deaf with crishim's endpoint.
	broken, deaf bool
	// crashes keeps crishim from starting, and busy from making way for a new one.
	crashes, busy bool
	// older has crishim refuse the key "namespaces", and complaints is what it then shows.
	older      bool
	complaints []string
	// systemd is its version, or 0 for one that will do.
	systemd int
	// bundle is the unit that runs the kubelet, if that has none of its own.
	bundle string
	// image says that nothing runs. enabled says that crishim starts at boot.
	image, enabled bool

	object corev1.Node
	pods   []corev1.Pod
	apiErr error
	// labelled says that the Node has crishim's labels.
	labelled bool
	// steps counts what the installer does. It is killed at killAt.
	steps, killAt int
}

func onNode(t *testing.T, test func(*node), layers ...files) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		n := &node{T: t}
		n.Host = Host{Root: t.TempDir(), Systemctl: n.systemctl, Probe: n.probe, Status: n.status, Restart: n.restart, Cluster: n.cluster, Unlabel: n.unlabel, Say: func(format string, args ...any) {
			fmt.Fprintf(&n.said, format+"\n", args...)
			n.step()
		}}
		n.must(os.MkdirAll(n.Root+localUnits, 0o755))
		n.put("/proc/self/exe", "the program")
		n.put("/proc/sys/kernel/hostname", "Worker-1\n")
		for _, layer := range layers {
			for path, text := range layer {
				if (path == unitFile || strings.HasPrefix(path, dropIns)) && !strings.HasPrefix(text, "[") {
					text = "[Service]\n" + text
				}
				n.put(path, text)
			}
		}
		n.startKubelet()
		test(n)
	})
}

func (n *node) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatalf("%v\n%s", err, &n.said)
	}
}

func (n *node) put(path, text string) {
	n.must(errors.Join(os.MkdirAll(filepath.Dir(n.Root+path), 0o755), os.WriteFile(n.Root+path, []byte(text), 0o644)))
}

func (n *node) get(path string) string {
	data, _ := os.ReadFile(n.Root + path)
	return string(data)
}

func (n *node) glob(pattern string) (paths []string) {
	matches, _ := filepath.Glob(n.Root + pattern)
	for _, match := range matches {
		paths = append(paths, strings.TrimPrefix(match, n.Root))
	}
	return paths
}

func (n *node) snapshot() files {
	all := files{}
	n.must(fs.WalkDir(os.DirFS(n.Root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasPrefix(path, "proc/") {
			all["/"+path] = n.get("/" + path)
		}
		return err
	}))
	return all
}

// expect checks that the kubelet runs with an endpoint and, unless want is nil, that the files are these.
func (n *node) expect(uses string, want files) {
	n.Helper()
	if got := n.snapshot(); n.pid == 0 || n.uses != uses || (want != nil && !maps.Equal(got, want)) {
		n.Fatalf("the kubelet (PID %d) uses %s, want %s\nfiles: %q\nwant:  %q\n%s", n.pid, n.uses, uses, got, want, &n.said)
	}
}

var errKilled = errors.New("killed")

func (n *node) step() {
	if n.steps++; n.steps == n.killAt {
		panic(errKilled)
	}
}

// do runs Install or Uninstall, and kills it at a step unless that is 0.
func (n *node) do(action func(context.Context, Options) error, options Options, killAt int) (err error) {
	n.steps, n.killAt, options.Timeout = 0, killAt, time.Minute
	defer func() {
		if n.steps == killAt && recover() != nil {
			err = errKilled
		}
	}()
	return action(n.Context(), options)
}

func (n *node) install(mode string) error { return n.do(n.Install, Options{Mode: mode}, 0) }
func (n *node) remove() error             { return n.do(n.Uninstall, Options{}, 0) }

func (n *node) readUnit() (envFiles []string, execStart string, env map[string]string) {
	env = map[string]string{}
	lines := func(file string) []string { return strings.Split(strings.ReplaceAll(n.get(file), "\\\n", " "), "\n") }
	for _, file := range append([]string{unitFile}, n.glob(dropIns+"*.conf")...) {
		for _, line := range lines(file) {
			switch key, value, _ := strings.Cut(line, "="); key {
			case "Environment":
				name, value, _ := strings.Cut(strings.Trim(value, `"`), "=")
				env[name] = value
			case "EnvironmentFile":
				envFiles = append(envFiles, strings.TrimPrefix(value, "-"))
			case "ExecStart":
				execStart = value
			}
		}
	}
	for _, file := range envFiles {
		for _, line := range lines(file) {
			name, value, _ := strings.Cut(line, "=")
			env[name] = strings.Trim(value, "\"'\r")
		}
	}
	return envFiles, execStart, env
}

func (n *node) startKubelet() {
	_, execStart, env := n.readUnit()
	args := commandLine(strings.Fields(os.Expand(execStart, func(name string) string { return env[name] })))
	n.uses = containerd
	for _, file := range append([]string{args.flag("config")}, n.glob(args.flag("config-dir")+"/*.conf")...) {
		var settings map[string]string
		if _ = yaml.Unmarshal([]byte(n.get(file)), &settings); settings[endpointKey] != "" {
			n.uses = settings[endpointKey]
		}
	}
	if value := args.flag(endpointFlag); value != "" {
		n.uses = value
	}
	n.starts++
	if n.pid, n.state = 100+n.starts, "active"; n.broken || (n.uses == endpoint && (!n.up || n.deaf)) {
		n.pid, n.state = 0, "activating"
		return
	}
	environ := ""
	for name, value := range env {
		environ += name + "=" + value + "\x00"
	}
	n.put(fmt.Sprintf("/proc/%d/cmdline", n.pid), strings.Join(args, "\x00"))
	n.put(fmt.Sprintf("/proc/%d/environ", n.pid), environ)
}

func (n *node) systemctl(ctx context.Context, args ...string) (string, error) {
	command := strings.Join(args, " ")
	switch {
	case command == "is-system-running":
		return map[bool]string{true: "offline\n", false: "running\n"}[n.image], nil
	case command == "--version":
		return fmt.Sprintf("systemd %d\n+PAM +AUDIT\n", cmp.Or(n.systemd, oldestSystemd)), nil
	case args[0] == "is-enabled":
		return "", map[bool]error{false: errors.New("disabled")}[n.enabled]
	case n.image && command != "enable "+ownUnits && command != "disable "+ownUnits:
		return "", errors.New("systemd does not run, for systemctl " + command)
	case args[0] == "show":
		return n.show(args[1]), ctx.Err()
	}
	n.step()
	switch command {
	case "enable " + ownUnits:
		n.enabled = true
	case "disable " + ownUnits:
		n.enabled = false
	case "restart kubelet.service":
		n.startKubelet()
	case "start --no-block crishim.service":
		n.startCrishim()
	case "reload crishim.service":
		n.loadConfig()
	case "disable --now crishim.socket crishim.service":
		n.up, n.enabled = false, false
	}
	return "", ctx.Err()
}

func (n *node) startCrishim() {
	n.processes++
	n.up, n.relay, n.pending = !n.crashes, "", nil
	if strings.Contains(n.get(envFile), "--bad") {
		n.relay = "unknown flag: --bad"
	}
	n.labelled = n.labelled || n.up
	if n.loadConfig(); n.complaints != nil {
		n.mode, n.complaints = config.Observe, []string{"only observing until the configuration is mended: unknown key"}
	}
}

func (n *node) unlabel(ctx context.Context, kubeconfig, name string) error {
	_, _, err := n.cluster(ctx, kubeconfig, name)
	n.labelled = n.labelled && err != nil
	return err
}

func (n *node) loadConfig() {
	if n.complaints = nil; n.older && strings.Contains(n.get(configFile), "namespaces") {
		n.complaints = []string{"kept the old configuration: unknown key"}
		return
	}
	cfg, err := config.ParseFile([]byte(n.get(configFile)), daemon.RuleNames())
	if n.mode = config.Observe; err == nil {
		n.mode = cfg.Mode
	}
}

func (n *node) restart(context.Context, string, bool) error {
	if n.step(); n.busy {
		n.pending = &daemon.Pending{Calls: 1}
	} else {
		n.startCrishim()
	}
	return nil
}

// powerOff leaves an image, and boot starts what is enabled in it.
func (n *node) powerOff() { n.image, n.up, n.pid, n.state, n.starts = true, false, 0, "inactive", 0 }

func (n *node) boot() {
	if n.image = false; n.enabled {
		n.startCrishim()
	}
	n.startKubelet()
}

func (n *node) cluster(_ context.Context, _, name string) (*corev1.Node, []corev1.Pod, error) {
	if name != "" && name != "worker-1" {
		return nil, nil, errors.New("there is no node " + name)
	}
	return &n.object, n.pods, n.apiErr
}

func (n *node) show(name string) string {
	switch {
	case name == n.bundle:
		return "LoadState=loaded\n"
	case name == kubeletUnit && n.bundle == "":
		envFiles, execStart, _ := n.readUnit()
		shown := fmt.Sprintf("LoadState=loaded\nActiveState=%s\nMainPID=%d\nFragmentPath=%s\nDropInPaths=%s\nExecStart={ argv[]=%s }\n",
			n.state, n.pid, unitFile, strings.Join(n.glob(dropIns+"*.conf"), " "), execStart)
		for _, file := range envFiles {
			shown += "EnvironmentFiles=" + file + " (ignore_errors=yes)\n"
		}
		return shown
	case name == "crishim.service":
		for _, dir := range []string{localUnits, filepath.Dir(unitFile)} {
			if n.get(dir+"/"+name) != "" {
				return fmt.Sprintf("LoadState=loaded\nFragmentPath=%s/%s\nActiveState=%s\nMainPID=%d\n", dir, name, map[bool]string{true: "active", false: "inactive"}[n.up], n.processes)
			}
		}
	}
	return "LoadState=not-found\n"
}

var errDown = errors.New("crishim is down")

func (n *node) probe(_ context.Context, socket string) (string, error) {
	if socket == Socket && !n.up {
		return "", errDown
	}
	return "containerd 2", nil
}

func (n *node) status(context.Context, string) (daemon.Status, error) {
	if !n.up {
		return daemon.Status{}, errDown
	}
	status := daemon.Status{PID: n.processes, Relay: n.relay, Pending: n.pending, Mode: n.mode, RuntimeEndpoint: DefaultRuntime, Problems: n.complaints, Version: "0.0.1"}
	if n.calls++; n.uses == endpoint && n.pid != 0 {
		status.Peers = []proxy.Peer{{PID: n.pid, Answered: n.calls}}
	}
	return status, nil
}
