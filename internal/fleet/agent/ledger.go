package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/grace"
)

const (
	ledgerVersion = 1
	maxEntries    = 2048
	// recent is the age up to which an ending gets an Event and is counted. It is also how
	// long the API server keeps an Event, and so how often one is repeated on a pod that runs on.
	recent = time.Hour
)

// ledger knows what has been told of each ending, and what is still to be written.
// It is safe for concurrent use.
type ledger struct {
	path string

	mu sync.Mutex
	stored
	dirty bool
	// dropped counts the writes that were given up.
	dropped int
}

type stored struct {
	Version int `json:"v"`
	// Floor is the end of the latest ending that has left Entries. Older ones are no news.
	Floor   time.Time         `json:"floor"`
	Entries map[string]*entry `json:"entries"`
}

// entry is of a pod that runs on, or of one sandbox that is over.
type entry struct {
	// End and Weight are those of the last account's stamp.
	End    time.Time `json:"end"`
	Weight int       `json:"weight"`
	// Told is the digest of the account that was last printed, and Placed of the
	// last that needs no further write. It is empty if no account was worth keeping.
	Told   string `json:"told"`
	Placed string `json:"placed,omitempty"`
	// LastDeath is the container's ID in the latest restart that was counted.
	LastDeath string `json:"lastDeath,omitempty"`
	// Announced has the time of the finding that each kind last had an Event for.
	Announced map[string]time.Time `json:"announced,omitempty"`
	// HasEvent says that the pod's end has had its one Event.
	HasEvent bool           `json:"hasEvent,omitempty"`
	Notices  []fleet.Notice `json:"notices,omitempty"`

	// unplaced is not saved, since the call log has it.
	unplaced        *api.Ending
	object, notices retry
}

// news is what an account adds to those before it.
type news struct {
	ended  bool
	deaths []api.Termination
}

// openLedger returns an empty one beside any error.
func openLedger(path string, now time.Time) (*ledger, error) {
	l := &ledger{path: path, stored: stored{Version: ledgerVersion, Floor: now.Add(-fleet.Lifetime), Entries: map[string]*entry{}}}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	} else if err != nil {
		return l, err
	}
	var saved stored
	if err := json.Unmarshal(data, &saved); err != nil {
		return l, fmt.Errorf("%s: %w", path, err)
	} else if saved.Version != ledgerVersion {
		return l, fmt.Errorf("%s has version %d, and this agent reads %d", path, saved.Version, ledgerVersion)
	}
	maps.DeleteFunc(saved.Entries, func(_ string, e *entry) bool { return e == nil })
	maps.Copy(l.Entries, saved.Entries)
	l.Floor = saved.Floor
	return l, nil
}

func (l *ledger) save() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.dirty {
		return nil
	}
	data, err := json.Marshal(l.stored)
	if err == nil {
		err = renameio.WriteFile(l.path, data, 0o600, renameio.WithTempDir(filepath.Dir(l.path)))
	}
	l.dirty = err != nil
	return err
}

// enter takes an account of an ending, and reports whether it is to be printed.
func (l *ledger) enter(e api.Ending, now time.Time) (n news, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.Floor.After(now) { // the clock was set back
		l.Floor = now.Add(-recent)
	}
	en, digest := l.entryFor(e), fleet.Digest(e)
	if en == nil {
		return n, false
	}
	if stamp := e.Stamp(); en.Told != "" && stamp.Weight < en.Weight && (e.Over || !e.End.After(en.End)) {
		return n, false // its first records have been rotated away
	}
	if en.unplaced != nil || (en.Placed != digest && (en.Placed != "" || fleet.WorthKeeping(e))) {
		en.unplaced = &e
	}
	if en.Told == digest {
		return n, false
	}
	_, heldUp := en.Announced[api.OnTeardown.Kind()] // so it may be over long after its last exit
	n.ended = e.Over && en.Told == "" && (now.Sub(e.End) < recent || heldUp)
	counted := slices.IndexFunc(e.History, func(death api.Termination) bool { return death.ContainerID == en.LastDeath })
	if slices.ContainsFunc(e.Containers, func(b api.Termination) bool { return b.ContainerID == en.LastDeath }) && counted < 0 {
		counted = len(e.History) - 1 // that death has turned out to be part of the pod's end
	}
	for _, death := range e.History[counted+1:] {
		if en.LastDeath = death.ContainerID; now.Sub(death.Exit) < recent {
			n.deaths = append(n.deaths, death)
		}
	}
	en.announce(e, now)
	en.End, en.Weight, en.Told, l.dirty = e.End, e.Stamp().Weight, digest, true
	l.trim()
	return n, true
}

// entryFor makes none for an account that is not worth telling, or older than what the ledger knows.
func (l *ledger) entryFor(e api.Ending) *entry {
	stamp := e.Stamp()
	key, running := stamp.Pod, l.Entries[stamp.Pod]
	if e.Over {
		key += "@" + e.OverAt.UTC().Format(time.RFC3339Nano)
	}
	if l.Entries[key] == nil {
		if !e.End.After(l.Floor) || !worthTelling(e) {
			return nil
		}
		l.Entries[key] = &entry{}
		if running != nil && stamp.Covers(api.Stamp{Pod: stamp.Pod, End: running.End}) { // the same sandbox is over now
			delete(l.Entries, stamp.Pod)
			running.Told, l.Entries[key] = "", running
		}
	}
	return l.Entries[key]
}

// announce adds a notice if the account has a problem that has had no Event.
func (en *entry) announce(e api.Ending, now time.Time) {
	problems := slices.DeleteFunc(e.Gravest(), func(f api.Finding) bool {
		last, announced := en.Announced[f.Kind]
		switch {
		case f.Kind == api.KindWarning, now.Sub(f.At) >= recent: // the proxy posts those that a pod's owners can act on
			return true
		case e.Over && !f.At.Before(e.Start):
			return announced && !f.At.After(last)
		}
		return announced && f.At.Sub(last) < recent
	})
	if len(problems) == 0 || en.HasEvent {
		return
	}
	if en.Announced == nil {
		en.Announced = map[string]time.Time{}
	}
	for _, f := range problems {
		en.Announced[f.Kind] = grace.Latest(en.Announced[f.Kind], f.At)
	}
	en.Notices, en.HasEvent = append(en.Notices, fleet.NoticeOf(e, problems)), e.Over
}

// trim forgets the oldest entry of a ledger that is full.
func (l *ledger) trim() {
	if len(l.Entries) <= maxEntries {
		return
	}
	key := slices.MinFunc(slices.Collect(maps.Keys(l.Entries)), func(a, b string) int { return l.Entries[a].End.Compare(l.Entries[b].End) })
	l.Floor, l.dropped = grace.Latest(l.Floor, l.Entries[key].End), l.dropped+l.Entries[key].writes()
	delete(l.Entries, key)
}
