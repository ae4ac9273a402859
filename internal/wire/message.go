// Package wire reads the few fields that rules need straight from encoded CRI
// messages. Decoding a whole message would fail on what a newer kubelet or
// runtime may send, and encoding it again could change it.
package wire

import "google.golang.org/protobuf/encoding/protowire"

// message is an encoded protobuf message. Its readers follow protobuf: an
// absent field is zero and the last of several wins. They stop at damage, so
// check valid before acting on what they return.
type message []byte

// field is one field of a message. Of number and data, kind says which is set.
type field struct {
	tag    protowire.Number
	kind   protowire.Type
	number uint64
	data   []byte
}

// cut splits off the first field. It fails on an empty or damaged message.
func (m message) cut() (f field, rest message, ok bool) {
	var head, size int
	if f.tag, f.kind, head = protowire.ConsumeTag(m); head < 0 {
		return f, nil, false
	}
	switch f.kind {
	case protowire.VarintType:
		f.number, size = protowire.ConsumeVarint(m[head:])
	case protowire.BytesType:
		f.data, size = protowire.ConsumeBytes(m[head:])
	default:
		size = protowire.ConsumeFieldValue(f.tag, f.kind, m[head:])
	}
	if size < 0 {
		return f, nil, false
	}
	return f, m[head+size:], true
}

func (m message) valid() bool {
	ok := true
	for ok && len(m) > 0 {
		_, m, ok = m.cut()
	}
	return ok
}

func (m message) each(tag protowire.Number, visit func(message)) {
	for f, rest, ok := m.cut(); ok; f, rest, ok = rest.cut() {
		if f.tag == tag && f.kind == protowire.BytesType {
			visit(f.data)
		}
	}
}

func (m message) child(tag protowire.Number) (last message) {
	m.each(tag, func(data message) { last = data })
	return last
}

func (m message) text(tag protowire.Number) string { return string(m.child(tag)) }

func (m message) number(tag protowire.Number) (last int64) {
	for f, rest, ok := m.cut(); ok; f, rest, ok = rest.cut() {
		if f.tag == tag && f.kind == protowire.VarintType {
			last = int64(f.number)
		}
	}
	return last
}

// withNumber returns a copy in which one field is replaced and every other
// byte is kept.
func (m message) withNumber(tag protowire.Number, value int64) message {
	out := make(message, 0, len(m)+11)
	for f, rest, ok := m.cut(); ok; f, rest, ok = m.cut() {
		if f.tag != tag || f.kind != protowire.VarintType {
			out = append(out, m[:len(m)-len(rest)]...)
		}
		m = rest
	}
	out = protowire.AppendTag(out, tag, protowire.VarintType)
	return protowire.AppendVarint(out, uint64(value))
}

// Map is a map<string, string> field, read in place. It is valid only as long
// as the bytes that it was read from.
type Map struct {
	parent message
	tag    protowire.Number
}

// Get returns the value of key, or "" if there is none.
func (m Map) Get(key string) string {
	var value message
	m.parent.each(m.tag, func(entry message) {
		if string(entry.child(1)) == key {
			value = entry.child(2)
		}
	})
	return string(value)
}
