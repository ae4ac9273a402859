package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
)

const (
	// These bound the JSON of the deliveries that wait. Any more stay with their agents.
	maxBytes       = 24 << 20
	maxBytesOfNode = 2 << 20
	// maxFinished is how many results are remembered. An agent that asks too late offers its delivery again.
	maxFinished = 30000
	// maxClockLead is how far in the future an ending may be. One beyond that would never expire, or make room.
	maxClockLead = time.Hour
)

// ErrOtherNode is for a request with an ending that its sender's node did not have.
var ErrOtherNode = errors.New("an agent may speak only for its own node")

// key keeps the IDs of one node from meaning another's deliveries.
type key struct{ node, id string }

// item is a delivery that waits. Only the worker of its workload changes it.
type item struct {
	fleet.Delivery
	node  string
	bytes int
	since time.Time
}

// line is the items of one kind and workload.
type line struct {
	workload
	events bool
}

// inbox is safe for concurrent use.
type inbox struct {
	mu          sync.Mutex
	lines       map[line][]*item
	waiting     map[key]bool
	finished    *simplelru.LRU[key, fleet.Progress]
	bytes       int
	bytesOfNode map[string]int
}

func newInbox() *inbox {
	finished, _ := simplelru.NewLRU[key, fleet.Progress](maxFinished, nil) // it fails only for a size below 1
	return &inbox{lines: map[line][]*item{}, waiting: map[key]bool{}, finished: finished, bytesOfNode: map[string]int{}}
}

// Take accepts what a node's agent offers, as far as there is room, and tells it how far its deliveries are.
func (s *Store) Take(ctx context.Context, node string, request fleet.Request) (fleet.Reply, error) {
	reply := fleet.Reply{}
	for _, data := range request.Deliveries {
		it := &item{node: node, bytes: len(data), since: time.Now()}
		err := json.Unmarshal(data, &it.Delivery)
		if it.Ending != nil && it.Ending.Node != node {
			return nil, fmt.Errorf("%w, which is %s", ErrOtherNode, node)
		}
		if err := errors.Join(err, it.check()); err != nil {
			s.log.Info("a delivery is dropped", "node", node, "reason", err.Error())
			reply[it.ID] = fleet.Dropped
			continue
		}
		if request.Waiting = append(request.Waiting, it.ID); s.inbox.progress(key{node, it.ID}) != "" {
			continue
		}
		if it.Ending != nil {
			if err := s.objects.findWorkload(ctx, it.Ending); err != nil {
				return nil, err
			}
		}
		to := it.line()
		if !s.inbox.add(to, it) {
			break // so that a later account of a pod does not pass this one
		}
		if to.events {
			s.events.add(ctx, to.workload)
		} else {
			s.endings.add(ctx, to.workload)
		}
	}
	for _, id := range request.Waiting {
		if progress := s.inbox.progress(key{node, id}); progress != "" {
			reply[id] = progress
		}
	}
	return reply, nil
}

func (it *item) line() line {
	if it.Notice != nil {
		return line{workload{it.Notice.Namespace, it.Notice.Workload}, true}
	}
	return line{workload{it.Ending.Namespace, it.Ending.Workload}, false}
}

func (it *item) check() error {
	const maxID = 32
	switch {
	case (it.Ending == nil) == (it.Notice == nil) || it.ID == "" || len(it.ID) > maxID:
		return errors.New("it is neither an ending nor an Event")
	case it.bytes > fleet.MaxDeliveryBytes:
		return errors.New("it is too large")
	case len(validation.IsDNS1123Label(it.line().Namespace)) > 0:
		return errors.New("it has no valid namespace")
	case it.Ending != nil && time.Until(it.Ending.End) > maxClockLead:
		return errors.New("it ends in the future; see to the node's clock")
	case it.Ending != nil && it.Ending.Version != api.Version:
		return errors.New("it is of another version of crishim")
	}
	return nil
}

func (b *inbox) progress(k key) fleet.Progress {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting[k] {
		return fleet.Taken
	}
	progress, _ := b.finished.Peek(k)
	return progress
}

func (b *inbox) add(to line, it *item) (hadRoom bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bytes+it.bytes > maxBytes || b.bytesOfNode[it.node]+it.bytes > maxBytesOfNode {
		return false
	}
	b.lines[to], b.waiting[key{it.node, it.ID}] = append(b.lines[to], it), true
	b.bytes, b.bytesOfNode[it.node] = b.bytes+it.bytes, b.bytesOfNode[it.node]+it.bytes
	return true
}

// items returns those of a line, oldest first.
func (b *inbox) items(of line) []*item {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.lines[of])
}

// finish removes the first items of a line.
func (b *inbox) finish(of line, count int, progress fleet.Progress) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, it := range b.lines[of][:count] {
		delete(b.waiting, key{it.node, it.ID})
		b.finished.Add(key{it.node, it.ID}, progress)
		if b.bytes, b.bytesOfNode[it.node] = b.bytes-it.bytes, b.bytesOfNode[it.node]-it.bytes; b.bytesOfNode[it.node] == 0 {
			delete(b.bytesOfNode, it.node)
		}
	}
	if b.lines[of] = slices.Delete(b.lines[of], 0, count); len(b.lines[of]) == 0 {
		delete(b.lines, of)
	}
}
