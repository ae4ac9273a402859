package kernel

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Network sees the TCP requests that reach a pod from outside. It is safe for
// concurrent use.
//
// It has two sources in the pod's network namespace. A tap has each attempt to
// connect, however short, and also if it is refused. The socket table has the
// data that arrives on connections that are kept alive.
type Network struct {
	mu      sync.Mutex
	tap     *synTap
	table   *socketTable
	counter *requestCounter
}

var errHostNetwork = errors.New("the pod uses the host's network")

// OpenNetwork begins to watch a pod, given the runtime's encoded, verbose
// PodSandboxStatus reply. It fails for the host's network, Kata, gVisor or a
// missing capability.
func OpenNetwork(sandboxID string, verboseSandboxStatus []byte) (*Network, error) {
	var reply cri.PodSandboxStatusResponse
	d, err := decode(verboseSandboxStatus, &reply)
	if err != nil {
		return nil, err
	}
	namespace, err := networkNamespace(sandboxID, reply.GetStatus(), d)
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	node, err := addresses()
	if err != nil {
		return nil, err
	}
	n := &Network{}
	err = inNamespace(namespace, func() error {
		pod, err := addresses()
		if err != nil {
			return err
		}
		// gVisor, under whatever name, moves the address into a network stack of its own.
		if address, err := netip.ParseAddr(reply.GetStatus().GetNetwork().GetIp()); err == nil && !pod[address] {
			return errors.New("the pod's address is not in the node's kernel")
		}
		n.counter = newRequestCounter(pod, node, time.Now())
		if n.tap, err = openSynTap(); err != nil {
			return err
		}
		n.table, err = openSocketTable()
		return err
	})
	if err == nil {
		var sockets []socket
		sockets, _, err = n.table.read()
		n.counter.countData(sockets) // what came before now is no news
	}
	if err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

// Requests returns at least how many requests arrived since the last call, or
// since opening. Each new connection is one, and so is each older one on which
// data arrived. The pod's outgoing and loopback traffic is none, and nor are
// the kubelet's probes.
func (n *Network) Requests(probes []Probe) (int64, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.tap == nil {
		return 0, os.ErrClosed
	}
	// In this order, the tap has the SYN of every socket that is new in the table.
	var sockets []socket
	var changed bool
	if n.counter.hasClients() {
		var err error
		if sockets, changed, err = n.table.read(); err != nil {
			return 0, err
		}
	}
	syns, err := n.tap.read()
	if err != nil {
		return 0, err
	}
	requests := n.counter.countConnections(syns, probes, time.Now())
	if changed {
		requests += n.counter.countData(sockets)
	}
	return requests, nil
}

// Close lets go of the pod's network namespace. The kernel takes some 10 ms.
func (n *Network) Close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.tap != nil {
		n.tap.close()
	}
	if n.table != nil {
		n.table.close()
	}
	n.tap, n.table = nil, nil
}

func networkNamespace(sandboxID string, status *cri.PodSandboxStatus, d details) (*os.File, error) {
	if err := d.onHostKernel(); err != nil {
		return nil, err
	}
	if status.GetLinux().GetNamespaces().GetOptions().GetNetwork() == cri.NamespaceMode_NODE {
		return nil, errHostNetwork
	}
	pause, err := pin(d.PID, sandboxID)
	if err != nil {
		return nil, err
	}
	defer pause.close()
	namespace, err := os.Open(pause.path("ns/net")) //nolint:gosec // the path is a number and a constant
	if err != nil {
		return nil, denied(err, "find the pod's network", "CAP_SYS_PTRACE")
	}
	theirs, _ := namespace.Stat()
	ours, _ := os.Stat(ownNamespace)
	switch {
	case pause.exited():
		err = errExited
	case os.SameFile(theirs, ours):
		err = errHostNetwork
	default:
		return namespace, nil
	}
	_ = namespace.Close()
	return nil, err
}

const ownNamespace = "/proc/thread-self/ns/net"

// inNamespace calls f on a thread that is in a network namespace. The sockets
// that f opens stay in it.
func inNamespace(namespace *os.File, f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := os.Open(ownNamespace)
		if err != nil {
			runtime.UnlockOSThread()
			result <- err
			return
		}
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			runtime.UnlockOSThread()
			err = denied(err, "enter the pod's network", "CAP_SYS_ADMIN")
		} else if err = f(); unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread() // else Go ends the thread with this goroutine
		}
		_ = home.Close()
		result <- err
	}()
	return <-result
}

// denied names the capability that a refused action takes.
func denied(err error, action, capability string) error {
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("crishim may not %s, which takes %s", action, capability)
	}
	return fmt.Errorf("%s: %w", action, err)
}

// addresses returns those of the calling thread's network namespace.
func addresses() (map[netip.Addr]bool, error) {
	all, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("list addresses, which takes AF_NETLINK: %w", err)
	}
	set := map[netip.Addr]bool{}
	for _, address := range all {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			set[prefix.Addr()] = true
		}
	}
	return set, nil
}
