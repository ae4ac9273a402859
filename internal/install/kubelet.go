package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/crishim/crishim/internal/proxy"
)

const (
	kubeletUnit  = "kubelet.service"
	endpointFlag = "container-runtime-endpoint"
	endpointKey  = "containerRuntimeEndpoint"
	extraArgs    = "KUBELET_EXTRA_ARGS"
)

// kubelet is the kubelet, as it runs or as it will next start, and where its
// settings come from.
type kubelet struct {
	// pid is 0 if it does not run.
	pid     int
	args    commandLine
	environ []string
	// unitFiles and envFiles are in the order in which systemd reads them.
	unitFiles, envFiles []string
	execStart           string

	// endpoint is the runtime's, as the kubelet was given it. It was set by a
	// flag or not, in the file source, which is empty if none was found.
	endpoint string
	byFlag   bool
	source   string
	// imageEndpoint is empty if it is the runtime's.
	imageEndpoint string
}

type commandLine []string

func (k *kubelet) flag(name string) string { return k.args.flag(name) }

// flag returns the last value of a flag.
func (args commandLine) flag(name string) (value string) {
	for i, arg := range args {
		if text, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			value = text
		} else if arg == "--"+name && i+1 < len(args) {
			value = args[i+1]
		}
	}
	return value
}

// nodeName is empty for the host's name, and for one with a specifier of
// systemd's, such as %H, which is filled in only when the kubelet starts.
func (k *kubelet) nodeName() string {
	if name := k.flag("hostname-override"); !strings.Contains(name, "%") {
		return name
	}
	return ""
}

func (k *kubelet) getenv(name string) string {
	for _, entry := range k.environ {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

func isCrishim(kubeletEndpoint string) bool {
	socket, err := proxy.SocketPath(kubeletEndpoint)
	return err == nil && proxy.SameSocket(socket, Socket)
}

// where says where the endpoint is set.
func (k *kubelet) where() string {
	switch {
	case k.byFlag:
		return "by --" + endpointFlag + " in " + cmp.Or(k.source, "a file that its unit does not name")
	case k.source != "":
		return "by " + endpointKey + " in " + k.source
	}
	return "by default"
}

var errNotRunning = errors.New("the kubelet is not running: start it, or prepare the node with crishim install --no-restart, or after an interrupted install run crishim uninstall")

func (h Host) kubeletOfUnit(ctx context.Context) (*kubelet, error) {
	u, err := h.unit(ctx, kubeletUnit)
	if err != nil {
		return nil, fmt.Errorf("cannot look up %s: %w", kubeletUnit, err)
	}
	if !u.loaded() {
		return nil, h.withoutKubeletUnit(ctx)
	}
	return kubeletOf(u), nil
}

func kubeletOf(u unit) *kubelet {
	return &kubelet{pid: u.pid(), unitFiles: u.files(), envFiles: u.envFiles(), execStart: u["ExecStart"]}
}

// findKubelet reads the settings of the process, not those that its files promise.
func (h Host) findKubelet(ctx context.Context) (*kubelet, error) {
	if h.offline {
		return nil, errOffline
	}
	k, err := h.kubeletOfUnit(ctx)
	if err != nil {
		return nil, err
	}
	if k.pid == 0 {
		return nil, errNotRunning
	}
	cmdline, err := h.read(fmt.Sprintf("/proc/%d/cmdline", k.pid))
	environ, envErr := h.read(fmt.Sprintf("/proc/%d/environ", k.pid))
	if err := errors.Join(err, envErr); err != nil {
		return nil, fmt.Errorf("cannot read the kubelet's command line (are you root?): %w", err)
	}
	k.args, k.environ = strings.Split(string(cmdline), "\x00"), strings.Split(string(environ), "\x00")
	return k, h.findEndpoint(k)
}

// findNextKubelet reads the settings that its files give the kubelet's next start.
func (h Host) findNextKubelet(ctx context.Context) (*kubelet, error) {
	k, err := h.kubeletOfUnit(ctx)
	if err != nil {
		return nil, err
	}
	if err := h.readNextCommand(k); err != nil {
		return nil, err
	}
	if len(k.args) == 0 {
		return nil, refusal(kubeletUnit+" is masked, or has no ExecStart", manualSteps)
	}
	return k, h.findEndpoint(k)
}

func (h Host) readNextCommand(k *kubelet) error {
	s, err := h.readService(k.unitFiles)
	if err != nil {
		return err
	}
	var envTexts []string
	for _, file := range k.envFiles {
		data, err := h.read(file)
		if err != nil {
			return err
		}
		envTexts = append(envTexts, string(data))
	}
	k.execStart = s.execStart()
	k.args = split(os.Expand(k.execStart, func(name string) string {
		value := s.variable(name, envTexts)
		k.environ = append(k.environ, name+"="+value)
		return value
	}))
	return nil
}

// findEndpoint follows the kubelet: a flag beats --config-dir, which beats --config.
func (h Host) findEndpoint(k *kubelet) error {
	if path.Base(k.args[0]) != "kubelet" {
		return refusal(fmt.Sprintf("%s runs %q, not the kubelet itself", kubeletUnit, k.args[0]), manualSteps)
	}
	k.endpoint = "unix://" + DefaultRuntime
	for _, file := range h.configFiles(k.args) {
		data, err := h.read(file)
		var config struct {
			Endpoint      string `yaml:"containerRuntimeEndpoint"`
			ImageEndpoint string `yaml:"imageServiceEndpoint"`
		}
		if err := errors.Join(err, yaml.Unmarshal(data, &config)); err != nil {
			return fmt.Errorf("cannot read the kubelet's %s: %w", file, err)
		}
		if k.imageEndpoint = cmp.Or(config.ImageEndpoint, k.imageEndpoint); config.Endpoint != "" {
			k.endpoint, k.source = config.Endpoint, file
		}
	}
	k.imageEndpoint = cmp.Or(k.flag("image-service-endpoint"), k.imageEndpoint)
	if k.byFlag = k.flag(endpointFlag) != ""; !k.byFlag {
		return nil
	}
	k.endpoint, k.source = k.flag(endpointFlag), ""
	for _, file := range slices.Concat(k.unitFiles, k.envFiles) {
		data, err := h.read(file)
		if err != nil {
			return err
		}
		// After an interrupted run, the file is ahead of the process.
		if hasFlag(string(data), k.endpoint) || hasFlag(string(data), endpoint) {
			k.source = file
		}
	}
	return nil
}

// configFlag finds a configuration also in a wrapper's script, or in a file that does not parse.
var configFlag = regexp.MustCompile(`(--config(?:-dir)?)[=\s\\"']+([^\s\\"']+)`)

// settingFiles lists every file from which the kubelet's next start could take
// its endpoint. It needs no running kubelet, and would rather list one too many.
func (h Host) settingFiles(u unit) []string {
	files := slices.Concat(u.files(), u.envFiles())
	running, _ := h.read(fmt.Sprintf("/proc/%d/cmdline", u.pid()))
	commands := []commandLine{strings.Split(string(running), "\x00")}
	if next := kubeletOf(u); h.readNextCommand(next) == nil {
		commands = append(commands, next.args)
	}
	for _, file := range files {
		data, _ := h.read(file) // whoever edits it hears of the error
		for _, match := range configFlag.FindAllStringSubmatch(withoutComments(string(data)), -1) {
			commands = append(commands, match[1:])
		}
	}
	for _, command := range commands {
		files = append(files, h.configFiles(command)...)
	}
	return files
}

// configFiles lists the kubelet's configuration files, the strongest last.
func (h Host) configFiles(args commandLine) (files []string) {
	if file := args.flag("config"); file != "" {
		files = append(files, file)
	}
	if dir := args.flag("config-dir"); dir != "" {
		_ = fs.WalkDir(os.DirFS(h.Root+dir), ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && path.Ext(name) == ".conf" {
				files = append(files, path.Join(dir, name))
			}
			return nil
		})
	}
	return files
}
