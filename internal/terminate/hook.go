package terminate

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/wire"
)

// hookRun is a preStop hook that crishim runs. Its reply may be read once done is closed.
type hookRun struct {
	rule  string
	done  chan struct{}
	reply proxy.Reply
}

// runHook runs a container's preStop hook as the kubelet would, for no longer
// than the container lives.
func (t *Terminator) runHook(ctx context.Context, pod pods.Pod, c pods.Container, run *hookRun) {
	defer close(run.done)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	t.env.Go(func(context.Context) {
		defer cancel()
		t.awaitExit(ctx, c.ID)
	})

	ok := true
	switch hook := c.PreStop; {
	case hook.Exec != nil:
		request := wire.Encode(&cri.ExecSyncRequest{ContainerId: c.ID, Cmd: hook.Exec.Command})
		run.reply = t.env.Runtime(ctx, cri.RuntimeService_ExecSync_FullMethodName, request).Detached()
		ok = run.reply.Err == nil
	case hook.HTTPGet != nil:
		ok = httpHook(ctx, hook.HTTPGet, t.podAddress(ctx, pod))
	case hook.Sleep != nil:
		select {
		case <-time.After(grace.Duration(hook.Sleep.Seconds)):
		case <-ctx.Done():
		}
	}
	if !ok && ctx.Err() == nil {
		t.env.Record(pod.Stamp(journal.Record{Event: journal.Warning, Method: "PreStop", ContainerID: c.ID, Reason: "the preStop hook failed"}))
	}
}

func (t *Terminator) awaitExit(ctx context.Context, id string) {
	for running := true; running; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
		pod, _ := t.env.Pods.PodOf(id)
		c, _ := pod.Container(id)
		running = c.Running()
	}
}

// shareHook gives the kubelet the result of the hook that crishim has begun in
// its place, so that the hook runs once.
func (t *Terminator) shareHook(ctx context.Context, pod pods.Pod, id string, run *hookRun) proxy.Reply {
	began := time.Now()
	select {
	case <-ctx.Done():
		return proxy.Abandoned(ctx)
	case <-run.done:
	}
	t.env.Record(pod.Stamp(journal.Record{
		Event: journal.Answered, Method: "ExecSync", ContainerID: id, Rule: run.rule,
		HeldSeconds: journal.Seconds(time.Since(began)), Reason: "shared the preStop hook that crishim had begun",
	}))
	return run.reply
}

// podAddress asks the runtime, because the API server has no address for a pod
// whose start is stuck. A pod with none uses the host's network.
func (t *Terminator) podAddress(ctx context.Context, pod pods.Pod) string {
	request := wire.Encode(&cri.PodSandboxStatusRequest{PodSandboxId: pod.Sandbox})
	reply := t.env.Runtime(ctx, cri.RuntimeService_PodSandboxStatus_FullMethodName, request)
	if reply.Err != nil {
		return ""
	}
	return cmp.Or(wire.SandboxIP(reply.Bytes()), "localhost")
}

// httpHook reports whether the request got any answer. Like the kubelet, it
// checks no certificate, uses no proxy and follows no redirect.
func httpHook(ctx context.Context, get *corev1.HTTPGetAction, podAddress string) bool {
	host := cmp.Or(get.Host, podAddress)
	if host == "" {
		return false
	}
	target, err := url.Parse(get.Path)
	if err != nil {
		target = &url.URL{Path: get.Path}
	}
	target.Scheme = cmp.Or(strings.ToLower(string(get.Scheme)), "http")
	target.Host = net.JoinHostPort(host, get.Port.String())
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return false
	}
	for _, header := range get.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	request.Host = request.Header.Get("Host")

	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}} //nolint:gosec // pods have no certificate for their address
	response, err := transport.RoundTrip(request)
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	return true
}
