package wire

import (
	"encoding/binary"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Layout says where in a reply the containers and their states are.
type Layout struct{ entries, state protowire.Number }

// The replies that report the states of containers.
var (
	InList          = Layout{entries: 1, state: 6} // ListContainersResponse
	InStatus        = Layout{entries: 1, state: 3} // ContainerStatusResponse
	InSandboxStatus = Layout{entries: 3, state: 3} // PodSandboxStatusResponse
)

// States visits the ID and state of each container in a reply, and reports
// whether the reply was whole. The ID is valid only during the visit.
func (l Layout) States(reply mem.BufferSlice, visit func(id []byte, state cri.ContainerState)) bool {
	return scan(reply, l.entries, func(entry []byte) { visit(l.head(entry)) })
}

// head stops as soon as it has both fields, which spares it the labels and
// annotations that make up most of an entry.
func (l Layout) head(entry message) (id []byte, state cri.ContainerState) {
	for f, rest, ok := entry.cut(); ok; f, rest, ok = rest.cut() {
		switch f.tag {
		case 1:
			id = f.data
		case l.state:
			state = cri.ContainerState(f.number)
		}
		if id != nil && state != 0 {
			break
		}
	}
	return id, state
}

// Entries visits each entry of a list of containers or sandboxes, and reports
// whether the reply was whole. An entry is valid only during the visit.
func Entries(reply mem.BufferSlice, visit func(entry []byte)) bool { return scan(reply, 1, visit) }

// scan walks a reply in the frames in which it arrived. It copies only a field
// that straddles two of them.
func scan(reply mem.BufferSlice, tag protowire.Number, visit func([]byte)) bool {
	c := cursor{frames: reply, left: reply.Len()}
	for c.left > 0 {
		f, rest, ok := message(c.frame()).cut()
		size := len(c.current) - len(rest)
		if !ok {
			size = c.straddling()
			if f, _, ok = message(c.peek(size)).cut(); !ok {
				return false
			}
		}
		if f.tag == tag && f.kind == protowire.BytesType {
			visit(f.data)
		}
		c.skip(size)
	}
	return true
}

// cursor is a position in a message that is spread over frames.
type cursor struct {
	current []byte
	frames  mem.BufferSlice // those after current
	left    int
	scratch []byte
}

func (c *cursor) frame() []byte {
	for len(c.current) == 0 {
		c.current, c.frames = c.frames[0].ReadOnlyData(), c.frames[1:]
	}
	return c.current
}

func (c *cursor) skip(n int) {
	for c.left -= n; n > 0; {
		step := min(n, len(c.frame()))
		c.current, n = c.current[step:], n-step
	}
}

// peek copies up to n bytes from the position on.
func (c *cursor) peek(n int) []byte {
	c.scratch = append(c.scratch[:0], c.current[:min(n, len(c.current))]...)
	for i := 0; i < len(c.frames) && len(c.scratch) < n; i++ {
		data := c.frames[i].ReadOnlyData()
		c.scratch = append(c.scratch, data[:min(n-len(c.scratch), len(data))]...)
	}
	return c.scratch
}

// straddling returns the size of the field at the position, or 0 if it is damaged.
func (c *cursor) straddling() int {
	start := c.peek(2 * binary.MaxVarintLen64)
	_, kind, head := protowire.ConsumeTag(start)
	if head < 0 || kind != protowire.BytesType {
		_, _, size := protowire.ConsumeField(start)
		return max(size, 0)
	}
	length, size := protowire.ConsumeVarint(start[head:])
	if size < 0 || length > uint64(c.left) {
		return 0
	}
	return head + size + int(length)
}
