package plugin

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/history"
	"github.com/crishim/crishim/internal/keptlogs"
)

func (c *cluster) explainCommand() *cobra.Command {
	var (
		options  cli.Explain
		withLogs bool
	)
	command := &cobra.Command{
		Use:   "explain POD",
		Short: "Say why a pod's containers died, and what to change",
		Long: `Say why a pod's containers died, and what to change. Neither the pod nor its node need exist.

POD is a pod's name, the start of one, or a workload such as deployment/web. It may begin with NAMESPACE/.`,
		Example: `  kubectl crishim explain web-0 -n shop
  kubectl crishim explain deployment/web --at 03:12`,
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			options.Namespace = c.namespace()
			if err := options.Complete(args[0]); err != nil {
				return err
			}
			if err := c.connect(command); err != nil {
				return err
			}
			atHome := options.Namespace == "" && !c.allNamespaces
			if atHome {
				options.Namespace = c.home
			}
			endings, kept, err := c.search(command.Context(), &options.Query)
			if named, ok := options.InNamedNamespace(); err != nil && atHome && ok {
				if found, namedKept, namedErr := c.search(command.Context(), &named); namedErr == nil {
					endings, kept, err = found, namedKept, nil
				}
			}
			if err != nil {
				return err
			}
			var logs []keptlogs.Entry
			if withLogs {
				if logs, err = kept.logsOf(endings[0]); logs == nil && err == nil {
					c.note(`this pod has published no logs. With crishim.io/keep-logs: "publish" it does after a bad end, unless its node forbids that`)
				}
			}
			return errors.Join(err, options.Print(command.OutOrStdout(), endings, logs))
		},
	}
	options.AddFlags(command)
	command.Flags().BoolVar(&withLogs, "logs", false, "also print the output that the pod has published")
	return command
}

func (c *cluster) search(ctx context.Context, q *history.Query) ([]api.Ending, published, error) {
	search := history.NewSearch(q)
	kept, err := c.readEndings(ctx, q.Namespace, search.Add)
	endings, err := c.searchNodes(ctx, search, kept, err)
	return endings, kept, err
}

// searchNodes goes on with a search of the cluster's objects, if the user may ask the nodes.
func (c *cluster) searchNodes(ctx context.Context, search *history.Search, kept published, keptErr error) ([]api.Ending, error) {
	q := search.Query
	nodes, err := c.findNodes(ctx)
	onlyKept := errors.Is(err, errNotAllowed) || (err == nil && len(nodes) == 0)
	switch {
	case keptErr != nil && (onlyKept || err != nil):
		return nil, keptErr
	case onlyKept && search.Found() == nil:
		return nil, cli.NotFound("%s has %s\nOnly its objects were read, %s.", place(q.Namespace), search.Missing(), whatIsKept)
	case onlyKept:
		c.note("only the cluster's objects were read, %s", whatIsKept)
		return search.Found(), nil
	case err != nil:
		return nil, err
	case keptErr != nil:
		c.note("nodes that are gone are not covered: %v", keptErr)
	}
	if found := search.Found(); found != nil && onlyOneSoNamed(q, found[0]) {
		nodes = slices.DeleteFunc(nodes, func(n *node) bool { return n.name != found[0].Node })
	}
	args := []string{"--namespace=" + q.Namespace, "--uid=" + q.UID}
	if !q.At.IsZero() {
		args = append(args, "--at="+q.At.Format(time.RFC3339Nano))
	}
	c.askEndings(ctx, nodes, append(args, "--", q.Typed), func(e api.Ending) { search.Add(kept.complete(e)) })
	if search.Found() == nil {
		return nil, errors.Join(cli.NotFound("%s has %s", place(q.Namespace), search.Missing()), unanswered(nodes))
	}
	return search.Found(), nil
}

// onlyOneSoNamed reports whether a query names a pod whose name was generated, and so ran on one node.
func onlyOneSoNamed(q *history.Query, e api.Ending) bool {
	kind, _, _ := strings.Cut(e.Workload, "/")
	return q.Namespace != "" && strings.HasSuffix("/"+q.Typed, "/"+e.Pod) && slices.Contains([]string{"deployment", "daemonset", "job", "cronjob"}, kind)
}

func place(namespace string) string {
	if namespace == "" {
		return "the cluster"
	}
	return "namespace " + namespace
}
