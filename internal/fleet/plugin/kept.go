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
	"github.com/crishim/crishim/internal/keptlogs"
)

// whatIsKept ends a sentence on the PodEndings and summaries.
var whatIsKept = fmt.Sprintf("which have a workload's latest ending, and up to %d from the last week that went wrong, or that crishim changed or would have", fleet.PerWorkload)

// errNoObjects is for a cluster that lacks the CRDs.
var errNoObjects = errors.New("this cluster has no PodEndings or summaries: crishim's chart installs them, with its agent")

// readKept visits a namespace's PodEndings, or all, of the nodes that were asked for. The label selector may be empty.
func (c *cluster) readKept(ctx context.Context, namespace, selector string, visit func(api.PodEnding)) error {
	return readOwn(ctx, c, namespace, fleet.PodEndings, selector, func(object api.PodEnding) (int, bool) {
		return object.Ending.Version, object.Ending.Namespace == object.Namespace
	}, func(object api.PodEnding) {
		if c.wants(object.Ending.Node) {
			visit(object)
		}
	})
}

// readSummaries visits those of a namespace, or all.
func (c *cluster) readSummaries(ctx context.Context, namespace string, visit func(api.EndingSummary)) error {
	return readOwn(ctx, c, namespace, fleet.Summaries, "", func(object api.EndingSummary) (int, bool) {
		return object.Summary.Version, !slices.ContainsFunc(object.Summary.Endings(), func(e api.Ending) bool { return e.Namespace != object.Namespace })
	}, visit)
}

// readOwn passes over the objects that are too new, or that speak of another namespace than their own.
func readOwn[T any](ctx context.Context, c *cluster, namespace, resource, selector string, check func(T) (version int, valid bool), visit func(T)) error {
	var skipped history.Skipped
	err := fleet.Each(ctx, func() *rest.Request {
		return c.client.Own(http.MethodGet, namespace, resource).Param("labelSelector", selector)
	}, func(item json.RawMessage) {
		var object T
		err := json.Unmarshal(item, &object)
		switch version, valid := check(object); {
		case version > api.Version:
			skipped.Newer++
		case err != nil || !valid:
			skipped.Damaged++
		default:
			visit(object)
		}
	})
	if cli.TellSkipped(c.command, skipped); apierrors.IsNotFound(err) {
		return errNoObjects
	}
	return err
}

func (c *cluster) wants(node string) bool { return len(c.nodes) == 0 || slices.Contains(c.nodes, node) }

// published is what the cluster's objects have of some pods, beyond what their nodes know.
type published map[podOnNode]api.PodEnding

type podOnNode struct{ uid, node string }

// readEndings visits all the endings that a namespace's objects have whole.
func (c *cluster) readEndings(ctx context.Context, namespace string, visit func(api.Ending)) (published, error) {
	all := published{}
	take := func(object api.PodEnding) {
		e := object.Ending
		all[podOnNode{e.UID, e.Node}] = api.PodEnding{Logs: object.Logs, Ending: api.Ending{Namespace: e.Namespace, Workload: e.Workload, Through: e.Through, Cause: e.Cause, End: e.End}}
		visit(e)
	}
	err := c.readSummaries(ctx, namespace, func(object api.EndingSummary) {
		for _, e := range object.Summary.Endings() {
			if c.wants(e.Node) {
				take(api.PodEnding{Ending: e})
			}
		}
	})
	if err != nil && !errors.Is(err, errNoObjects) { // a chart from before summaries still has PodEndings
		return nil, err
	}
	err = c.readKept(ctx, namespace, "", take)
	return all, err
}

// complete adds to a node's account the workload, and what the deletion was for.
func (p published) complete(e api.Ending) api.Ending {
	if kept := p[podOnNode{e.UID, e.Node}].Ending; kept.Namespace == e.Namespace {
		if e.Workload, e.Through = kept.Workload, kept.Through; kept.Cause.Code == e.Cause.Code && kept.End.Equal(e.End) {
			e.Cause = kept.Cause
		}
	}
	return e
}

// logsOf returns nil if the pod has published none.
func (p published) logsOf(e api.Ending) (logs []keptlogs.Entry, err error) {
	if data := p[podOnNode{e.UID, e.Node}].Logs; data != nil {
		err = json.Unmarshal(data, &logs)
	}
	return logs, err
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
