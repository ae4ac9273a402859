package kernel

import (
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// servedPorts tells the ports on which a pod may serve from those of its own
// outgoing connections, which the kernel takes from one range.
type servedPorts struct {
	firstEphemeral, lastEphemeral uint16
	// among are the ports in that range on which the pod does serve.
	among []uint16
}

// mostAmong keeps the filter's jumps within their 255 instructions.
const mostAmong = 128

func (s *servedPorts) add(port uint16) {
	if !s.has(port) && len(s.among) < mostAmong {
		s.among = append(s.among, port)
	}
}

func (s *servedPorts) has(port uint16) bool {
	return port < s.firstEphemeral || port > s.lastEphemeral || slices.Contains(s.among, port)
}

// longestHeaders is what is copied of an IPv6 packet with extension headers. A
// filter cannot loop, so it cannot tell where they end. Of any other packet only headers are copied.
const longestHeaders = 256

// filter returns the program that picks the packets for the tap. It reads a packet from its IP header on, and passes:
//   - each attempt to connect to the pod, and each reset that the pod sends, both also on loopback;
//   - on a served port, UDP, and the TCP segments that have data or end a connection;
//   - the ICMP that the pod sends, and IPv6 with extension headers.
func filter(served servedPorts) ([]bpf.RawInstruction, error) {
	var p program
	p.add(bpf.LoadExtension{Num: bpf.ExtProto})
	p.jump(bpf.JumpEqual, unix.ETH_P_IPV6, "IPv6", "")
	p.jump(bpf.JumpEqual, unix.ETH_P_IP, "", "drop")

	// Not a later fragment. X becomes the IP header's size, and A the protocol.
	p.add(bpf.LoadAbsolute{Off: 6, Size: 2})
	p.jump(bpf.JumpBitsSet, 0x1fff, "drop", "")
	p.add(bpf.LoadMemShift{Off: 0}, bpf.LoadAbsolute{Off: 9, Size: 1})
	p.jump(bpf.JumpEqual, unix.IPPROTO_ICMP, "ICMP", "transport")

	p.label("IPv6", bpf.LoadConstant{Dst: bpf.RegX, Val: 40}, bpf.LoadAbsolute{Off: 6, Size: 1})
	for _, extension := range []uint32{unix.IPPROTO_HOPOPTS, unix.IPPROTO_ROUTING, unix.IPPROTO_FRAGMENT, unix.IPPROTO_AH, unix.IPPROTO_DSTOPTS} {
		p.jump(bpf.JumpEqual, extension, "extended", "")
	}
	p.jump(bpf.JumpEqual, unix.IPPROTO_ICMPV6, "ICMP", "")

	// Scratch word 0 becomes the number of bytes to copy after the IP header.
	p.label("transport")
	p.jump(bpf.JumpEqual, unix.IPPROTO_TCP, "TCP", "")
	p.jump(bpf.JumpEqual, unix.IPPROTO_UDP, "", "drop")
	p.add(bpf.LoadConstant{Dst: bpf.RegA, Val: 8}, bpf.StoreScratch{Src: bpf.RegA})
	p.onLoopback("drop", "port")

	p.label("ICMP", bpf.LoadConstant{Dst: bpf.RegA, Val: 2}, bpf.StoreScratch{Src: bpf.RegA})
	p.onLoopback("drop", "")
	p.ifOutgoing("copy", "drop")

	p.label("TCP", bpf.LoadConstant{Dst: bpf.RegA, Val: 20}, bpf.StoreScratch{Src: bpf.RegA})
	p.add(bpf.LoadIndirect{Off: 13, Size: 1}, bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: flagSYN | flagACK})
	p.jump(bpf.JumpEqual, flagSYN, "", "established")
	p.ifOutgoing("drop", "copy")

	p.label("established")
	p.onLoopback("", "outside")
	p.add(bpf.LoadIndirect{Off: 13, Size: 1})
	p.jump(bpf.JumpBitsSet, flagRST, "", "drop")
	p.ifOutgoing("drop", "copy") // loopback shows each packet twice

	p.label("outside", bpf.LoadIndirect{Off: 13, Size: 1})
	p.jump(bpf.JumpBitsSet, flagFIN, "port", "")
	p.jump(bpf.JumpBitsSet, flagRST, "", "data")
	p.ifOutgoing("copy", "port")

	// It has data if it is longer than its two headers. X is put aside in scratch word 1.
	p.label("data", bpf.StoreScratch{Src: bpf.RegX, N: 1}, bpf.LoadIndirect{Off: 12, Size: 1},
		bpf.ALUOpConstant{Op: bpf.ALUOpShiftRight, Val: 4}, bpf.ALUOpConstant{Op: bpf.ALUOpMul, Val: 4}, bpf.ALUOpX{Op: bpf.ALUOpAdd}, bpf.TAX{},
		bpf.LoadExtension{Num: bpf.ExtLen}, bpf.ALUOpX{Op: bpf.ALUOpSub}, bpf.LoadScratch{Dst: bpf.RegX, N: 1})
	p.jump(bpf.JumpEqual, 0, "drop", "")

	// A becomes the pod's port.
	p.label("port")
	p.ifOutgoing("", "incoming")
	p.add(bpf.LoadIndirect{Off: 0, Size: 2})
	p.jump(bpf.JumpGreaterOrEqual, 0, "served", "served")
	p.label("incoming", bpf.LoadIndirect{Off: 2, Size: 2})
	p.label("served")
	for _, port := range served.among {
		p.jump(bpf.JumpEqual, uint32(port), "copy", "")
	}
	p.jump(bpf.JumpGreaterOrEqual, uint32(served.firstEphemeral), "", "copy")
	p.jump(bpf.JumpGreaterThan, uint32(served.lastEphemeral), "copy", "drop")

	p.label("copy", bpf.LoadScratch{Dst: bpf.RegA}, bpf.ALUOpX{Op: bpf.ALUOpAdd}, bpf.RetA{})
	p.label("extended", bpf.RetConstant{Val: longestHeaders})
	p.label("drop", bpf.RetConstant{Val: 0})
	return p.assemble()
}

// program is classic BPF whose jumps go forward to labels. The empty label is the next instruction.
type program struct {
	code    []bpf.Instruction
	labels  map[string]int
	targets map[int][2]string
}

func (p *program) add(code ...bpf.Instruction) { p.code = append(p.code, code...) }

func (p *program) label(name string, code ...bpf.Instruction) {
	if p.labels == nil {
		p.labels = map[string]int{}
	}
	p.labels[name] = len(p.code)
	p.add(code...)
}

func (p *program) jump(test bpf.JumpTest, value uint32, yes, no string) {
	if p.targets == nil {
		p.targets = map[int][2]string{}
	}
	p.targets[len(p.code)] = [2]string{yes, no}
	p.add(bpf.JumpIf{Cond: test, Val: value})
}

func (p *program) onLoopback(yes, no string) {
	p.add(bpf.LoadExtension{Num: bpf.ExtLinkLayerType})
	p.jump(bpf.JumpEqual, unix.ARPHRD_LOOPBACK, yes, no)
}

func (p *program) ifOutgoing(yes, no string) {
	p.add(bpf.LoadExtension{Num: bpf.ExtType})
	p.jump(bpf.JumpEqual, unix.PACKET_OUTGOING, yes, no)
}

func (p *program) assemble() ([]bpf.RawInstruction, error) {
	for at, labels := range p.targets {
		skip := func(label string) uint8 { return uint8(max(p.labels[label]-at-1, 0)) }
		jump, _ := p.code[at].(bpf.JumpIf) // only those have targets
		jump.SkipTrue, jump.SkipFalse = skip(labels[0]), skip(labels[1])
		p.code[at] = jump
	}
	return bpf.Assemble(p.code)
}
