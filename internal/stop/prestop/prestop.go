// Package prestop runs a container's preStop hook as the kubelet would.
package prestop

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/wire"
)

// errNoAnswer quotes nothing of the request, which may hold secrets.
var errNoAnswer = status.Error(codes.Unknown, "the HTTP hook got no answer")

// Run returns the runtime's reply for an exec. For the other kinds of hook, only the reply's Err is set.
func Run(ctx context.Context, runtime proxy.Caller, sandbox string, c pods.Container) proxy.Reply {
	switch hook := c.PreStop; {
	case hook.Exec != nil:
		request := wire.Encode(&cri.ExecSyncRequest{ContainerId: c.ID, Cmd: hook.Exec.Command})
		return runtime(ctx, cri.RuntimeService_ExecSync_FullMethodName, request).Detached()
	case hook.HTTPGet != nil:
		// The API server has no address for a pod whose start is stuck.
		reply := runtime(ctx, cri.RuntimeService_PodSandboxStatus_FullMethodName, wire.Encode(&cri.PodSandboxStatusRequest{PodSandboxId: sandbox}))
		if reply.Err != nil {
			return reply
		}
		// A pod with no address uses the host's network.
		if _, err := Get(ctx, hook.HTTPGet, cmp.Or(hook.HTTPGet.Host, wire.SandboxIP(reply.Bytes()), "localhost")); err != nil {
			return proxy.Reply{Err: errNoAnswer}
		}
	case hook.Sleep != nil:
		select {
		case <-time.After(grace.Duration(hook.Sleep.Seconds)):
		case <-ctx.Done():
			return proxy.Abandoned(ctx)
		}
	}
	return proxy.Reply{}
}

// client checks no certificate, uses no proxy, and follows redirects only to the same host.
var client = http.Client{
	Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}, //nolint:gosec // pods have no certificate for their address
	CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		const mostRequests = 10
		switch {
		case next.URL.Hostname() != earlier[0].URL.Hostname():
			return http.ErrUseLastResponse
		case len(earlier) >= mostRequests:
			return errors.New("too many redirects")
		}
		return nil
	},
}

// Get makes the request of a hook or a probe. It succeeds on any answer, and returns its status.
func Get(ctx context.Context, action *corev1.HTTPGetAction, host string) (int, error) {
	target, err := url.Parse(action.Path)
	if err != nil {
		target = &url.URL{Path: action.Path}
	}
	target.Scheme = cmp.Or(strings.ToLower(string(action.Scheme)), "http")
	target.Host = net.JoinHostPort(host, action.Port.String())
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return 0, err
	}
	for _, header := range action.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	request.Host = request.Header.Get("Host")

	response, err := client.Do(request)
	if errors.Is(err, http.ErrSchemeMismatch) {
		request.URL.Scheme = "http"
		request.Header.Del("Authorization") // it was meant to be encrypted
		response, err = client.Do(request)
	}
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	const mostRead = 10 << 10 // a handler may send its headers first, and then do its work
	_, _ = io.CopyN(io.Discard, response.Body, mostRead)
	return response.StatusCode, nil
}
