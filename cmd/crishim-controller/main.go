// Command crishim-controller is the controller of the Helm chart. It is a program of
// its own, so that the proxy on each node does not carry its libraries.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime/debug"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/crishim/crishim/internal/fleet/controller"
)

// softMemory makes the collector work harder well before the pod's limit is near.
const softMemory = 176 << 20

func main() {
	if err := run(signals.SetupSignalHandler()); err != nil {
		fmt.Fprintln(os.Stderr, "crishim-controller:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	var options controller.Options
	pflag.StringVar(&options.Namespace, "namespace", "", "the Helm release's namespace")
	pflag.StringVar(&options.Release, "release", "", "the Helm release's name")
	pflag.StringVar(&options.Revision, "revision", "", "the installer's revision")
	pflag.BoolVar(&options.Uninstalls, "uninstall", false, "the installer removes crishim")
	pflag.StringVar(&options.StartupTaint, "startup-taint", "", "the key of a taint to remove from each node that is done")
	pflag.IntVar(&options.AtOnce, "at-once", 1, "how many nodes may change at once")
	pflag.IntVar(&options.MaxFailures, "max-failures", 0, "how many failed nodes the rollout goes past")
	ip := pflag.String("ip", "", "take the agents' deliveries at this address")
	port := pflag.String("port", "8443", "and on this port")
	kubeconfig := pflag.String("kubeconfig", "", "credentials, if not the pod's own")
	if pflag.Parse(); options.Namespace == "" || options.Release == "" || options.Revision == "" || options.AtOnce < 1 {
		return fmt.Errorf("it needs --namespace, --release, --revision, and --at-once of 1 or more:\n%s", pflag.CommandLine.FlagUsages())
	}
	if *ip != "" {
		options.Address = net.JoinHostPort(*ip, *port)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(softMemory)
	}
	logger := logr.FromSlogHandler(slog.NewJSONHandler(os.Stderr, nil))
	log.SetLogger(logger)
	klog.SetLogger(logger)

	config, err := rest.InClusterConfig()
	if *kubeconfig != "" {
		config, err = clientcmd.BuildConfigFromFlags("", *kubeconfig)
	}
	if err != nil {
		return fmt.Errorf("load the API credentials: %w", err)
	}
	config.UserAgent = "crishim-controller"
	return controller.Run(ctx, config, options, logger)
}
