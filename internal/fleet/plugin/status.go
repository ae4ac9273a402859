package plugin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/journal"
)

// maxStatus is far above the status of a node whose pods all end at once.
const maxStatus = 8 << 20

// nodeStatus has a Status, or else an Error.
type nodeStatus struct {
	Node string `json:"node"`
	// Version and Mode are the Node's labels, where the node does not answer.
	Version string         `json:"version,omitempty"`
	Mode    string         `json:"mode,omitempty"`
	Status  *daemon.Status `json:"status,omitempty"`
	Error   string         `json:"error,omitempty"`
}

func (c *cluster) statusCommand() *cobra.Command {
	var output string
	command := &cobra.Command{
		Use:     "status",
		Short:   "Show each node's version, mode and health",
		Long:    "Show each node's version, mode and health. For one --node, also show what each ending pod waits for.",
		Example: "  kubectl crishim status\n  kubectl crishim status --node worker-1",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			nodes, without, err := c.connectToNodes(command)
			if err != nil {
				return err
			}
			statuses, unhealthy := c.askStatus(nodes)
			switch p := display.NewPrinter(command.OutOrStdout()); {
			case output == "json":
				err = cli.PrintJSON(command.OutOrStdout(), statuses)
			case len(c.nodes) == 1 && statuses[0].Status != nil:
				err = cli.PrintStatus(p, *statuses[0].Status)
			default:
				err = printStatuses(p, statuses, without)
			}
			if err == nil && unhealthy > 0 {
				err = cli.Unhealthy("%d of %d nodes are unhealthy", unhealthy, len(nodes))
			}
			return errors.Join(err, unanswered(nodes))
		},
	}
	cli.AddOutputFlag(command, &output)
	return command
}

// connectToNodes is for the commands that have nothing to go by but the nodes.
func (c *cluster) connectToNodes(command *cobra.Command) (nodes []*node, without int, err error) {
	if err := c.connect(command); err != nil {
		return nil, 0, err
	}
	if nodes, without, err = c.findNodes(command.Context()); err == nil && len(nodes) == 0 {
		err = errors.New("no node has crishim or its agent")
	}
	return nodes, without, err
}

func (c *cluster) askStatus(nodes []*node) (statuses []*nodeStatus, unhealthy int) {
	of := map[*node]*nodeStatus{}
	for _, n := range nodes {
		of[n] = &nodeStatus{Node: n.name, Version: n.version, Mode: n.mode}
		statuses = append(statuses, of[n])
	}
	c.askAll(c.command.Context(), nodes, question{args: []string{"status", "--state-dir=" + journal.StateDir, "--output=json"}, quiet: true, read: func(n *node, out io.Reader) error {
		var status daemon.Status
		data, err := io.ReadAll(io.LimitReader(out, maxStatus))
		if decodeErr := json.Unmarshal(data, &status); decodeErr != nil {
			return cmp.Or(err, decodeErr)
		}
		of[n].Status = &status // an unhealthy node answers, and then exits with 3
		return nil
	}})
	for n, s := range of {
		if n.err != nil {
			s.Error = n.err.Error()
			continue
		}
		if s.Version, s.Mode = s.Status.Version, cmp.Or(n.mode, string(s.Status.Mode)); len(s.Status.Problems) > 0 {
			unhealthy++
		}
	}
	return statuses, unhealthy
}

func printStatuses(p *display.Printer, statuses []*nodeStatus, without int) error {
	rows := [][]string{{"NODE", "VERSION", "MODE", "WATCH", "ENDING PODS", "HEALTH"}}
	for _, s := range statuses {
		watch, ending, health := "-", "-", "no answer: "+s.Error
		if status := s.Status; status != nil {
			watch, ending, health = status.Watch, strconv.Itoa(len(status.Ending)), cmp.Or(strings.Join(status.Problems, "; "), "ok")
			if status.Pending != nil {
				health = fmt.Sprintf("%s; a restart is pending since %s", health, display.Time(status.Pending.Since))
			}
		}
		rows = append(rows, []string{s.Node, cmp.Or(s.Version, "-"), cmp.Or(s.Mode, "-"), watch, ending, health})
	}
	if p.Table(rows); without > 0 {
		p.Line("\nNodes without crishim: %d", without)
	}
	return p.Err()
}
