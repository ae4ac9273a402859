package handover

import (
	"context"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/wire"
)

const (
	// uidPrefix marks a name that is a pod's UID, and not a container's or sandbox's ID.
	uidPrefix = "uid:"
	// listingLimit bounds the wait to learn whose pod a new ID belongs to.
	listingLimit = 2 * time.Second
	// exitLag is how long after a process's connections its lock may go.
	exitLag = 200 * time.Millisecond
)

// podCalls has every method that a rule looks at for one pod, and how to read the name that its request gives.
var podCalls = map[string]func(request []byte) string{
	cri.RuntimeService_RunPodSandbox_FullMethodName:            byUID(wire.SandboxToRun),
	cri.ImageService_PullImage_FullMethodName:                  byUID(wire.SandboxOf),
	cri.RuntimeService_CreateContainer_FullMethodName:          byID,
	cri.RuntimeService_StartContainer_FullMethodName:           byID,
	cri.RuntimeService_ExecSync_FullMethodName:                 byID,
	cri.RuntimeService_UpdateContainerResources_FullMethodName: byID,
	cri.RuntimeService_ReopenContainerLog_FullMethodName:       byID,
	cri.RuntimeService_ContainerStatus_FullMethodName:          byID,
	cri.RuntimeService_StopContainer_FullMethodName:            byID,
	cri.RuntimeService_RemoveContainer_FullMethodName:          byID,
	cri.RuntimeService_PodSandboxStatus_FullMethodName:         byID,
	cri.RuntimeService_StopPodSandbox_FullMethodName:           byID,
	cri.RuntimeService_RemovePodSandbox_FullMethodName:         byID,
}

func byID(request []byte) string {
	id, _ := wire.ID(request)
	return id
}

func byUID(read func([]byte) (wire.Sandbox, bool)) func([]byte) string {
	return func(request []byte) string {
		sandbox, _ := read(request)
		return uidPrefix + sandbox.UID
	}
}

// uidOf returns "" for a name that the registry does not know.
func (c *Custody) uidOf(name string) string {
	if uid, isUID := strings.CutPrefix(name, uidPrefix); isUID {
		return uid
	}
	pod, known := c.pods.PodOf(name)
	if !known {
		pod, _ = c.pods.Pod(name)
	}
	return pod.UID
}

// Methods returns the interceptors that pass a call to the process that has its pod. Put them first.
func (c *Custody) Methods() proxy.Methods {
	methods := proxy.Methods{}
	for method, read := range podCalls {
		methods[method] = func(ctx context.Context, request []byte, next proxy.Next) proxy.Reply {
			name := read(request)
			c.count(name, 1)
			defer c.count(name, -1)
			for {
				if reply, again := c.route(ctx, method, name, request, next); !again {
					return reply
				}
			}
		}
	}
	return methods
}

func (c *Custody) count(name string, more int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inFlight[name] += more; c.inFlight[name] == 0 {
		delete(c.inFlight, name)
	}
}

// route says again if the pod's process has exited, and has left the call to this one.
func (c *Custody) route(ctx context.Context, method, name string, request []byte, next proxy.Next) (reply proxy.Reply, again bool) {
	if d := c.division.Load(); d.only == nil && len(d.old) == 0 {
		return next(ctx, request), false
	}
	uid := c.uidOf(name)
	if uid == "" && proxy.IsFragile(ctx, method) { // an old process may have just made it
		listing, cancel := context.WithTimeout(ctx, listingLimit)
		_ = c.pods.Sync(listing)
		cancel()
		uid = c.uidOf(name)
	}
	d := c.division.Load()
	old := d.elsewhere[uid]
	switch {
	case d.has(uid):
		return next(ctx, request), false
	case old == nil:
		return c.toNewProcess(ctx, method, request), false
	}
	// The registry learns from the reply, so that it is current when the pod comes here.
	reply = proxy.Chain(method, old.cri.Call, []proxy.Layer{c.pods.Layer()})(ctx, request)
	if reply.Err == nil || ctx.Err() != nil {
		return reply, false
	}
	if status.Code(reply.Err) == codes.Unavailable && old.runs() {
		time.Sleep(exitLag)
	}
	if old.runs() {
		return reply, false
	}
	c.inherit(old)
	return proxy.Reply{}, true
}

// toNewProcess is for the few calls that were on their way when the socket was handed over.
func (c *Custody) toNewProcess(ctx context.Context, method string, request []byte) proxy.Reply {
	successor, err := proxy.Dial(c.socket)
	if err != nil {
		return proxy.Reply{Err: status.Error(codes.Unavailable, err.Error())}
	}
	defer successor.Close()
	return successor.Call(ctx, method, request)
}
