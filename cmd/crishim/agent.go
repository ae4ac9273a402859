package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/fleet/agent"
	"github.com/crishim/crishim/internal/journal"
)

const agentRequestTimeout = 15 * time.Second

func agentCommand() *cobra.Command {
	var (
		options                    = agent.Options{Node: os.Getenv("NODE_NAME")}
		link                       = agent.Link{Namespace: os.Getenv("POD_NAMESPACE")}
		kubeconfig, metricsAddress string
	)
	command := &cobra.Command{
		Use:   "agent",
		Short: "From the chart's pod: publish this node's endings to the cluster",
		Long: `Follow the call log, print each ending as one JSON line, and send it to the chart's
controller, which writes it into the cluster. It needs $NODE_NAME and $POD_NAMESPACE.`,
		Example:     "  crishim agent --daemon-set crishim --metrics-address :9465",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{cli.WindsDown: "true"},
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if options.Node == "" || link.Namespace == "" {
				return cli.UsageError("it needs $NODE_NAME and $POD_NAMESPACE")
			}
			if err := checkMetricsAddress(metricsAddress); err != nil {
				return err
			}
			if link.API, err = agentClient(kubeconfig); err != nil {
				return fmt.Errorf("load the API credentials: %w", err)
			}
			options.Log = journal.NewLogger(zapcore.Lock(zapcore.AddSync(command.ErrOrStderr())), zap.InfoLevel)
			options.Out = command.OutOrStdout()
			options.Deliver = link.Deliver
			options.Health = func(ctx context.Context) api.Health { return proxyHealth(ctx, options.StateDir) }
			a := agent.New(options)
			if metricsAddress != "" {
				go serveAgentMetrics(metricsAddress, a.Metrics(), options.Log)
			}
			a.Run(command.Context())
			return nil
		},
	}
	addStateDirFlag(command, &options.StateDir)
	flags := command.Flags()
	flags.StringVar(&link.Release, "daemon-set", "crishim", "the agent's DaemonSet, whose name is the Helm release's")
	flags.StringVar(&link.TokenFile, "token-file", "/var/run/secrets/crishim.io/token", "the pod's token for the controller")
	flags.StringVar(&kubeconfig, "kubeconfig", "", "credentials, if not the pod's own")
	flags.StringVar(&metricsAddress, "metrics-address", "", "serve /metrics on this HOST:PORT")
	return command
}

func proxyHealth(ctx context.Context, stateDir string) api.Health {
	status, err := daemon.FetchSharedStatus(ctx, stateDir)
	if err != nil {
		return api.Health{Error: err.Error()}
	}
	health := api.Health{Watch: status.Watch, EndingPods: len(status.Ending), Problems: status.Problems}
	if status.Pending != nil {
		health.PendingSince = status.Pending.Since
	}
	return health
}

func agentClient(kubeconfig string) (fleet.Client, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return fleet.Client{}, err
	}
	config.UserAgent, config.Timeout, config.WarningHandler = "crishim-agent", agentRequestTimeout, rest.NoWarnings{}
	return fleet.NewClient(config)
}

// serveAgentMetrics only warns of a port that is taken: a pod that is not Ready would hold a rollout up.
func serveAgentMetrics(address string, metrics http.Handler, log *zap.Logger) {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics)
	listener, err := net.Listen("tcp", address)
	if err == nil {
		err = (&http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}).Serve(listener)
	}
	log.Error("cannot serve metrics", zap.Error(err))
}
