package journal

import (
	"bytes"
	"encoding/json"
	"strings"
	"time"
)

// Filter selects records. A zero field selects all.
type Filter struct {
	Namespace, Pod, Container, Method, Rule string
	Since, Until                            time.Time
}

// Match reports whether r passes. Container is a name or the start of an ID.
func (f Filter) Match(r Record) bool {
	is := func(want, got string) bool { return want == "" || strings.EqualFold(want, got) }
	const shortestID = 6
	return is(f.Namespace, r.Namespace) && is(f.Pod, r.Pod) && is(f.Method, r.Method) &&
		(is(f.Rule, r.Rule) || is(f.Rule, r.LimitedBy)) &&
		(is(f.Container, r.Container) || (len(f.Container) >= shortestID && strings.HasPrefix(r.ContainerID, f.Container))) &&
		!r.Time.Before(f.Since) && (f.Until.IsZero() || !r.Time.After(f.Until))
}

// Line is a line of the log that has not been decoded, which costs some fifty
// times as much as finding one field in it.
type Line []byte

// Field returns a field of the record whose value is a string, or nil.
func (l Line) Field(name string) []byte {
	// A quote within a value is escaped, so this can only be the key.
	var space [32]byte
	_, rest, found := bytes.Cut(l, append(append(append(space[:0], '"'), name...), `":"`...))
	value, _, _ := bytes.Cut(rest, []byte{'"'})
	if !found || bytes.IndexByte(value, '\\') < 0 {
		return value
	}
	var fields map[string]any
	_ = json.Unmarshal(l, &fields) // a damaged line has no fields
	text, _ := fields[name].(string)
	return []byte(text)
}

// Time returns the record's time, or zero.
func (l Line) Time() (t time.Time) {
	_ = t.UnmarshalText(l.Field("time"))
	return t
}

// MayMatch is a cheap test that passes every line which Match would, every
// step of the clock, and every damaged line that may have been a match.
func (f Filter) MayMatch(line []byte) bool {
	l := Line(line)
	is := func(want, field string) bool {
		if want == "" {
			return true
		}
		got := l.Field(field)
		return got == nil || bytes.EqualFold([]byte(want), got)
	}
	if !is(f.Namespace, "namespace") || !is(f.Pod, "pod") {
		return false
	}
	if f.Since.IsZero() {
		return true
	}
	t := l.Time()
	return t.IsZero() || !t.Before(f.Since) || l.Field("pod") == nil
}
