package ending

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
)

// hold is why a SIGTERM waits.
type hold struct {
	rule string
	// until is when it ends at the latest. Something that happens may end it sooner.
	until time.Time
	// on is the ID of the container whose exit is awaited, if one is.
	on     string
	reason string
	// unsure says that it only waits to see whether that container is stopping at all.
	unsure bool
}

// holdOn returns why a container that is to stop may not be signalled yet. It is zero if it may.
func (v view) holdOn(c container) hold {
	if c.phase == signalled {
		return hold{}
	}
	if h := v.hookHold(c); v.before(h.until) {
		return h
	}
	for _, row := range holds {
		if !v.Rules.On(row.rule) {
			continue
		}
		h := row.ask(v, c)
		if h.reason == "" {
			continue
		}
		if h.rule, h.until = row.rule, grace.Earliest(h.until, v.sigtermBy(c)); v.before(h.until) {
			return h
		}
	}
	return hold{}
}

// sigtermBy is when a container can wait no longer. Those that are held go
// together, although the kubelet rounds their deadlines apart.
func (v view) sigtermBy(c container) time.Time {
	own := v.deadline(c)
	by := grace.Earliest(own.lastCall(), v.overruledAt(c))
	for other := range v.containers {
		heldTillNow := other.Running() && other.hold.on != "" && (other.signalledAt.IsZero() || other.signalledAt.Equal(v.Now))
		if theirs := v.deadline(other); heldTillNow && grace.Near(theirs.at, own.at, rounding) {
			by = grace.Earliest(by, theirs.lastCall())
		}
	}
	return by
}
