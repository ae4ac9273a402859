package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/crishim/crishim/internal/cli"
)

const (
	atOnce = 48
	// maxComplaint bounds what is kept of a node's standard error.
	maxComplaint = 2048
	// maxNamed is how many nodes a report's caveat names. Standard error has them all.
	maxNamed = 20
)

type execFunc func(ctx context.Context, n *node, args []string, streams remotecommand.StreamOptions) error

// question is a command of crishim's, and what to do with a node's output. read is called for many nodes at once.
type question struct {
	args []string
	read func(n *node, out io.Reader) error
	// follows says that it runs until ctx ends, and may be silent.
	follows bool
	// whole says that only cli.EndLine shows that the output is complete.
	whole bool
	// quiet says that the caller shows what went wrong on each node.
	quiet bool
}

// askAll sets the err of each node that does not answer, and says so.
func (c *cluster) askAll(ctx context.Context, nodes []*node, q question) {
	progress := startProgress(c.command.ErrOrStderr(), len(nodes), !q.follows)
	var group errgroup.Group
	if !q.follows {
		group.SetLimit(atOnce)
	}
	for _, n := range nodes {
		group.Go(func() error {
			var warning string
			if n.err == nil {
				warning, n.err = c.ask(ctx, n, q)
			}
			progress.finish(func() {
				switch {
				case q.quiet:
				case n.err != nil:
					c.note("node %s did not answer: %v", n.name, n.err)
				case warning != "":
					c.note("node %s: %s", n.name, warning)
				}
			})
			return nil
		})
	}
	_ = group.Wait()
	progress.stop()
}

func (c *cluster) ask(ctx context.Context, n *node, q question) (warning string, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	answer, out := io.Pipe()
	complaint, last := &head{}, &tail{}
	streams := remotecommand.StreamOptions{Stdout: io.MultiWriter(last, out), Stderr: complaint}
	var from io.Reader = answer
	if q.follows {
		stdin, open := io.Pipe()
		defer open.Close()
		streams.Stdin = stdin
	} else {
		silence := time.AfterFunc(c.nodeTimeout, func() {
			cancel(fmt.Errorf("it sent nothing for %v", c.nodeTimeout))
			_ = out.CloseWithError(context.Cause(ctx))
		})
		defer silence.Stop()
		from = &timedReader{answer, silence, c.nodeTimeout}
	}
	go func() {
		args := []string{"/crishim", q.args[0]}
		if q.whole {
			args = append(args, "--"+cli.EndFlag)
		}
		err := c.exec(ctx, n, append(args, q.args[1:]...), streams)
		switch {
		case errors.As(err, &exec.CodeExitError{}) && complaint.text() != "":
			err = errors.New(complaint.text())
		case err == nil && q.whole && string(last.bytes) != cli.EndLine: // client-go takes a cut stream for success
			err = errors.New("its answer was cut off")
		}
		_ = out.CloseWithError(err)
	}()
	defer answer.Close()
	if err := q.read(n, from); err != nil {
		return "", err
	}
	return complaint.text(), nil
}

// execInPod tries WebSockets and then SPDY, as kubectl does.
func (c *cluster) execInPod(ctx context.Context, n *node, args []string, streams remotecommand.StreamOptions) error {
	request := c.client.At(http.MethodPost, "v1", n.namespace, "pods").Name(n.pod).SubResource("exec").
		Param("container", agentContainer).Param("stdout", "true").Param("stderr", "true").Param("stdin", fmt.Sprint(streams.Stdin != nil))
	for _, arg := range args {
		request.Param("command", arg)
	}
	socket, socketErr := remotecommand.NewWebSocketExecutor(c.config, http.MethodGet, request.URL().String())
	spdy, spdyErr := remotecommand.NewSPDYExecutor(c.config, http.MethodPost, request.URL())
	executor, err := remotecommand.NewFallbackExecutor(socket, spdy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
	if err := errors.Join(socketErr, spdyErr, err); err != nil {
		return err
	}
	return executor.StreamWithContext(ctx, streams)
}

// timedReader runs a timer only while it waits, so that a slow reader is not taken for a silent node.
type timedReader struct {
	io.Reader
	timer *time.Timer
	limit time.Duration
}

func (r *timedReader) Read(p []byte) (int, error) {
	r.timer.Reset(r.limit)
	defer r.timer.Stop()
	return r.Reader.Read(p)
}

// head keeps the start of what is written to it.
type head struct{ strings.Builder }

func (h *head) Write(p []byte) (int, error) {
	_, _ = h.Builder.Write(p[:min(len(p), maxComplaint-h.Len())])
	return len(p), nil
}

func (h *head) text() string {
	return strings.ReplaceAll(strings.TrimSpace(strings.ReplaceAll(h.String(), "crishim: ", "")), "\n", "; ")
}

// tail keeps as much of the end of what is written to it as cli.EndLine has.
type tail struct{ bytes []byte }

func (t *tail) Write(p []byte) (int, error) {
	t.bytes = append(t.bytes, p[max(len(p)-len(cli.EndLine), 0):]...)
	t.bytes = t.bytes[max(len(t.bytes)-len(cli.EndLine), 0):]
	return len(p), nil
}

// unanswered returns an error that names the nodes which did not answer, or nil.
func unanswered(nodes []*node) error {
	var names []string
	for _, n := range nodes {
		if n.err != nil {
			names = append(names, n.name)
		}
	}
	missing := len(names)
	if missing == 0 {
		return nil
	}
	if missing > maxNamed {
		names = append(names[:maxNamed], "and more")
	}
	return cli.Unhealthy("%d of %d nodes did not answer: %s", missing, len(nodes), strings.Join(names, ", "))
}
