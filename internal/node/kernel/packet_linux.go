package kernel

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

// packet is what the headers say of one, as it was outside the pod: before a
// mesh's iptables rules gave it another port, or after they gave that back.
type packet struct {
	// pod and peer are its two ends, whichever way it went.
	pod, peer netip.AddrPort
	outgoing  bool
	// loopback says that both ends are in the pod. pod is then its destination.
	loopback bool
	kind     packetKind
	flags    byte   // TCP's
	sequence uint32 // TCP's
	size     int    // of its data
}

type packetKind int

const (
	tcpSegment packetKind = iota
	udpDatagram
	// portClosed is the pod's ICMP answer to a datagram for which it has no socket. Its ends have no ports.
	portClosed
)

// TCP's flags.
const (
	flagFIN = 0x01
	flagSYN = 0x02
	flagRST = 0x04
	flagACK = 0x10
)

func (p packet) connects() bool { return p.flags&(flagSYN|flagACK) == flagSYN }

// refuses reports whether it is the kernel's answer to a SYN for which there is no listener.
func (p packet) refuses() bool { return p.flags == flagRST|flagACK && p.sequence == 0 }

// parsePacket reads a packet's first bytes, from its IP header on. length is that of the whole packet.
func parsePacket(data []byte, length int, outgoing bool) (p packet, ok bool) {
	ip, ok := parseIP(data, length)
	if !ok {
		return p, false
	}
	header, ports := data[ip.headerSize:], data[ip.headerSize:]
	switch {
	case ip.protocol == unix.IPPROTO_TCP && len(header) >= 14:
		p.flags, p.sequence, p.size = header[13], binary.BigEndian.Uint32(header[4:]), ip.size-ip.headerSize-4*int(header[12]>>4)
	case ip.protocol == unix.IPPROTO_UDP && len(header) >= 4:
		p.kind = udpDatagram
	case outgoing && len(header) >= 2 && isPortUnreachable(ip.protocol, header[0], header[1]):
		p.kind, ports = portClosed, make([]byte, 4)
	default:
		return p, false
	}
	p.peer, p.pod, p.outgoing = endpoint(ip.source, ports), endpoint(ip.destination, ports[2:]), outgoing
	if outgoing {
		p.pod, p.peer = p.peer, p.pod
	}
	return p, true
}

func isPortUnreachable(protocol, icmpType, code byte) bool {
	return (protocol == unix.IPPROTO_ICMP && icmpType == 3 && code == 3) || (protocol == unix.IPPROTO_ICMPV6 && icmpType == 1 && code == 4)
}

type ipHeader struct {
	source, destination []byte
	protocol            byte
	// headerSize includes options and extension headers, and size is the packet's.
	headerSize, size int
}

// parseIP fails for a fragment other than the first, which has no ports.
func parseIP(data []byte, length int) (ip ipHeader, ok bool) {
	var stated int // a link may pad a packet, and one of over 64 KiB states no size
	switch {
	case len(data) >= 20 && data[0]>>4 == 4:
		ip = ipHeader{source: data[12:16], destination: data[16:20], protocol: data[9], headerSize: max(20, 4*int(data[0]&0xf))}
		stated, ok = int(binary.BigEndian.Uint16(data[2:])), binary.BigEndian.Uint16(data[6:])&0x1fff == 0
	case len(data) >= 40 && data[0]>>4 == 6:
		ip = ipHeader{source: data[8:24], destination: data[24:40], protocol: data[6], headerSize: 40}
		if stated = int(binary.BigEndian.Uint16(data[4:])); stated > 0 {
			stated += 40
		}
		ok = ip.skipExtensions(data)
	}
	if ip.size = length; stated > 0 {
		ip.size = min(length, stated)
	}
	return ip, ok && ip.headerSize <= len(data)
}

func (ip *ipHeader) skipExtensions(data []byte) bool {
	for ip.headerSize+8 <= len(data) {
		extension := data[ip.headerSize:]
		switch ip.protocol {
		case unix.IPPROTO_HOPOPTS, unix.IPPROTO_ROUTING, unix.IPPROTO_DSTOPTS:
			ip.headerSize += 8 * (int(extension[1]) + 1)
		case unix.IPPROTO_AH:
			ip.headerSize += 4 * (int(extension[1]) + 2)
		case unix.IPPROTO_FRAGMENT:
			if ip.headerSize += 8; binary.BigEndian.Uint16(extension[2:])>>3 != 0 {
				return false
			}
		default:
			return true
		}
		ip.protocol = extension[0]
	}
	return true
}

// endpoint reads an address and a port in network order.
func endpoint(address, port []byte) netip.AddrPort {
	ip, _ := netip.AddrFromSlice(address)
	return netip.AddrPortFrom(ip.Unmap(), binary.BigEndian.Uint16(port))
}
