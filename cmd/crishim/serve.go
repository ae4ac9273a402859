package main

import (
	"cmp"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"go.uber.org/zap/zapcore"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/install"
	"github.com/crishim/crishim/internal/terminate"
)

func serveCommand() *cobra.Command {
	options, level := daemon.Options{Runtime: install.DefaultRuntime}, "info"
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run the proxy",
		Long:  "Run the proxy. SIGHUP reloads the configuration. SIGTERM hands ending pods to the next process.",
		Example: `  crishim serve
  crishim serve --kubeconfig /etc/kubernetes/kubelet.conf --node-name worker-1`,
		Args:        cobra.NoArgs,
		Annotations: map[string]string{windsDown: "true"},
		RunE: func(command *cobra.Command, _ []string) error {
			if err := completeServeOptions(&options); err != nil {
				return err
			}
			options.LogLevel, _ = zapcore.ParseLevel(level) // one of the flag's choices
			options.Log, options.Boot = command.ErrOrStderr(), terminate.ThisBoot()
			tuneRuntime()
			signal.Ignore(syscall.SIGPIPE) // a log reader that leaves must not end crishim
			reload := make(chan os.Signal, 1)
			signal.Notify(reload, syscall.SIGHUP)
			return daemon.Serve(command.Context(), options, reload)
		},
	}
	flags := command.Flags()
	addListenFlag(command, &options.Listen)
	flags.Var(socketFlag{&options.Runtime}, "runtime-endpoint", "the runtime's socket")
	flags.Var(socketFlag{&options.Image}, "image-endpoint", "the image service's socket (default: the runtime's)")
	flags.StringVar(&options.ConfigFile, "config", "", "a YAML or JSON configuration file")
	flags.BoolVar(&options.ObserveOnBadConfig, "observe-on-bad-config", false, "with a bad configuration, start in observe mode and report it, instead of refusing")
	addStateDirFlag(command, &options.StateDir)
	addChoiceFlag(command, &level, "log-level", "", "what shows on standard error", "debug", "info", "warn", "error")
	flags.StringVar(&options.Kubeconfig, "kubeconfig", "", "watch this node's pods with these credentials; the kubelet's will do")
	flags.StringVar(&options.NodeName, "node-name", "", "this node's name, for the watch (default: the host name)")
	flags.StringVar(&options.MetricsAddress, "metrics-address", "", "serve /metrics, /healthz and /readyz on this HOST:PORT")
	return command
}

func completeServeOptions(options *daemon.Options) error {
	options.Image = cmp.Or(options.Image, options.Runtime)
	if options.StateDir == "" {
		return usageError("--state-dir is empty")
	}
	if err := checkMetricsAddress(options.MetricsAddress); err != nil {
		return err
	}
	if options.NodeName != "" && options.Kubeconfig == "" {
		return usageError("--node-name is for the watch, which needs --kubeconfig too")
	}
	host, _ := os.Hostname()
	options.NodeName = strings.ToLower(cmp.Or(options.NodeName, host)) // as the kubelet does
	return nil
}

// tuneRuntime suits the Go runtime to a process that mostly hands one call
// from goroutine to goroutine: a second P only adds wake-ups. The environment wins.
func tuneRuntime() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(200)
	}
}
