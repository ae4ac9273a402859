package kernel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// syn is an attempt to connect, as it reached the pod: before a mesh's
// iptables rules gave it another port.
type syn struct{ from, to netip.AddrPort }

// synTap is a packet socket to which the kernel copies the headers of the SYNs
// that arrive, and nothing else. It queues a few hundred and drops the rest.
type synTap struct{ fd int }

// headerBytes reaches the ports behind the longest IPv4 header.
const headerBytes = 64

// synFilter reads a packet from its IP header on. A jump counts the
// instructions that it skips.
var synFilter = []bpf.Instruction{
	bpf.LoadExtension{Num: bpf.ExtLinkLayerType},
	bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.ARPHRD_LOOPBACK, SkipTrue: 15},
	bpf.LoadExtension{Num: bpf.ExtProto},
	bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.ETH_P_IPV6, SkipTrue: 6},
	bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.ETH_P_IP, SkipFalse: 12},

	// IPv4: not a later fragment. X becomes the header's length, and A the protocol.
	bpf.LoadAbsolute{Off: 6, Size: 2},
	bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: 0x1fff, SkipTrue: 10},
	bpf.LoadMemShift{Off: 0},
	bpf.LoadAbsolute{Off: 9, Size: 1},
	bpf.Jump{Skip: 2},

	// IPv6: the same.
	bpf.LoadConstant{Dst: bpf.RegX, Val: 40},
	bpf.LoadAbsolute{Off: 6, Size: 1},

	// TCP, with SYN and without ACK.
	bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.IPPROTO_TCP, SkipFalse: 4},
	bpf.LoadIndirect{Off: 13, Size: 1},
	bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: 0x12},
	bpf.JumpIf{Cond: bpf.JumpEqual, Val: 0x02, SkipFalse: 1},
	bpf.RetConstant{Val: headerBytes},
	bpf.RetConstant{Val: 0},
}

// openSynTap taps every interface of the calling thread's network namespace.
func openSynTap() (*synTap, error) {
	program, err := bpf.Assemble(synFilter)
	if err != nil {
		return nil, err
	}
	filter := make([]unix.SockFilter, len(program))
	for i, instruction := range program {
		filter[i] = unix.SockFilter{Code: instruction.Op, Jt: instruction.Jt, Jf: instruction.Jf, K: instruction.K}
	}
	// It receives nothing until it is bound, by when it has its filter.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, denied(err, "see the pod's new connections", "CAP_NET_RAW")
	}
	everyProtocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	if err := errors.Join(
		unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}),
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everyProtocol}),
	); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("see the pod's new connections: %w", err)
	}
	return &synTap{fd}, nil
}

// mostSyns ends a read under a flood.
const mostSyns = 1024

// read returns the SYNs that arrived since the last read.
func (t *synTap) read() (syns []syn, err error) {
	var packet [headerBytes]byte
	for range mostSyns {
		size, err := unix.Read(t.fd, packet[:])
		if errors.Is(err, unix.EAGAIN) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("read the pod's new connections: %w", err)
		}
		if s, ok := parseSyn(packet[:size]); ok {
			syns = append(syns, s)
		}
	}
	return syns, nil
}

func parseSyn(packet []byte) (syn, bool) {
	if len(packet) == 0 {
		return syn{}, false
	}
	source, size, ports := 8, 16, 40
	if packet[0]>>4 == 4 {
		source, size, ports = 12, 4, max(20, 4*int(packet[0]&0xf))
	}
	if len(packet) < ports+4 {
		return syn{}, false
	}
	return syn{
		from: endpoint(packet[source:][:size], packet[ports:]),
		to:   endpoint(packet[source+size:][:size], packet[ports+2:]),
	}, true
}

// endpoint reads an address and a port in network order.
func endpoint(address, port []byte) netip.AddrPort {
	ip, _ := netip.AddrFromSlice(address)
	return netip.AddrPortFrom(ip.Unmap(), binary.BigEndian.Uint16(port))
}

func (t *synTap) close() { _ = unix.Close(t.fd) }
