package journal

import (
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
