package witness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/watch"
	"github.com/crishim/crishim/internal/stop/prestop"
)

// longestRepeat bounds a repeated probe, whatever its timeout. No answer by then is a failure.
const longestRepeat = 3 * time.Second

// repeatedProbe is the name under which a repeated probe's failure is kept.
const repeatedProbe = "probe, as crishim repeated it"

// lookAtProbeStop returns what is to be found out before a container is stopped for a probe. It needs mu.
//
// An HTTP, TCP or gRPC probe makes no call, and an eviction by the node looks just like its
// stop. The kubelet's words on it are in an Event, which its credentials may not read. So where
// the pod asks for kept logs or for before-kill, crishim makes the probe's request once more.
func (w *Witness) lookAtProbeStop(s subject, cause journal.Record) looks {
	if !slices.Contains([]journal.Code{journal.CauseLiveness, journal.CauseStartup, journal.CauseProbe}, cause.Code) {
		return nil
	}
	all := looks{func(ctx context.Context) { w.recordActivity(ctx, s.pod, s.ID, journal.BeforeProbeStop, probeWindow) }}
	verdict := make(chan bool, 1)
	s.probeFailed = verdict
	p := s.spec.probeFor(cause.Code).network
	if p == nil || (!w.keepsLogs(s.pod) && s.pod.BeforeKill[s.Name] == "") {
		verdict <- !cause.Inferred
		return all
	}
	return append(all, func(ctx context.Context) {
		err := p.repeat(ctx)
		if err != nil && w.keepsLogs(s.pod) {
			words := probeWords(cause.Code, err.Error())
			if !errors.Is(err, context.DeadlineExceeded) && w.signalled(s.ID) {
				words += "\nThe container had its stop signal by then, which may be why."
			}
			w.with(s.ID, func(s subject) { s.noteHook(repeatedProbe, execResult{failed: true, output: words}) })
		}
		verdict <- err != nil
	})
}

// ProbeFailed waits to know whether a container is certainly being stopped for a failed probe. It says so only once.
func (w *Witness) ProbeFailed(ctx context.Context, id string) bool {
	var verdict <-chan bool
	w.with(id, func(s subject) { verdict, s.probeFailed = s.probeFailed, nil })
	if verdict == nil {
		return false
	}
	select {
	case failed := <-verdict:
		pod, _ := w.env.Pods.PodOf(id)
		return failed && !pod.Deleted() && !pod.Sign.Certain()
	case <-ctx.Done():
		return false
	}
}

// probeWords puts a failure as the kubelet's Event does.
func probeWords(cause journal.Code, failure string) string {
	kind := map[journal.Code]string{journal.CauseLiveness: "Liveness probe", journal.CauseStartup: "Startup probe"}[cause]
	return cmp.Or(kind, "Probe") + " failed: " + failure
}

// timedOutWords are the kubelet's for an exec probe that ran out of time.
func timedOutWords(command []string, timeout time.Duration) string {
	return fmt.Sprintf("command timed out: %q timed out after %s", strings.Join(command, " "), timeout)
}

// networkProbe is a probe's request. Its headers may hold secrets.
type networkProbe struct {
	corev1.ProbeHandler
	host    string
	port    int
	timeout time.Duration
}

// newNetworkProbe returns nil for an exec, and while the pod has no address.
func newNetworkProbe(pod *corev1.Pod, c *corev1.Container, p *corev1.Probe) *networkProbe {
	var host string
	var port intstr.IntOrString
	switch {
	case p.HTTPGet != nil:
		host, port = p.HTTPGet.Host, p.HTTPGet.Port
	case p.TCPSocket != nil:
		host, port = p.TCPSocket.Host, p.TCPSocket.Port
	case p.GRPC != nil:
		port = intstr.FromInt32(p.GRPC.Port)
	}
	if host = cmp.Or(host, pod.Status.PodIP); host == "" || watch.PortNumber(c, port) == 0 {
		return nil
	}
	return &networkProbe{*p.ProbeHandler.DeepCopy(), host, watch.PortNumber(c, port), time.Duration(max(p.TimeoutSeconds, 1)) * time.Second}
}

// repeat fails as the kubelet's probe would, and in its words.
func (p *networkProbe) repeat(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, min(p.timeout, longestRepeat))
	defer cancel()
	address := net.JoinHostPort(p.host, strconv.Itoa(p.port))
	switch {
	case p.HTTPGet != nil:
		action := *p.HTTPGet
		action.Port = intstr.FromInt(p.port)
		// A header's first value is the one that is sent. Meshes and apps know a probe by this one.
		action.HTTPHeaders = append(slices.Clip(action.HTTPHeaders), corev1.HTTPHeader{Name: "User-Agent", Value: "kube-probe/crishim"})
		code, err := prestop.Get(ctx, &action, p.host)
		if err == nil && code >= http.StatusBadRequest {
			err = fmt.Errorf("HTTP probe failed with statuscode: %d", code)
		}
		return err
	case p.GRPC != nil:
		return checkHealth(ctx, address, *cmp.Or(p.GRPC.Service, new("")))
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

func checkHealth(ctx context.Context, address, service string) error {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer conn.Close()
	reply, err := health.NewHealthClient(conn).Check(ctx, &health.HealthCheckRequest{Service: service})
	switch {
	case err != nil:
		return fmt.Errorf("health rpc probe failed: %w", cmp.Or(ctx.Err(), err))
	case reply.GetStatus() != health.HealthCheckResponse_SERVING:
		return fmt.Errorf("service unhealthy (responded with %q)", reply.GetStatus())
	}
	return nil
}
