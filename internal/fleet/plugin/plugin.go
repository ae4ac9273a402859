// Package plugin is kubectl crishim. It reads the objects that the controller writes, and for the call
// log it asks each node by an exec in its agent's pod. So the API server authorises every read.
package plugin

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // the auth providers that kubectl has, such as oidc
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/fleet"
)

// cluster is the flags that all commands share, and once connected its clients.
type cluster struct {
	rules     *clientcmd.ClientConfigLoadingRules
	overrides clientcmd.ConfigOverrides
	// agentNamespace and nodes narrow the agents that are asked.
	agentNamespace string
	nodes          []string
	nodeTimeout    time.Duration
	allNamespaces  bool

	command *cobra.Command
	config  *rest.Config
	client  fleet.Client
	// home is the namespace of the flag, or else of the kubeconfig's context.
	home string
	// exec runs crishim in an agent's pod.
	exec execFunc
}

// Command returns the plugin's root.
func Command() *cobra.Command { return (&cluster{}).root() }

func (c *cluster) root() *cobra.Command {
	root := &cobra.Command{
		Use:         "kubectl-crishim",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl crishim"},
		Short:       "Ask a cluster why its pods died",
		Long: `Ask a cluster why its pods died. The role view is enough for explain, report and status.
The chart's role RELEASE-logs also opens the call log of every node.

Exit codes: 0 success, 1 failure, 2 wrong usage, 3 a node is unhealthy or did not answer, or a rehearsal went wrong, 4 no such pod.`,
		Example: `  kubectl crishim explain web-7d9f8b6c5-x2x2x -n shop
  kubectl crishim report --since 7d --html report.html
  kubectl crishim status`,
	}
	flags := root.PersistentFlags()
	c.rules = clientcmd.NewDefaultClientConfigLoadingRules()
	flags.StringVar(&c.rules.ExplicitPath, clientcmd.RecommendedConfigPathFlag, "", "Path to the kubeconfig file to use")
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	clientcmd.BindOverrideFlags(&c.overrides, flags, names)
	flags.BoolVarP(&c.allNamespaces, "all-namespaces", "A", false, "look in every namespace, as report and logs do unless given one")
	flags.StringSliceVar(&c.nodes, "node", nil, "ask only these nodes")
	flags.StringVar(&c.agentNamespace, "agent-namespace", "", "where crishim's pods are (default: look in every namespace)")
	flags.DurationVar(&c.nodeTimeout, "node-timeout", 30*time.Second, "give up on a node that sends nothing for this long")
	root.AddCommand(c.explainCommand(), c.reportCommand(), c.statusCommand(), c.logsCommand(), c.rehearseCommand(), c.pauseCommand(), c.resumeCommand(),
		cli.PlanCommand("kubectl crishim", &c.overrides.Context.Namespace), cli.VersionCommand())
	return root
}

// namespace is that of the flag, and empty for all.
func (c *cluster) namespace() string {
	if c.allNamespaces {
		return ""
	}
	return c.overrides.Context.Namespace
}

func (c *cluster) connect(command *cobra.Command) (err error) {
	if c.nodeTimeout <= 0 {
		return cli.UsageError("--node-timeout must be above 0")
	}
	if c.config == nil {
		loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(c.rules, &c.overrides)
		config, configErr := loader.ClientConfig()
		home, _, homeErr := loader.Namespace()
		if err := cmp.Or(configErr, homeErr); err != nil {
			return fmt.Errorf("load the kubeconfig: %w", err)
		}
		c.config, c.home, c.exec = config, home, c.execInPod
	}
	c.command, c.config.UserAgent = command, "kubectl-crishim"
	c.client, err = fleet.NewClient(c.config)
	return err
}

func (c *cluster) note(format string, args ...any) { cli.Note(c.command, format, args...) }
