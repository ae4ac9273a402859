package machine

import (
	"time"

	"github.com/crishim/crishim/internal/grace"
)

// Kills says when each container that has had its stop signal will be killed: by a stop
// that is in flight, or by one that crishim will make at an earlier deadline.
func (m *Machine) Kills(facts Facts) (kills map[string]time.Time) {
	v := m.viewOf(facts)
	for c := range v.containers {
		if !c.alive() || c.phase != signalled {
			continue
		}
		at := v.expiry(c)
		if d := v.deadline(c); c.driven() && v.Rules.On(c.ruleOfOwnStop(d)) {
			at = grace.Earliest(at, d.kill)
		}
		if kills == nil {
			kills = map[string]time.Time{}
		}
		if !at.IsZero() {
			kills[c.ID] = at
		}
	}
	return kills
}
