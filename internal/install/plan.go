package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/crishim/crishim/deploy"
	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/proxy"
)

// localUnits is where the units go when no package has brought them.
const localUnits = "/etc/systemd/system"

func isPackaged(service unit) bool {
	return service.loaded() && !strings.HasPrefix(service["FragmentPath"], localUnits)
}

// argsVariable, in envFile, has the flags of crishim serve.
const argsVariable = "CRISHIM_ARGS"

// Options is the command line of install and uninstall.
type Options struct {
	DryRun bool
	// Timeout is how long the kubelet gets to come back.
	Timeout time.Duration

	// Config, unless nil, replaces the configuration file, and Mode sets its mode.
	Config []byte
	Mode   string
	// MetricsAddress, unless nil, replaces the one of an earlier install.
	MetricsAddress *string
	// Release, unless empty, is the Helm release that this install is for.
	Release string

	// NoRestart leaves the kubelet to find crishim at its next start.
	NoRestart bool
	// AllowRejections restarts the kubelet although that would kill pods.
	AllowRejections bool

	// SparePods makes an uninstall change nothing if the kubelet's restart would kill pods.
	SparePods bool
	// Purge makes an uninstall remove the call log and the configuration too.
	Purge bool
}

// plan is what an install has to change.
type plan struct {
	kubelet *kubelet
	// before is the record as it was found, and after has the changes too.
	before, after record
	own, kubelets []change

	// cutOff says that the configuration file was found damaged, which a rollback must not hide.
	cutOff bool
	// runtimeUp is false only for an install that restarts nothing.
	runtimeUp bool
	// renew says that crishim needs a new process, and restart that the kubelet does.
	renew, restart bool
}

func (h Host) plan(ctx context.Context, options Options) (p plan, err error) {
	if err := h.checkSystemd(ctx); err != nil {
		return p, err
	}
	if p.cutOff = h.configIsCutOff(); p.cutOff && options.Config == nil {
		return p, refusal(daemon.SeemsCutOff(configFile).Error(), "Then run systemctl reload crishim, and install again.")
	}
	find := h.findKubelet
	if options.NoRestart {
		find = h.findNextKubelet
	}
	if p.kubelet, err = find(ctx); err != nil {
		return p, err
	}
	if err := p.kubelet.supported(); err != nil {
		return p, err
	}
	if p.before, err = h.loadRecord(); err != nil {
		return p, err
	}
	calling := h.answered(ctx, p.kubelet.pid) > 0
	if p.before.prepared() {
		p.before.Endpoint, p.before.Complete = h.runtimeEndpoint(ctx, p.before), calling
	}
	p.after = p.before
	p.after.Endpoint, p.after.Pending = h.runtimeOf(ctx, p.kubelet, p.before), true
	runtime, err := proxy.SocketPath(p.after.Endpoint)
	if err != nil {
		return p, fmt.Errorf("the kubelet's endpoint: %w", err)
	}
	_, err = h.Probe(ctx, runtime)
	if p.runtimeUp = err == nil; err != nil && !options.NoRestart {
		return p, fmt.Errorf("the runtime at %s does not answer: %w", p.after.Endpoint, err)
	}

	if p.own, err = h.ownFiles(ctx, p.kubelet, runtime, options); err != nil {
		return p, err
	}
	if !isCrishim(p.kubelet.endpoint) {
		c, err := h.pointAt(p.kubelet, endpoint)
		if err != nil {
			return p, err
		}
		p.kubelets = slices.DeleteFunc([]change{c}, change.empty)
	}
	for i, c := range slices.Concat(p.own, p.kubelets) {
		p.after = p.after.with(c, i >= len(p.own))
	}
	// A kubelet that has crishim's endpoint already redials by itself.
	redials := p.before.settled() && len(p.kubelets) == 0 && isCrishim(p.kubelet.endpoint)
	p.renew, p.restart = len(p.own) > 0 || !p.before.settled(), !options.NoRestart && !redials && !calling
	return p, nil
}

// runtimeOf returns the real runtime's endpoint, even if the kubelet has crishim's already.
func (h Host) runtimeOf(ctx context.Context, k *kubelet, r record) string {
	if isCrishim(k.endpoint) || (k.pid == 0 && k.source == "") { // its files may be written at boot
		return h.runtimeEndpoint(ctx, r)
	}
	return k.endpoint
}

// runtimeEndpoint returns the runtime's that is behind crishim.
func (h Host) runtimeEndpoint(ctx context.Context, r record) string {
	env, _ := h.read(envFile)
	socket, envErr := proxy.SocketPath(serveArgs(string(env)).flag("runtime-endpoint"))
	// An install that saw no kubelet may have guessed, and its operator may have corrected that.
	if recorded, _ := proxy.SocketPath(r.Endpoint); r.prepared() && envErr == nil && socket != recorded && !isCrishim(socket) {
		return "unix://" + socket
	}
	if r.Endpoint != "" {
		return r.Endpoint
	}
	if status, err := h.Status(ctx, Socket); err == nil {
		return "unix://" + status.RuntimeEndpoint
	}
	if envErr != nil {
		socket = DefaultRuntime
	}
	return "unix://" + socket
}

// ownFiles returns the changes to crishim's flags, configuration, units and program.
func (h Host) ownFiles(ctx context.Context, k *kubelet, runtime string, options Options) ([]change, error) {
	env, envErr := h.edit(envFile, func(text string) (string, error) { return serveFlags(text, k, runtime, options) })
	cfg, cfgErr := h.edit(configFile, func(string) (string, error) {
		before, _ := h.read(configFile) // edit has read it, but does not tell an empty file from none
		text, err := configuration(before, options)
		if options.Config != nil {
			text = string(h.asWhole([]byte(text), before))
		}
		return text, err
	})
	service, unitErr := h.unit(ctx, "crishim.service")
	changes, err := []change{env, cfg}, errors.Join(envErr, cfgErr, unitErr)

	if options.Release != "" {
		release, releaseErr := h.edit(releaseFile, func(string) (string, error) { return options.Release + "\n", nil })
		changes, err = append(changes, release), errors.Join(err, releaseErr)
	}
	if !isPackaged(service) {
		program, programErr := os.ReadFile(h.Root + "/proc/self/exe")
		err = errors.Join(err, programErr)
		for _, c := range []change{
			{path: h.program(), after: program, mode: 0o755},
			{path: localUnits + "/crishim.socket", after: []byte(deploy.Socket), mode: 0o644},
			{path: localUnits + "/crishim.service", after: []byte(strings.ReplaceAll(deploy.Service, packagedProgram, h.program())), mode: 0o644},
		} {
			var readErr error
			c.before, readErr = h.read(c.path)
			changes, err = append(changes, c), errors.Join(err, readErr)
		}
	}
	return slices.DeleteFunc(changes, change.empty), err
}

// serveFlags sets what the kubelet decides in CRISHIM_ARGS, and keeps the
// flags and lines that someone has added.
func serveFlags(text string, k *kubelet, runtime string, options Options) (string, error) {
	if _, _, found := findValue(text, argsVariable); !found {
		text = appendLine(text, argsVariable+"=")
	}
	from, to, _ := findValue(text, argsVariable)
	args := strings.ReplaceAll(strings.TrimRight(text[from:to], " \t"), "\\\r\n", "\\\n") // systemd continues no line that ends in CRLF
	flags := [][2]string{{"--runtime-endpoint", runtime}}
	if kubeconfig := k.kubeconfig(); kubeconfig != "" {
		flags = append(flags, [2]string{"--kubeconfig", kubeconfig}, [2]string{"--node-name", k.nodeName()})
	}
	if options.MetricsAddress != nil {
		flags = append(flags, [2]string{"--metrics-address", *options.MetricsAddress})
	}
	for _, flag := range flags {
		name, value := flag[0], flag[1]
		if strings.ContainsAny(value, " \t\r\n\"'\\$") {
			return "", fmt.Errorf("%s %q cannot be passed through systemd", name, value)
		}
		if value == "" && name == "--node-name" { // the kubelet may not know it
			continue
		}
		if args = withFlag(args, name, value); serveArgs(text[:from]+args+text[to:]).flag(name[2:]) != value {
			return "", fmt.Errorf("cannot set %s in %s: look for a quote that is not closed", name, argsVariable)
		}
	}
	return text[:from] + args + text[to:], nil
}

func serveArgs(envFile string) commandLine {
	args, _ := valueOf(envFile, argsVariable)
	return split(args)
}

// configuration gives the default mode only to a node that has no file. In a file
// without one, which may have been cut off, only options.Mode sets it.
func configuration(before []byte, options Options) (string, error) {
	data := before
	if options.Config != nil {
		data = options.Config
	} else if data == nil {
		data = []byte("mode: " + config.Default().Mode + "\n")
	}
	cfg, err := config.ParseFile(data, daemon.RuleNames())
	lacksMode := errors.Is(err, config.ErrNoMode) || (err == nil && options.Mode != string(cfg.Mode))
	if options.Mode == "" || !lacksMode {
		return string(data), err
	}
	text, err := setKey(config.PlainText(data), "mode", options.Mode)
	if err == nil {
		_, err = config.ParseFile([]byte(text), daemon.RuleNames())
	}
	return text, err
}
