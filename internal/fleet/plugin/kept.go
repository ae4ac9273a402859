package plugin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/history"
)

// whatIsKept ends a sentence on the PodEndings.
var whatIsKept = fmt.Sprintf("which have up to %d endings of a workload from the last week: those that went wrong, or that crishim changed or would have", fleet.PerWorkload)

// readKept visits the endings in a namespace's PodEndings, or in all, of the nodes that were asked for.
func (c *cluster) readKept(ctx context.Context, namespace string, visit func(api.Ending)) error {
	var skipped history.Skipped
	err := fleet.Each(ctx, func() *rest.Request { return c.client.PodEndings(http.MethodGet, namespace) }, func(item json.RawMessage) {
		var object api.PodEnding
		switch err := json.Unmarshal(item, &object); {
		case object.Ending.Version > api.Version:
			skipped.Newer++
		case err != nil || object.Ending.Namespace != object.Namespace:
			skipped.Damaged++
		case len(c.nodes) == 0 || slices.Contains(c.nodes, object.Ending.Node):
			visit(object.Ending)
		}
	})
	if cli.TellSkipped(c.command, skipped); apierrors.IsNotFound(err) {
		return errors.New("this cluster has no PodEndings: crishim's chart installs them, with its agent")
	}
	return err
}

// askEndings visits what `crishim endings` prints on each node, one ending at a time.
func (c *cluster) askEndings(ctx context.Context, nodes []*node, args []string, visit func(api.Ending)) {
	var (
		mu  sync.Mutex
		all history.Skipped
	)
	c.askAll(ctx, nodes, question{args: append([]string{"endings"}, args...), whole: true, read: func(n *node, out io.Reader) error {
		var skipped history.Skipped
		err := skipped.ReadLines(out, func(e api.Ending) {
			mu.Lock()
			defer mu.Unlock()
			e.Node = n.name
			visit(e)
		})
		mu.Lock()
		defer mu.Unlock()
		all.Damaged, all.Newer = all.Damaged+skipped.Damaged, all.Newer+skipped.Newer
		return err
	}})
	cli.TellSkipped(c.command, all)
}
