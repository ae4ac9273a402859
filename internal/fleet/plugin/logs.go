package plugin

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/journal"
)

const (
	// maxLines bounds the memory for putting all nodes' lines into one order.
	maxLines = 50000
	// maxFollowed bounds the streams that stay open.
	maxFollowed = 100
	// defaultAge keeps a bare logs from fetching every node's whole log.
	defaultAge = time.Hour
)

func (c *cluster) logsCommand() *cobra.Command {
	var options cli.Logs
	command := &cobra.Command{
		Use:   "logs",
		Short: "Print the call logs of all nodes, in the order of time",
		Long:  "Print the call logs of all nodes, in the order of time. Without --pod, --since or --until, it prints the last hour.",
		Example: `  kubectl crishim logs --pod shop/web-0
  kubectl crishim logs --node worker-1 --rule stop-order --follow`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			options.Namespace = c.namespace()
			if err := options.Complete(); err != nil {
				return err
			}
			if options.Pod == "" && options.Since.IsZero() && options.Until.IsZero() {
				options.Since = time.Now().Add(-defaultAge)
			}
			if err := c.connect(command); err != nil {
				return err
			}
			nodes, err := c.findNodes(command.Context())
			if err != nil {
				return err
			} else if len(nodes) == 0 {
				return errNoNodes
			}
			printer := options.Printer(command.OutOrStdout(), true)
			if options.Follow {
				err = c.followLogs(nodes, options.Filter, printer)
			} else {
				err = c.printLogs(nodes, options.Filter, printer)
			}
			return errors.Join(err, unanswered(nodes))
		},
	}
	options.AddFlags(command)
	return command
}

// logsQuestion calls visit for many nodes at once.
func logsQuestion(f journal.Filter, visit func(journal.Record)) question {
	args := []string{"logs", "--output=json", "--namespace=" + f.Namespace, "--pod=" + f.Pod, "--container=" + f.Container, "--method=" + f.Method, "--rule=" + f.Rule}
	for flag, at := range map[string]time.Time{"--since=": f.Since, "--until=": f.Until} {
		if !at.IsZero() {
			args = append(args, flag+at.Format(time.RFC3339Nano))
		}
	}
	return question{args: args, whole: true, read: func(n *node, out io.Reader) error {
		for decoder := json.NewDecoder(out); ; {
			var r journal.Record
			if err := decoder.Decode(&r); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			if r.Node = n.name; r.Version > 0 { // or else it is the end line
				visit(r)
			}
		}
	}}
}

func (c *cluster) printLogs(nodes []*node, filter journal.Filter, printer *cli.LogPrinter) error {
	var (
		mu      sync.Mutex
		records []*journal.Record
		leftOut int
	)
	keepLatest := func() {
		slices.SortStableFunc(records, func(a, b *journal.Record) int { return a.Time.Compare(b.Time) })
		surplus := max(len(records)-maxLines, 0)
		records, leftOut = slices.Delete(records, 0, surplus), leftOut+surplus
	}
	c.askAll(c.command.Context(), nodes, logsQuestion(filter, func(r journal.Record) {
		mu.Lock()
		defer mu.Unlock()
		if records = append(records, &r); len(records) >= 2*maxLines {
			keepLatest()
		}
	}))
	keepLatest()
	for _, r := range records {
		if err := printer.Add(*r); err != nil {
			return err
		}
	}
	err := printer.Flush()
	if leftOut > 0 {
		c.note("earlier lines left out: %d. Narrow it with --until, --pod, --namespace or --node", leftOut)
	}
	return err
}

// followLogs goes on until no node is left.
func (c *cluster) followLogs(nodes []*node, filter journal.Filter, printer *cli.LogPrinter) error {
	if len(nodes) > maxFollowed {
		return cli.UsageError("--follow takes up to %d nodes, and there are %d: choose some with --node", maxFollowed, len(nodes))
	}
	ctx, stop := context.WithCancel(c.command.Context())
	defer stop()
	records := make(chan journal.Record, maxLines/10)
	q := logsQuestion(filter, func(r journal.Record) {
		select {
		case records <- r:
		case <-ctx.Done():
		}
	})
	q.args, q.follows = append(q.args, "--follow", "--while-stdin"), true
	var asking sync.WaitGroup
	asking.Go(func() { c.askAll(ctx, nodes, q); stop() })
	read := func() (err error) {
		for len(records) > 0 && err == nil {
			err = printer.Add(<-records)
		}
		return err
	}
	err := printer.Follow(ctx, read)
	stop()
	asking.Wait()
	return errors.Join(err, read(), printer.Flush())
}
