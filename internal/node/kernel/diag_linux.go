package kernel

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// socket is what sock_diag(7) says of one socket of a pod.
type socket struct {
	local, remote netip.AddrPort
	family, state byte
	inode         uint32
	// unsent is the bytes that the peer has not acknowledged.
	unsent uint32
	// heardAgo and spokeAgo are since data last came and went, to a tick of the kernel's clock.
	heardAgo, spokeAgo time.Duration
	// bytesIn is the data that has come. The segments are those that had data.
	bytesIn                 uint64
	segmentsIn, segmentsOut uint32
}

// diagInfo is the attribute that is a tcp_info, in linux/inet_diag.h.
const diagInfo = 2

type diagID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	_                     uint32
	Cookie                [2]uint32
}

type diagRequest struct {
	Header                          unix.NlMsghdr
	Family, Protocol, Extensions, _ byte
	States                          uint32
	diagID
}

type diagReply struct {
	Family, State, _, _ byte
	diagID
	_, _, Unsent, _, Inode uint32
}

// list returns the sockets of one address family that are in one of the states, which are bits.
func (t *socketTable) list(family, protocol byte, states uint32) ([]socket, error) {
	return t.ask(unix.NLM_F_DUMP, diagRequest{Family: family, Protocol: protocol, States: states})
}

// find looks a TCP connection up in the kernel's hash table. Where there is none
// it returns the listener that would accept it, and fails if there is none either.
func (t *socketTable) find(local, remote netip.AddrPort) (socket, error) {
	request := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, diagID: diagID{Cookie: [2]uint32{^uint32(0), ^uint32(0)}}}
	if local.Addr().Is4() {
		request.Family = unix.AF_INET
	}
	copy(request.Local[:], local.Addr().AsSlice())
	copy(request.Remote[:], remote.Addr().AsSlice())
	binary.BigEndian.PutUint16(request.LocalPort[:], local.Port())
	binary.BigEndian.PutUint16(request.RemotePort[:], remote.Port())
	found, err := t.ask(0, request)
	if len(found) == 0 {
		return socket{}, errors.Join(err, errNoSocket)
	}
	return found[0], nil
}

var errNoSocket = errors.New("no such socket")

// replyBuffer holds the most that the kernel sends at once.
type replyBuffer [32 << 10]byte

var replyBuffers = sync.Pool{New: func() any { return new(replyBuffer) }}

func (t *socketTable) ask(flags uint16, request diagRequest) (sockets []socket, err error) {
	request.Extensions = 1 << (diagInfo - 1)
	request.Header = unix.NlMsghdr{Len: uint32(unsafe.Sizeof(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST | flags}
	encoded, _ := binary.Append(nil, binary.NativeEndian, request)
	if _, err := unix.Write(t.netlink, encoded); err != nil {
		return nil, err
	}
	buffer, _ := replyBuffers.Get().(*replyBuffer)
	defer replyBuffers.Put(buffer)
	for {
		size, err := unix.Read(t.netlink, buffer[:])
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
			if sockets = append(sockets, s); flags&unix.NLM_F_DUMP == 0 {
				return sockets, nil
			}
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
		family: reply.Family, state: reply.State, inode: reply.Inode, unsent: reply.Unsent,
	}
	for attributes := message[used:]; len(attributes) >= unix.SizeofNlAttr; {
		length, kind := int(binary.NativeEndian.Uint16(attributes)), binary.NativeEndian.Uint16(attributes[2:])
		if length < unix.SizeofNlAttr || length > len(attributes) {
			return s, errors.New("the kernel's reply is damaged")
		}
		if kind == diagInfo {
			s.readInfo(attributes[unix.SizeofNlAttr:length])
		}
		attributes = attributes[min(len(attributes), (length+3)&^3):]
	}
	return s, nil
}

// readInfo takes a tcp_info, which is longer in each newer kernel.
func (s *socket) readInfo(data []byte) {
	var info unix.TCPInfo
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&info)), unsafe.Sizeof(info)), data) //nolint:gosec // it has only numbers
	s.heardAgo, s.spokeAgo = time.Duration(info.Last_data_recv)*time.Millisecond, time.Duration(info.Last_data_sent)*time.Millisecond
	s.bytesIn, s.segmentsIn, s.segmentsOut = info.Bytes_received, info.Data_segs_in, info.Data_segs_out
}
