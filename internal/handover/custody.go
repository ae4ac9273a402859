// Package handover lets a new crishim serve at once, while the old one finishes what it has begun.
//
// There is one rule. A pod that is ending at the hand-over, or has a call in flight,
// stays with the old process until that exits. All other pods, and the socket, go to the
// new one. A process passes on the calls for a pod that it does not have, and neither acts on
// that pod nor records it. So no ending is ever moved halfway, unless the old process dies.
package handover

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
)

// Endings is the part of crishim that keeps the state of pods that are ending.
type Endings interface {
	// Pods returns the UIDs of those that it has state of.
	Pods() []string
	// SaveTo saves that state in another file from now on.
	SaveTo(path string) error
	// TakeUp reads what another process saved, and Reconsider acts on it.
	TakeUp(path string)
	Reconsider()
}

// Custody knows which pods this process has. It is safe for concurrent use.
type Custody struct {
	// These do not change once calls flow.
	socket  string
	pods    *pods.Registry
	endings Endings

	// division is read without a lock, since the registry records under its own.
	division atomic.Pointer[division]
	// changing is held while pods pass from one process to another.
	changing sync.Mutex

	mu sync.Mutex // never held across a call, and taken before the registry's lock
	// inFlight counts calls, by the ID or UID that each names.
	inFlight map[string]int

	missedMu sync.Mutex
	// missed is nil but while this process waits for the answer to its request for the pods.
	missed []missedRecord
}

type missedRecord struct {
	journal.Record
	at time.Time
}

// division says who has each pod, by its UID. It does not change.
type division struct {
	// only has all the pods of a process that does not have the socket, and is nil for the one that has.
	only map[string]bool
	// elsewhere has the pods of old processes.
	elsewhere map[string]*Old
	old       []*Old
}

func (d *division) has(uid string) bool {
	return uid == "" || (d.elsewhere[uid] == nil && (d.only == nil || d.only[uid]))
}

// NewCustody returns one for the crishim on socket. It has no pod until Begin.
func NewCustody(socket string) *Custody {
	c := &Custody{socket: socket, inFlight: map[string]int{}}
	c.division.Store(&division{only: map[string]bool{}})
	return c
}

// Wire gives it what a plain relay lacks. Call it before calls flow.
func (c *Custody) Wire(registry *pods.Registry, endings Endings) {
	c.pods, c.endings = registry, endings
}

// Has reports whether this process may act on a pod. Endings must list a pod
// before it asks: then either a hand-over keeps the pod here, or this says no.
func (c *Custody) Has(uid string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.division.Load().has(uid)
}

// Writes reports whether a record is this process's to write.
func (c *Custody) Writes(r journal.Record) bool {
	if c.division.Load().has(r.UID) {
		return true
	}
	c.missedMu.Lock()
	defer c.missedMu.Unlock()
	if c.missed != nil {
		c.missed = append(c.missed, missedRecord{r, time.Now()})
		return false
	}
	return c.division.Load().has(r.UID) // Begin may have come between
}

// Expect keeps the records that Writes refuses, until Begin. Call it just before
// asking for the pods: the old process stops recording a moment before this one hears so.
func (c *Custody) Expect() {
	c.missedMu.Lock()
	defer c.missedMu.Unlock()
	c.missed = []missedRecord{}
}

// Begin takes every pod that none of old has kept. It returns the records that no process has written.
func (c *Custody) Begin(old []*Old) (unwritten []journal.Record) {
	next, handedOver := &division{elsewhere: map[string]*Old{}, old: old}, time.Time{}
	for _, process := range old {
		for _, uid := range process.kept.Pods {
			next.elsewhere[uid] = process
		}
		if process.kept.At.After(handedOver) {
			handedOver = process.kept.At
		}
	}
	c.missedMu.Lock()
	defer c.missedMu.Unlock()
	c.division.Store(next)
	for _, r := range c.missed {
		if r.at.After(handedOver) && next.has(r.UID) {
			unwritten = append(unwritten, r.Record)
		}
	}
	c.missed = nil
	return unwritten
}

// Old returns the old processes that still have pods.
func (c *Custody) Old() []*Old { return c.division.Load().old }

// keepBusy gives up every pod but those that are ending or have a call in flight.
func (c *Custody) keepBusy() map[string]bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	before, kept := c.division.Load(), map[string]bool{}
	if c.endings != nil {
		for _, uid := range c.endings.Pods() {
			kept[uid] = true
		}
	}
	for name := range c.inFlight {
		kept[c.uidOf(name)] = true
	}
	maps.DeleteFunc(kept, func(uid string, _ bool) bool { return uid == "" || !before.has(uid) })
	c.division.Store(&division{only: kept})
	return kept
}

// inherit takes the pods of an old process that has exited, as it last saved them. It may be repeated.
func (c *Custody) inherit(gone *Old) {
	c.changing.Lock()
	defer c.changing.Unlock()
	before := c.division.Load()
	next := &division{elsewhere: maps.Clone(before.elsewhere)}
	maps.DeleteFunc(next.elsewhere, func(_ string, process *Old) bool { return process == gone })
	for _, process := range before.old {
		if process != gone {
			next.old = append(next.old, process)
		}
	}
	if len(next.old) == len(before.old) {
		return
	}
	c.endings.TakeUp(gone.file(deadlinesFile))
	c.division.Store(next)
	c.endings.Reconsider()
	gone.remove()
}
