package runner

import (
	"slices"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/kernel"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/order"
	"github.com/crishim/crishim/internal/stop/machine"
)

// portOwners has the containers that listen on each kernel.Port, by its Socket.
type portOwners map[uint32][]pods.Container

// tally sums up the looks at one pod's traffic.
type tally struct {
	owners portOwners
	ports  []kernel.Port

	lastRequest, lastWork, lastActivity time.Time
	refused, cut                        int64
}

func newTally() *tally { return &tally{lastWork: time.Now(), lastActivity: time.Now()} }

// add takes in a look that began at seenUpTo, and returns what the machine is to know.
func (t *tally) add(found kernel.Traffic, plan order.Plan, seenUpTo time.Time) machine.Traffic {
	now := time.Now()
	if found.Arrived {
		t.lastRequest = now
	}
	if found.Work {
		t.lastWork = now
	}
	if found.Work || found.Chatter {
		t.lastActivity = now
	}
	t.refused, t.cut, t.ports = t.refused+found.Refused, t.cut+found.Cut, found.Ports
	seen := machine.Traffic{QuietFor: max(seenUpTo.Sub(t.lastActivity), 0), NoWorkFor: max(seenUpTo.Sub(t.lastWork), 0)}
	seen.UnderWay = found.Work || found.Chatter
	for _, port := range found.Ports {
		owners := t.owners[port.Socket]
		// A sidecar that cannot reach the app fails its request. An app that cannot reach a sidecar may not.
		if len(owners) == 1 && plan.Sidecar(owners[0].Name) {
			t.refused += port.Failed
		}
		for _, c := range owners {
			if port.HasClients {
				seen.InUse = append(seen.InUse, c.ID)
			}
			if port.Stranded {
				seen.Stranded = append(seen.Stranded, c.ID)
			}
		}
	}
	return seen
}

// record has losses only for a deleted pod, since no drain could save those of any other.
func (t *tally) record(deleted bool) journal.Record {
	record := journal.Record{Event: journal.Traffic}
	if deleted {
		record.Count, record.Cut, record.LastRequest = t.refused, t.cut, t.lastRequest
	}
	if record.Count+record.Cut > 0 {
		record.Code = journal.RequestsLost
	}
	for _, port := range t.ports {
		for _, c := range t.owners[port.Socket] {
			// A port that nobody has used may be waiting for outside clients.
			if (port.HasClients || !port.UsedInside) && !slices.Contains(record.TakeRequests, c.Name) {
				record.TakeRequests = append(record.TakeRequests, c.Name)
			}
		}
	}
	return record
}
