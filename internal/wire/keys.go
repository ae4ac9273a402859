package wire

// Keys yields the map's keys.
func (m Map) Keys(yield func(string) bool) {
	more := true
	m.parent.each(m.tag, func(entry message) { more = more && yield(entry.text(1)) })
}
