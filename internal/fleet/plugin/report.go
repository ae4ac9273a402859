package plugin

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/history"
	"github.com/crishim/crishim/internal/report"
)

func (c *cluster) reportCommand() *cobra.Command {
	var options cli.Report
	command := &cobra.Command{
		Use:   "report",
		Short: "Rank the cluster's workloads by what they lose, and say what enforcing would do",
		Example: `  kubectl crishim report --since 7d
  kubectl crishim report -n shop --html report.html`,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := c.connect(command); err != nil {
				return err
			}
			options.Namespace = c.namespace()
			gather := c.reportOfSummaries
			if len(c.nodes) > 0 { // a summary does not count by node
				gather = c.reportOfNodes
			}
			summary, nodes, err := gather(command.Context(), options.Scope)
			if apierrors.IsForbidden(err) && options.Namespace == "" && !c.allNamespaces {
				options.Namespace = c.home
				if summary, nodes, err = gather(command.Context(), options.Scope); err == nil {
					summary.Caveats = append(summary.Caveats, "You may not see all namespaces, so this covers only "+c.home+".")
				}
			}
			if err != nil {
				return err
			}
			return errors.Join(options.Print(command, summary), unanswered(nodes))
		},
	}
	options.AddFlags(command)
	return command
}

// reportOfSummaries asks no node.
func (c *cluster) reportOfSummaries(ctx context.Context, scope history.Scope) (*report.Report, []*node, error) {
	var (
		summary = &report.Report{}
		// summed has each namespace with each node whose endings there are in the summaries.
		summed  = map[[2]string]bool{}
		rounded bool
	)
	err := c.readSummaries(ctx, scope.Namespace, func(object api.EndingSummary) {
		summary.AddSummary(object.Namespace, object.Summary, scope.Since)
		for node := range object.Summary.Nodes {
			summed[[2]string{object.Namespace, node}] = true
		}
		rounded = rounded || slices.ContainsFunc(object.Summary.Hours, func(h api.Hour) bool { return h.From.Before(scope.Since) && !h.To.Before(scope.Since) })
	})
	if err != nil {
		return nil, nil, err
	}
	if rounded {
		summary.Caveats = append(summary.Caveats, "Summaries count by the hour, so the counts begin at "+display.Time(scope.Since.Truncate(time.Hour))+".")
	}
	// A node that left before there were summaries has only its PodEndings.
	return summary, nil, c.readKept(ctx, scope.Namespace, "!"+fleet.SummedLabel, func(object api.PodEnding) {
		if e := object.Ending; !summed[[2]string{e.Namespace, e.Node}] && scope.Has(e) {
			summary.Add(e)
		}
	})
}

// keptEnding waits, as JSON, which is small, to see whether its node tells of it.
type keptEnding struct {
	api.Stamp
	data []byte
}

// reportOfNodes takes each ending from its node, and from the PodEndings where the node no longer has all of it.
func (c *cluster) reportOfNodes(ctx context.Context, scope history.Scope) (*report.Report, []*node, error) {
	nodes, err := c.findNodes(ctx)
	if err != nil && !errors.Is(err, errNotAllowed) {
		return nil, nil, err
	}
	summary, kept := &report.Report{}, map[string][]keptEnding{}
	keep := func(object api.PodEnding) {
		e := object.Ending
		if data, err := json.Marshal(e); err == nil && scope.Has(e) {
			stamp := e.Stamp()
			if !scope.Since.IsZero() && len(e.History) > 0 && (e.History[0].Exit.Before(scope.Since) || e.Restarts > len(e.History)) {
				stamp.Weight = 0 // the node's account is lighter because it leaves out the earlier restarts
			}
			kept[stamp.Pod] = append(kept[stamp.Pod], keptEnding{stamp, data})
		}
	}
	keptErr := c.readKept(ctx, scope.Namespace, "", keep)
	switch {
	case len(nodes) == 0 && keptErr != nil:
		return nil, nil, keptErr
	case len(nodes) == 0:
		if err != nil {
			c.note("%v", err)
		}
		summary.Caveats = append(summary.Caveats, "No node was asked, so the counts are too low. This is from the PodEndings of "+place(scope.Namespace)+" alone.")
	case keptErr != nil:
		summary.Caveats = append(summary.Caveats, "Nodes that are gone are not covered: "+keptErr.Error())
	}

	args := []string{"--namespace=" + scope.Namespace}
	if !scope.Since.IsZero() {
		args = append(args, "--since="+scope.Since.Format(time.RFC3339Nano))
	}
	c.askEndings(ctx, nodes, args, func(e api.Ending) {
		stamp := e.Stamp()
		if others, ok := kept[stamp.Pod]; ok {
			kept[stamp.Pod] = slices.DeleteFunc(others, func(k keptEnding) bool { return stamp.Covers(k.Stamp) })
		}
		if !slices.ContainsFunc(kept[stamp.Pod], func(k keptEnding) bool { return k.Covers(stamp) }) {
			summary.Add(e)
		}
	})
	if err := unanswered(nodes); err != nil {
		summary.Caveats = append(summary.Caveats, "The counts are too low, since "+err.Error()+".")
	}
	for _, endings := range kept {
		for _, k := range endings {
			var e api.Ending
			if json.Unmarshal(k.data, &e) == nil {
				summary.Add(e)
			}
		}
	}
	return summary, nodes, nil
}
