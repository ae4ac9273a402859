package kernel

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// socket is one TCP socket of a pod.
type socket struct {
	local, remote netip.AddrPort
	listens       bool
	// segments counts those that brought data: no ACK, keep-alive or FIN.
	segments uint32
}

// socketTable asks sock_diag(7) for the TCP sockets of one network namespace.
type socketTable struct {
	netlink int
	snmp    *os.File
	totals  []byte // TCP's lines of snmp, at the last read
}

// openSocketTable is for the calling thread's network namespace.
func openSocketTable() (*socketTable, error) {
	snmp, err := os.Open("/proc/thread-self/net/snmp")
	if err != nil {
		return nil, err
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		_ = snmp.Close()
		return nil, fmt.Errorf("open sock_diag: %w", err)
	}
	return &socketTable{netlink: fd, snmp: snmp}, nil
}

func (t *socketTable) close() { _, _ = unix.Close(t.netlink), t.snmp.Close() }

// listing lets one pod be listed at a time. A listing takes a millisecond or
// two, and however many pods end, the kubelet's calls must not queue behind them all.
var listing struct {
	sync.Mutex
	buffer [32 << 10]byte // the most that the kernel sends at once
}

// read lists the sockets, unless no segment has come or gone since the last
// read. That spares a quiet pod the listing, for which the kernel walks the
// connections of the whole node.
func (t *socketTable) read() (sockets []socket, changed bool, err error) {
	snmp, err := io.ReadAll(io.NewSectionReader(t.snmp, 0, 1<<16))
	if err != nil {
		return nil, false, err
	}
	_, totals, _ := bytes.Cut(snmp, []byte("\nTcp:"))
	totals, _, _ = bytes.Cut(totals, []byte("\nUdp:"))
	if t.totals != nil && bytes.Equal(totals, t.totals) {
		return nil, false, nil
	}
	t.totals = totals
	listing.Lock()
	defer listing.Unlock()
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		if sockets, err = t.list(family, sockets); err != nil {
			return nil, false, fmt.Errorf("list the pod's sockets: %w", err)
		}
	}
	return sockets, true, nil
}

// From linux/inet_diag.h.
const (
	diagInfo = 2 // the attribute that is a tcp_info
	// The states of a socket that listens, or that a request can arrive on.
	diagStates = 1<<unix.BPF_TCP_LISTEN | 1<<unix.BPF_TCP_ESTABLISHED | 1<<unix.BPF_TCP_CLOSE_WAIT |
		1<<unix.BPF_TCP_FIN_WAIT1 | 1<<unix.BPF_TCP_FIN_WAIT2
)

type diagID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	_                     [3]uint32
}

type diagRequest struct {
	Header                          unix.NlMsghdr
	Family, Protocol, Extensions, _ byte
	States                          uint32
	_                               diagID
}

type diagReply struct {
	Family, State, _, _ byte
	diagID
	_ [5]uint32
}

// list appends the sockets of one address family. It needs listing's lock.
func (t *socketTable) list(family byte, sockets []socket) ([]socket, error) {
	request, _ := binary.Append(nil, binary.NativeEndian, diagRequest{
		Header: unix.NlMsghdr{Len: uint32(binary.Size(diagRequest{})), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST | unix.NLM_F_DUMP},
		Family: family, Protocol: unix.IPPROTO_TCP, Extensions: 1 << (diagInfo - 1), States: diagStates,
	})
	if _, err := unix.Write(t.netlink, request); err != nil {
		return nil, err
	}
	buffer := listing.buffer[:]
	for {
		size, err := unix.Read(t.netlink, buffer)
		if err != nil {
			return nil, err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:size])
		if err != nil {
			return nil, err
		}
		for _, message := range messages {
			if message.Header.Type == unix.NLMSG_DONE || message.Header.Type == unix.NLMSG_ERROR {
				var code int32
				if _, _ = binary.Decode(message.Data, binary.NativeEndian, &code); code < 0 {
					return nil, unix.Errno(-code)
				}
				return sockets, nil
			}
			s, err := parseSocket(message.Data)
			if err != nil {
				return nil, err
			}
			sockets = append(sockets, s)
		}
	}
}

func parseSocket(message []byte) (socket, error) {
	var reply diagReply
	used, err := binary.Decode(message, binary.NativeEndian, &reply)
	if err != nil {
		return socket{}, err
	}
	size := 16
	if reply.Family == unix.AF_INET {
		size = 4
	}
	s := socket{
		local: endpoint(reply.Local[:size], reply.LocalPort[:]), remote: endpoint(reply.Remote[:size], reply.RemotePort[:]),
		listens: reply.State == unix.BPF_TCP_LISTEN,
	}
	const segmentsAt = unix.SizeofNlAttr + int(unsafe.Offsetof(unix.TCPInfo{}.Data_segs_in))
	for attributes := message[used:]; len(attributes) >= unix.SizeofNlAttr; {
		length, kind := int(binary.NativeEndian.Uint16(attributes)), binary.NativeEndian.Uint16(attributes[2:])
		if length < unix.SizeofNlAttr || length > len(attributes) {
			return s, errors.New("the kernel's reply is damaged")
		}
		if kind == diagInfo && length >= segmentsAt+4 {
			s.segments = binary.NativeEndian.Uint32(attributes[segmentsAt:])
		}
		attributes = attributes[min(len(attributes), (length+3)&^3):]
	}
	return s, nil
}
