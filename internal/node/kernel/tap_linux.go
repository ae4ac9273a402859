package kernel

import (
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// tap is a packet socket to which the kernel copies the headers of the packets
// that filter picks. It queues a few hundred and drops the rest, which bounds what a busy pod costs.
type tap struct {
	fd      int
	packets []packet // kept for the next read
}

// tapQueue is the most bytes to queue. The kernel counts whole packets, and may allow fewer.
const tapQueue = 1 << 20

// openTap taps every interface of the calling thread's network namespace.
func openTap(served servedPorts) (*tap, error) {
	program, err := filter(served)
	if err != nil {
		return nil, err
	}
	code := make([]unix.SockFilter, len(program))
	for i, instruction := range program {
		code[i] = unix.SockFilter{Code: instruction.Op, Jt: instruction.Jt, Jf: instruction.Jf, K: instruction.K}
	}
	// It receives nothing until it is bound, by when it has its filter.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, denied(err, "see the pod's packets", "CAP_NET_RAW")
	}
	everyProtocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	if err := errors.Join(
		unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, tapQueue),
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everyProtocol}),
	); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("see the pod's packets: %w", err)
	}
	return &tap{fd: fd}, nil
}

// mostPackets ends a read under a flood.
const mostPackets = 1024

// read returns the packets since the last read, which are good until the next, and whether the kernel dropped any.
func (t *tap) read() (packets []packet, dropped bool, err error) {
	var data [longestHeaders]byte
	var control [64]byte
	t.packets = t.packets[:0]
	for count := range mostPackets {
		size, _, _, from, err := unix.Recvmsg(t.fd, data[:], control[:], 0)
		if errors.Is(err, unix.EAGAIN) && count == 0 {
			return nil, false, nil
		}
		if errors.Is(err, unix.EAGAIN) {
			break
		} else if err != nil {
			return nil, false, fmt.Errorf("read the pod's packets: %w", err)
		}
		link, _ := from.(*unix.SockaddrLinklayer)
		// The one control message is a tpacket_auxdata, whose second field is the whole packet's length.
		length := int(binary.NativeEndian.Uint32(control[unix.CmsgLen(4):]))
		if p, ok := parsePacket(data[:size], length, link.Pkttype == unix.PACKET_OUTGOING); ok {
			p.loopback = link.Hatype == unix.ARPHRD_LOOPBACK
			t.packets = append(t.packets, p)
		}
	}
	stats, err := unix.GetsockoptTpacketStats(t.fd, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	if err != nil {
		return nil, false, fmt.Errorf("read the pod's packets: %w", err)
	}
	return t.packets, stats.Drops > 0, nil
}

func (t *tap) close() { _ = unix.Close(t.fd) }
