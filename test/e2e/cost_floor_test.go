//go:build e2e && linux

package e2e

import (
	"context"
	"net"
	"net/http"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/test/node"
)

// holder orders a pod's stops with no proxy. An HTTP preStop hook keeps the kubelet
// from the sidecar. When the kernel reports the app's exit, the holder stops the sidecar
// at containerd's own socket, and answers the hook once that has returned. The holder
// is real-time, as all of the benchmark is, so no proxy could release sooner.
type holder struct {
	runtime  cri.RuntimeServiceClient
	hooks    *http.ServeMux
	port     int
	released map[*timedPod]chan time.Time
}

func newHolder(b *testing.B, n *node.Node) *holder {
	conn, err := grpc.NewClient("unix://"+n.Inside(node.RuntimeSocket), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(b, err)
	listener, err := n.Listen()
	must(b, err)
	b.Cleanup(func() { _, _ = conn.Close(), listener.Close() })
	address, _ := listener.Addr().(*net.TCPAddr)
	h := &holder{cri.NewRuntimeServiceClient(conn), http.NewServeMux(), address.Port, map[*timedPod]chan time.Time{}}
	go http.Serve(listener, h.hooks) //nolint:errcheck // it ends with the listener
	return h
}

func (h *holder) hook(pod string) *corev1.LifecycleHandler {
	return &corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{Host: "127.0.0.1", Port: intstr.FromInt(h.port), Path: "/" + pod}}
}

func (h *holder) hold(b *testing.B, pod *timedPod) {
	listed, err := h.runtime.ListContainers(context.Background(), &cri.ListContainersRequest{Filter: &cri.ContainerFilter{
		LabelSelector: map[string]string{"io.kubernetes.pod.name": pod.Spec.Name, "io.kubernetes.container.name": sidecarName},
	}})
	if must(b, err); len(listed.GetContainers()) != 1 {
		b.Fatalf("%s has %d sidecars", pod.Spec.Name, len(listed.GetContainers()))
	}
	stop, released := &cri.StopContainerRequest{ContainerId: listed.GetContainers()[0].GetId(), Timeout: pod.Spec.Grace}, make(chan time.Time, 1)
	h.released[pod] = released
	h.hooks.HandleFunc("/"+pod.Spec.Name, func(_ http.ResponseWriter, r *http.Request) {
		awaitLast(pod.reports)
		released <- time.Now()
		if _, err := h.runtime.StopContainer(r.Context(), stop); err != nil {
			b.Errorf("stop %s's sidecar: %v", pod.Spec.Name, err)
		}
	})
}

func (h *holder) release(b *testing.B, pod *timedPod) (at time.Time) {
	select {
	case at = <-h.released[pod]:
	default:
		b.Fatalf("%s's sidecar was not held: %v", pod.Spec.Name, &pod.Life)
	}
	return at
}
