package plugin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/watch"
)

const (
	// maxStatus is far above the status of a node whose pods all end at once.
	maxStatus = 8 << 20
	// staleAfter is three of the controller's pauses between writes of a Fleet.
	staleAfter = 3 * time.Minute
)

var errNoNodes = errors.New("no node has crishim or its agent")

// nodeStatus has a Status, or else an Error. The Status is whole only for a single node that the user may ask.
type nodeStatus struct {
	api.FleetNode
	Status *daemon.Status `json:"status,omitempty"`
}

func (c *cluster) statusCommand() *cobra.Command {
	var output string
	command := &cobra.Command{
		Use:   "status",
		Short: "Show each node's version, mode and health",
		Long: `Show each node's version, mode and health, and how far a rollout is. For one --node,
and with the right to ask it, also show what each ending pod waits for.`,
		Example: "  kubectl crishim status\n  kubectl crishim status --node worker-1",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := c.connect(command); err != nil {
				return err
			}
			fleets, err := c.readFleets(command.Context())
			statuses, whole := c.statusesOf(fleets), c.askStatus(command.Context())
			switch {
			case whole != nil:
				statuses[0].Status, statuses[0].Version, statuses[0].Health = whole, whole.Version, api.Health{Problems: whole.Problems}
			case err != nil:
				return err
			case len(statuses) == 0:
				return errNoNodes
			}
			switch p := display.NewPrinter(command.OutOrStdout()); {
			case output == "json":
				err = cli.PrintJSON(command.OutOrStdout(), statuses)
			case whole != nil:
				err = cli.PrintStatus(p, *whole)
			default:
				err = printStatuses(p, statuses, fleets)
			}
			return errors.Join(err, judgeFleets(fleets), judgeNodes(statuses))
		},
	}
	cli.AddOutputFlag(command, &output)
	return command
}

// readFleets returns that of each release. Only a controller can write one, since they are outside all namespaces.
func (c *cluster) readFleets(ctx context.Context) (fleets []api.Fleet, err error) {
	err = fleet.Each(ctx, func() *rest.Request { return c.client.Own(http.MethodGet, "", fleet.Fleets) }, func(f api.Fleet) {
		if namespace, _ := watch.Release(f.Name).Split(); c.agentNamespace == "" || c.agentNamespace == namespace {
			fleets = append(fleets, f)
		}
	})
	switch {
	case apierrors.IsForbidden(err):
		err = fmt.Errorf("you may not see the nodes, which takes the role view in the whole cluster: %w", err)
	case apierrors.IsNotFound(err):
		err = errors.New("this cluster has no Fleets: crishim's chart installs them, with its agent")
	}
	return fleets, err
}

func (c *cluster) statusesOf(fleets []api.Fleet) (statuses []nodeStatus) {
	for _, f := range fleets {
		for _, n := range f.Nodes {
			s := nodeStatus{FleetNode: n}
			if n.Error == "" {
				s.Status = &daemon.Status{Version: n.Version, Mode: config.Mode(n.Mode), Watch: n.Watch, Problems: append([]string{}, n.Problems...)}
				if !n.PendingSince.IsZero() {
					s.Status.Pending = &daemon.Pending{Since: n.PendingSince}
				}
			}
			if c.wants(n.Node) {
				statuses = append(statuses, s)
			}
		}
	}
	for _, name := range c.nodes {
		if !slices.ContainsFunc(statuses, func(s nodeStatus) bool { return s.Node == name }) {
			statuses = append(statuses, nodeStatus{FleetNode: api.FleetNode{Node: name, Health: api.Health{Error: "no such node has crishim"}}})
		}
	}
	slices.SortStableFunc(statuses, func(a, b nodeStatus) int { return cmp.Compare(a.Node, b.Node) })
	return statuses
}

// askStatus returns nil unless there is one --node, the user may ask it, and it answers.
func (c *cluster) askStatus(ctx context.Context) (status *daemon.Status) {
	if len(c.nodes) != 1 {
		return nil
	}
	nodes, _ := c.findNodes(ctx)
	c.askAll(ctx, nodes, question{args: []string{"status", "--state-dir=" + journal.StateDir, "--output=json"}, quiet: true, read: func(_ *node, out io.Reader) error {
		data, _ := io.ReadAll(io.LimitReader(out, maxStatus)) // an unhealthy node answers, and then exits with 3
		return json.Unmarshal(data, &status)
	}})
	return status
}

// onItsWay reports whether a node is yet to be installed, so that it is no fault if its proxy does not answer.
func (s nodeStatus) onItsWay() bool { return s.Install == "waiting" || s.Install == "changing" }

func judgeFleets(fleets []api.Fleet) (err error) {
	for _, f := range fleets {
		if f.Stopped != "" {
			err = errors.Join(err, cli.Unhealthy("the rollout of %s has stopped: %s", f.Name, f.Stopped))
		}
		if time.Since(f.Updated) >= staleAfter {
			err = errors.Join(err, cli.Unhealthy("the controller of %s is away, and this is as of %s", f.Name, display.Time(f.Updated)))
		}
	}
	return err
}

func judgeNodes(statuses []nodeStatus) (err error) {
	var (
		nodes     []*node
		unhealthy int
	)
	for _, s := range statuses {
		n := &node{name: s.Node}
		switch nodes = append(nodes, n); {
		case len(s.Problems) > 0 || (s.Install != "" && !s.onItsWay()):
			unhealthy++
		case s.Error != "" && (s.Version != "" || !s.onItsWay()):
			n.err = errors.New(s.Error)
		}
	}
	if unhealthy > 0 {
		err = cli.Unhealthy("%d of %d nodes are unhealthy", unhealthy, len(nodes))
	}
	return errors.Join(err, unanswered(nodes))
}

func printStatuses(p *display.Printer, statuses []nodeStatus, fleets []api.Fleet) error {
	rows := [][]string{{"NODE", "VERSION", "MODE", "WATCH", "ENDING PODS", "HEALTH"}}
	for _, s := range statuses {
		ending, health := "-", slices.Clone(s.Problems)
		switch {
		case s.Error == "":
			ending = strconv.Itoa(s.EndingPods)
		case s.Version != "" || s.Install == "":
			health = append(health, "no answer: "+s.Error)
		}
		if s.Install != "" {
			health = append(health, "install "+s.Install)
		}
		if !s.PendingSince.IsZero() {
			health = append(health, "a restart is pending since "+display.Time(s.PendingSince))
		}
		rows = append(rows, []string{s.Node, cmp.Or(s.Version, "-"), cmp.Or(s.Mode, "-"), cmp.Or(s.Watch, "-"), ending, cmp.Or(strings.Join(health, "; "), "ok")})
	}
	if p.Table(rows); len(fleets) > 0 && fleets[0].Without > 0 {
		p.Line("\nNodes without crishim: %d", fleets[0].Without)
	}
	return p.Err()
}
