package agent

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/keptlogs"
)

const (
	// healthEvery is how often an agent with nothing to deliver calls, and askEvery how often one whose deliveries are not yet written.
	healthEvery = 10 * time.Second
	askEvery    = 3 * time.Second
	// askLastEvery is askEvery for an agent that has been told to stop.
	askLastEvery = 500 * time.Millisecond
)

// send calls the controller until allRead is closed and the outbox is empty, or ctx ends.
func (a *Agent) send(ctx context.Context, allRead <-chan struct{}) {
	for stopping := false; ctx.Err() == nil && (!stopping || a.Backlog() > 0); {
		more, err := a.exchange(ctx)
		a.troubles.report("the controller cannot be reached, so endings wait on the node", err)
		pause, woken := healthEvery, a.woken
		switch {
		case more || (stopping && a.Backlog() == 0):
			continue
		case stopping:
			pause = askLastEvery
		case err != nil:
			pause, woken = askEvery, nil
		case a.Backlog() > 0:
			pause = askEvery
		}
		select {
		case <-ctx.Done():
		case <-woken:
		case <-allRead:
			stopping, allRead = true, nil
		case <-time.After(pause + rand.N(pause/5)): //nolint:gosec // jitter
		}
	}
}

// exchange makes one call, and reports whether there is more to offer at once.
func (a *Agent) exchange(ctx context.Context) (more bool, err error) {
	offers, waiting := a.place.due()
	a.save() // first, so that the next agent offers the very same
	request := fleet.Request{Health: a.Health(ctx), Waiting: waiting}
	for _, d := range offers {
		if d.Ending != nil {
			d.Ending = new(*d.Ending)
			d.Ending.Node = a.Node // it may have waited under an earlier name, which the controller would refuse
			entries, err := keptlogs.Published(a.StateDir).Of(d.Ending.UID)
			a.troubles.report("logs that are to be published cannot be read", err)
			d.Logs = keptlogs.ForPublishing(entries)
		}
		data, err := json.Marshal(d)
		if err != nil || len(data) > fleet.MaxDeliveryBytes { // the controller drops one that has only its ID
			data, _ = json.Marshal(fleet.Delivery{ID: d.ID})
		}
		request.Deliveries = append(request.Deliveries, data)
	}
	reply, err := a.Deliver(ctx, request)
	if err != nil {
		a.metrics.countWrites(offers, "failed")
		return false, err
	}
	a.metrics.countWrites(a.place.settle(reply), "ok")
	if slices.ContainsFunc(offers, func(d fleet.Delivery) bool { return reply[d.ID] == "" }) { // the controller has no room
		return false, nil
	}
	offers, _ = a.place.due()
	return len(offers) > 0, nil
}
