package agent

import (
	"slices"

	"github.com/crishim/crishim/internal/fleet"
)

// maxOutbox bounds the agent's memory while the controller is away. The oldest deliveries make room.
const maxOutbox = 4096

// post needs mu.
func (p *place) post(d fleet.Delivery) {
	if p.Outbox, p.dirty = append(p.Outbox, d), true; len(p.Outbox) > maxOutbox {
		delete(p.taken, p.Outbox[0].ID)
		p.Outbox, p.dropped = slices.Delete(p.Outbox, 0, 1), p.dropped+1
	}
}

func (p *place) backlog() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.Outbox)
}

func (p *place) droppedDeliveries() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.dropped
}

// due returns the next deliveries to offer, and the IDs to ask about.
func (p *place) due() (offers []fleet.Delivery, waiting []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, d := range p.Outbox {
		if p.taken[d.ID] {
			waiting = append(waiting, d.ID)
		} else if len(offers) < fleet.MaxDeliveries {
			offers = append(offers, d)
		}
	}
	return offers, waiting
}

// settle takes the reply to what was due, and returns the deliveries that are written.
func (p *place) settle(reply fleet.Reply) (written []fleet.Delivery) {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.taken)
	p.Outbox = slices.DeleteFunc(p.Outbox, func(d fleet.Delivery) bool {
		switch reply[d.ID] {
		case fleet.Written:
			written = append(written, d)
		case fleet.Dropped:
			p.dropped++
		default:
			p.taken[d.ID] = reply[d.ID] == fleet.Taken
			return false
		}
		p.dirty = true
		return true
	})
	return written
}
