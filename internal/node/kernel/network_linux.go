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

// Network sees the requests that reach a pod from outside, and what becomes of
// them. It is safe for concurrent use.
//
// It lists the pod's connections once, because for a list the kernel walks those
// of the whole node. From then on it follows the headers of the pod's own
// packets, and asks the kernel only about single sockets.
type Network struct {
	mu      sync.Mutex
	tap     *tap
	table   *socketTable
	clients *clients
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
		return n.open(pod, node)
	})
	if err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

// open is for the calling thread's network namespace. The tap comes before the
// list of connections, so that no packet falls between them.
func (n *Network) open(pod, node map[netip.Addr]bool) (err error) {
	if n.table, err = openSocketTable(); err != nil {
		return err
	}
	listeners, served, err := n.table.servers()
	if err != nil {
		return err
	}
	if n.tap, err = openTap(served); err != nil {
		return err
	}
	connections, err := n.table.connections(listeners)
	if err != nil {
		return err
	}
	n.clients = newClients(pod, node, n.table, time.Now())
	n.clients.adopt(listeners, connections, served)
	return nil
}

// Look returns what has happened since the last look, or since opening.
func (n *Network) Look(monitoring Monitoring) (Traffic, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.tap == nil {
		return Traffic{}, os.ErrClosed
	}
	packets, dropped, err := n.tap.read()
	if err != nil {
		return Traffic{}, err
	}
	return n.clients.look(packets, dropped, monitoring, time.Now()), nil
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
