package kernel

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// socketTable has the sockets of one network namespace.
type socketTable struct {
	netlink int
	buffer  [32 << 10]byte // the most that the kernel sends at once
}

// openSocketTable is for the calling thread's network namespace, and so are servers and connections.
func openSocketTable() (*socketTable, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, fmt.Errorf("open sock_diag: %w", err)
	}
	return &socketTable{netlink: fd}, nil
}

func (t *socketTable) close() { _ = unix.Close(t.netlink) }

var families = []byte{unix.AF_INET, unix.AF_INET6}

// servers returns the TCP listeners, and the ports on which the pod may serve TCP or UDP.
func (t *socketTable) servers() (listeners []socket, served servedPorts, err error) {
	ephemeral, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	if err == nil {
		_, err = fmt.Sscan(string(ephemeral), &served.firstEphemeral, &served.lastEphemeral)
	}
	if err != nil {
		return nil, served, fmt.Errorf("read the pod's range of ports: %w", err)
	}
	var unconnected []socket
	for _, family := range families {
		tcp, err := t.list(family, unix.IPPROTO_TCP, 1<<unix.BPF_TCP_LISTEN)
		if err != nil {
			return nil, served, fmt.Errorf("list the pod's listeners: %w", err)
		}
		udp, _ := t.list(family, unix.IPPROTO_UDP, 1<<unix.BPF_TCP_CLOSE) // a kernel without udp_diag hides only the ports in the range
		listeners, unconnected = append(listeners, tcp...), append(unconnected, udp...)
	}
	for _, s := range slices.Concat(listeners, unconnected) {
		served.add(s.local.Port())
	}
	return listeners, served, nil
}

// noConnections matches /proc/net/snmp if CurrEstab, its ninth figure for TCP, is 0.
var noConnections = regexp.MustCompile(`\nTcp:( -?\d+){8} 0 `)

// connections lists those that are open, or have just been. For that the kernel walks the
// connections of the whole node, so it is not asked where the answer is known to be none.
func (t *socketTable) connections(listeners []socket) (connections []socket, err error) {
	if totals, _ := os.ReadFile("/proc/thread-self/net/snmp"); noConnections.Match(totals) {
		return nil, nil
	}
	for _, family := range families {
		if len(listeners) > 0 && !slices.ContainsFunc(listeners, func(s socket) bool { return s.family == family }) {
			continue
		}
		sockets, err := t.list(family, unix.IPPROTO_TCP, 1<<unix.BPF_TCP_ESTABLISHED|1<<unix.BPF_TCP_CLOSE_WAIT|1<<unix.BPF_TCP_TIME_WAIT)
		if err != nil {
			return nil, fmt.Errorf("list the pod's connections: %w", err)
		}
		breakTies(family, sockets)
		connections = append(connections, sockets...)
	}
	return connections, nil
}

// breakTies finds who spoke last where data came and went in the same tick: a quick answer
// followed its request, or a quick request followed an answer, and may be waiting still. A
// socket that answers at once is in TCP's ping-pong mode, and leaves that when it
// has owed an answer for some 40 ms. Only /proc shows the mode.
func breakTies(family byte, sockets []socket) {
	tied := map[string]*socket{} // by inode
	for i, s := range sockets {
		if s.segmentsIn > 1 && s.segmentsOut > 0 && s.heardAgo == s.spokeAgo && s.heardAgo < longestAnswer && !s.remote.Addr().IsLoopback() {
			tied[strconv.FormatUint(uint64(s.inode), 10)] = &sockets[i]
		}
	}
	if len(tied) == 0 {
		return
	}
	table, _ := os.ReadFile(map[byte]string{unix.AF_INET: "/proc/thread-self/net/tcp", unix.AF_INET6: "/proc/thread-self/net/tcp6"}[family])
	for line := range strings.Lines(string(table)) {
		const inode, ackMode = 9, 14 // columns
		if fields := strings.Fields(line); len(fields) > ackMode && tied[fields[inode]] != nil {
			mode, err := strconv.Atoi(fields[ackMode])
			tied[fields[inode]].peerWonTie = err == nil && mode&1 == 0
		}
	}
}
