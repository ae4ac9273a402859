package main

import (
	"cmp"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.uber.org/zap/zapcore"

	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/install"
	"github.com/crishim/crishim/internal/stop/runner"
)

func serveCommand() *cobra.Command {
	options, level := daemon.Options{Runtime: install.DefaultRuntime}, "info"
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run the proxy",
		Long:  "Run the proxy. SIGHUP reloads the configuration. After SIGTERM, it serves on until no start, hook or stop is in flight.",
		Example: `  crishim serve
  crishim serve --kubeconfig /etc/kubernetes/kubelet.conf --node-name worker-1`,
		Args: cobra.ArbitraryArgs, // refused below, where it counts as a failed start
		RunE: func(command *cobra.Command, args []string) error {
			if err := cobra.NoArgs(command, args); err != nil {
				return serve(command, options, level, cli.UsageError("%w", err))
			}
			return serve(command, options, level, nil)
		},
	}
	command.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		readGoodFlags(command.Flags(), os.Args[1:])
		return serve(command, options, level, err)
	})
	flags := command.Flags()
	addListenFlag(command, &options.Listen)
	flags.Var(socketFlag{&options.Runtime}, "runtime-endpoint", "the runtime's socket")
	flags.Var(socketFlag{&options.Image}, "image-endpoint", "the image service's socket (default: the runtime's)")
	flags.StringVar(&options.ConfigFile, "config", "", "a YAML or JSON configuration file")
	flags.BoolVar(&options.ObserveOnBadConfig, "observe-on-bad-config", false, "with a bad configuration, start in observe mode and report it, instead of refusing")
	addStateDirFlag(command, &options.StateDir)
	cli.AddChoiceFlag(command, &level, "log-level", "", "what shows on standard error", "debug", "info", "warn", "error")
	flags.StringVar(&options.Kubeconfig, "kubeconfig", "", "watch this node's pods with these credentials; the kubelet's will do")
	flags.StringVar(&options.NodeName, "node-name", "", "this node's name, for the watch (default: the one in the kubelet's credentials, or the host name)")
	flags.StringVar(&options.MetricsAddress, "metrics-address", "", "serve /metrics, /healthz and /readyz on this HOST:PORT")
	return command
}

// serve takes a command line that was refused too, since under systemd it may have to relay.
func serve(command *cobra.Command, options daemon.Options, level string, refused error) error {
	refused = cmp.Or(refused, completeServeOptions(&options))
	options.LogLevel, _ = zapcore.ParseLevel(level) // one of the flag's choices
	options.Log, options.Boot = command.ErrOrStderr(), runner.ThisBoot()
	daemon.TuneRuntime(command.Context())

	ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	signal.Ignore(syscall.SIGPIPE) // a log reader that leaves must not end crishim
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	return daemon.Run(ctx, daemon.Launch{Options: options, Refused: refused, DefaultRuntime: install.DefaultRuntime}, reload)
}

// readGoodFlags goes on past the bad ones, where parsing stopped.
func readGoodFlags(flags *pflag.FlagSet, args []string) {
	flags.ParseErrorsAllowlist.UnknownFlags = true
	_ = flags.ParseAll(args, func(flag *pflag.Flag, value string) error {
		_ = flag.Value.Set(value)
		return nil
	})
}

func completeServeOptions(options *daemon.Options) error {
	options.Image = cmp.Or(options.Image, options.Runtime)
	if err := checkMetricsAddress(options.MetricsAddress); err != nil {
		options.MetricsAddress = ""
		return err
	}
	if options.StateDir == "" {
		return cli.UsageError("--state-dir is empty")
	}
	if options.NodeName != "" && options.Kubeconfig == "" {
		return cli.UsageError("--node-name is for the watch, which needs --kubeconfig too")
	}
	options.NodeName = strings.ToLower(options.NodeName) // as the kubelet does
	return nil
}
