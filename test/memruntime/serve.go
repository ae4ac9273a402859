package memruntime

import (
	"context"
	"net"
	"path"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/proxy"
)

// Serve serves the runtime on a unix socket until stop is called.
func (r *Runtime) Serve(socket string) (stop func(), err error) {
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, err
	}
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	cri.RegisterRuntimeServiceServer(server, r)
	cri.RegisterImageServiceServer(server, r)
	go server.Serve(listener) //nolint:errcheck // a caller sees any failure as Unavailable
	return server.Stop, nil
}

// Dial connects to a CRI socket, with the kubelet's limit on messages.
func Dial(socket string) (*grpc.ClientConn, error) {
	return grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(16<<20)))
}

// Call is a proxy.Caller that needs no socket.
func (r *Runtime) Call(ctx context.Context, method string, request []byte) proxy.Reply {
	if ctx.Err() != nil {
		return proxy.Abandoned(ctx)
	}
	for _, service := range []*grpc.ServiceDesc{&cri.RuntimeService_ServiceDesc, &cri.ImageService_ServiceDesc} {
		for _, m := range service.Methods {
			if m.MethodName != path.Base(method) {
				continue
			}
			reply, err := m.Handler(r, ctx, func(into any) error { return proto.Unmarshal(request, into.(proto.Message)) }, nil)
			if err != nil {
				return proxy.Reply{Err: err}
			}
			body, err := proto.Marshal(reply.(proto.Message))
			answer := proxy.Answer(body)
			answer.Err = err
			return answer
		}
	}
	return proxy.Reply{Err: status.Error(codes.Unimplemented, method)}
}

// Conn lets the generated clients call a proxy.Caller.
type Conn proxy.Caller

// Invoke implements grpc.ClientConnInterface.
func (c Conn) Invoke(ctx context.Context, method string, request, into any, _ ...grpc.CallOption) error {
	body, err := proto.Marshal(request.(proto.Message))
	if err != nil {
		return err
	}
	reply := c(ctx, method, body)
	if reply.Err != nil {
		return reply.Err
	}
	return proto.Unmarshal(reply.Bytes(), into.(proto.Message))
}

// NewStream implements grpc.ClientConnInterface, which has no streams here.
func (Conn) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, status.Error(codes.Unimplemented, "no streams without a socket")
}
