package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/install"
)

func installCommand() *cobra.Command {
	var (
		options             install.Options
		configFile, metrics string
	)
	command := &cobra.Command{
		Use:   "install",
		Short: "Start crishim under systemd, and point the kubelet at it",
		Long: `Start crishim under systemd, swap the kubelet's endpoint where it takes effect,
restart the kubelet, and wait until its calls come through. If they do not, roll
back. It can be run again, to change the mode or to finish an interrupted run.

A restarted kubelet admits its pods anew. This names those that it would take out
of service, and changes nothing if it would reject one.`,
		Example: `  crishim install --mode observe --dry-run
  crishim install --mode observe
  crishim install --mode enforce --metrics-address 127.0.0.1:9464
  crishim install --mode observe --no-restart  # in an image, or before the kubelet's first start`,
		Args:        cobra.NoArgs,
		Annotations: map[string]string{cli.WindsDown: "true"},
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if err := checkMetricsAddress(metrics); err != nil {
				return err
			}
			if command.Flags().Changed("metrics-address") {
				options.MetricsAddress = &metrics
			}
			if configFile != "" {
				if options.Config, err = os.ReadFile(configFile); err != nil {
					return fmt.Errorf("read the configuration: %w", err)
				}
			}
			host, err := hostToChange(command, options)
			if err != nil {
				return err
			}
			options.Release = os.Getenv(releaseVariable)
			return tellInstaller(host.Install(command.Context(), options))
		},
	}
	addChangeFlags(command, &options)
	cli.AddChoiceFlag(command, &options.Mode, "mode", "", "set the mode in the configuration", string(config.Enforce), string(config.Observe))
	command.Flags().StringVar(&configFile, "config", "", "copy this file to /etc/crishim/config.yaml")
	command.Flags().StringVar(&metrics, "metrics-address", "", "serve /metrics, /healthz and /readyz on this HOST:PORT")
	command.Flags().BoolVar(&options.NoRestart, "no-restart", false, "leave the kubelet alone, to use crishim from its next start; nothing need be running")
	command.Flags().BoolVar(&options.AllowRejections, "allow-rejections", false, "restart the kubelet although it would reject pods, or although that cannot be checked")
	return command
}

func addChangeFlags(command *cobra.Command, options *install.Options) {
	command.Flags().BoolVar(&options.DryRun, "dry-run", false, "print a diff, and change nothing")
	command.Flags().DurationVar(&options.Timeout, "timeout", 90*time.Second, "how long the kubelet gets to come back")
}

func hostToChange(command *cobra.Command, options install.Options) (install.Host, error) {
	const leastTimeout = 5 * time.Second
	if options.Timeout < leastTimeout {
		return install.Host{}, cli.UsageError("--timeout must be at least %v", leastTimeout)
	}
	if os.Geteuid() != 0 && !options.DryRun {
		return install.Host{}, errors.New("this changes the kubelet's files, and needs root")
	}
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE) // a lost terminal must not stop it halfway
	return install.ThisHost(display.NewPrinter(command.OutOrStdout()).Line), nil
}
