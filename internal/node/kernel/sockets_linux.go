package kernel

import (
	"fmt"
	"io"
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
	// lists are /proc/net/tcp and tcp6. One that cannot be opened is nil.
	lists [2]*os.File
}

// openSocketTable is for the calling thread's network namespace, and so are servers and connections.
func openSocketTable() (*socketTable, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, fmt.Errorf("open sock_diag: %w", err)
	}
	t := &socketTable{netlink: fd}
	for i, name := range []string{"tcp", "tcp6"} {
		t.lists[i], _ = os.Open("/proc/thread-self/net/" + name)
	}
	return t, nil
}

func (t *socketTable) close() {
	_, _, _ = unix.Close(t.netlink), t.lists[0].Close(), t.lists[1].Close()
}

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
		connections = append(connections, sockets...)
	}
	return connections, nil
}

// owing finds the connections of one address family, by their inodes, that owe their peer an answer. A
// socket that answers at once is in TCP's ping-pong mode, and leaves that when it has owed
// an answer for some 40 ms. Only /proc shows the mode, and walks the whole node's connections for it.
// It can be asked once for each family.
func (t *socketTable) owing(family byte) map[uint32]bool {
	owing := map[uint32]bool{}
	table, _ := io.ReadAll(t.lists[slices.Index(families, family)])
	for line := range strings.Lines(string(table)) {
		const inodeColumn, modeColumn = 9, 14
		if fields := strings.Fields(line); len(fields) > modeColumn {
			inode, _ := strconv.ParseUint(fields[inodeColumn], 10, 32)
			mode, err := strconv.Atoi(fields[modeColumn])
			owing[uint32(inode)] = err == nil && mode&1 == 0
		}
	}
	return owing
}
