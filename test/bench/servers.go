package main

import (
	"context"
	"fmt"
	"net"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/test/memruntime"
)

// rawCodec sends a *[]byte, and receives into one unless it is given nil.
type rawCodec struct{}

func (rawCodec) Name() string { return "" }

func (rawCodec) Marshal(v any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(*v.(*[]byte))}, nil
}

func (rawCodec) Unmarshal(data mem.BufferSlice, v any) error {
	if into, ok := v.(*[]byte); ok {
		*into = data.Materialize()
	}
	return nil
}

func pod(i int) memruntime.Pod {
	return memruntime.Pod{
		Namespace: "production", Name: fmt.Sprintf("checkout-7d9f8b6c5d-%05d", i), UID: fmt.Sprintf("3f2a9c1e-5b7d-4e8f-a6c3-%012d", i),
		Labels:      map[string]string{"app.kubernetes.io/name": "checkout", "pod-template-hash": "7d9f8b6c5d", "security.istio.io/tlsMode": "istio"},
		Annotations: map[string]string{"kubernetes.io/config.source": "api", "prometheus.io/scrape": "true", "prometheus.io/port": "15020"},
		Containers:  []memruntime.Container{{Name: "app", PreStop: memruntime.ExecHook(5)}, {Name: "fluent-bit"}, {Name: "istio-proxy"}},
	}
}

func apiPods(count int) (pods []corev1.Pod) {
	for i := range count {
		p := pod(i)
		object := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name, UID: types.UID(p.UID), Labels: p.Labels, Annotations: p.Annotations}}
		for _, c := range p.Containers {
			container := corev1.Container{Name: c.Name, Image: "registry.example.com/team/" + c.Name + ":1.2.3"}
			for j := range 20 {
				container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", j), Value: "a value of an ordinary length"})
			}
			object.Spec.Containers = append(object.Spec.Containers, container)
		}
		pods = append(pods, object)
	}
	return pods
}

// serveRuntime encodes each reply once, so that its own work adds little noise.
func serveRuntime(socket string, pods int) error {
	runtime := memruntime.New()
	for i := range pods {
		if _, err := memruntime.NewKubelet(memruntime.Conn(runtime.Call)).Run(context.Background(), pod(i)); err != nil {
			return err
		}
	}
	var replies sync.Map
	return serve(socket, grpc.NewServer(grpc.ForceServerCodecV2(rawCodec{}), grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		method, _ := grpc.Method(stream.Context())
		var request []byte
		if err := stream.RecvMsg(&request); err != nil {
			return err
		}
		cached, ok := replies.Load(method + string(request))
		if !ok {
			cached = runtime.Call(stream.Context(), method, request)
			replies.Store(method+string(request), cached)
		}
		if reply := cached.(proxy.Reply); reply.Err != nil {
			return reply.Err
		}
		return stream.SendMsg(new(cached.(proxy.Reply).Bytes()))
	})))
}

func serve(socket string, server *grpc.Server) error {
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	return server.Serve(listener)
}

// forwarder works as other CRI proxies do: it decodes each message, and encodes it again.
type forwarder struct {
	cri.UnimplementedRuntimeServiceServer
	runtime cri.RuntimeServiceClient
}

func (f forwarder) Version(ctx context.Context, r *cri.VersionRequest) (*cri.VersionResponse, error) {
	return f.runtime.Version(ctx, r)
}

func (f forwarder) ListContainers(ctx context.Context, r *cri.ListContainersRequest) (*cri.ListContainersResponse, error) {
	return f.runtime.ListContainers(ctx, r)
}

func (f forwarder) ContainerStatus(ctx context.Context, r *cri.ContainerStatusRequest) (*cri.ContainerStatusResponse, error) {
	return f.runtime.ContainerStatus(ctx, r)
}

func serveTyped(socket, runtime string) error {
	conn, err := memruntime.Dial(runtime)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	cri.RegisterRuntimeServiceServer(server, forwarder{runtime: cri.NewRuntimeServiceClient(conn)})
	return serve(socket, server)
}
