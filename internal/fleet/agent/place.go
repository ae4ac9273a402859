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
	"github.com/crishim/crishim/internal/report"
)

const (
	placeVersion = 1
	placeFile    = "place.json"
	// ledgerFile is where agents that wrote to the API server themselves kept their place.
	ledgerFile = "ledger.json"
	maxEntries = 2048
	// recent is the age up to which an ending gets an Event and is counted. It is also how
	// long the API server keeps an Event, and so how often one is repeated on a pod that runs on.
	recent = time.Hour
)

// place knows what has been told of each ending, and what is still to be delivered.
// It is safe for concurrent use.
type place struct {
	dir string

	mu sync.Mutex
	stored
	dirty bool
	// taken has the IDs that the controller has said it holds.
	taken map[string]bool
	// dropped counts the deliveries that were given up.
	dropped int
}

type stored struct {
	Version int `json:"v"`
	// Floor is the end of the latest ending that has left Entries. Older ones are no news.
	Floor   time.Time         `json:"floor"`
	Entries map[string]*entry `json:"entries"`
	// Outbox has the deliveries that are not yet written, oldest first.
	Outbox []fleet.Delivery `json:"outbox,omitempty"`
}

// entry is of a pod that runs on, or of one sandbox that is over.
type entry struct {
	// End and Weight are those of the last account's stamp.
	End    time.Time `json:"end"`
	Weight int       `json:"weight"`
	// Told is the digest of the account that was last printed, and Sent of the last that
	// went into the outbox. Counts is what that one added to its workload's summary.
	Told   string     `json:"told"`
	Sent   string     `json:"sent,omitempty"`
	Counts api.Counts `json:"counts,omitempty"`
	// LastDeath is the container's ID in the latest restart that was counted.
	LastDeath string `json:"lastDeath,omitempty"`
	// Announced has the time of the finding that each kind last had an Event for.
	Announced map[string]time.Time `json:"announced,omitempty"`
	// HasEvent says that the pod's end has had its one Event.
	HasEvent bool `json:"hasEvent,omitempty"`
}

// news is what an account adds to those before it.
type news struct {
	ended  bool
	deaths []api.Termination
	// delivers says that the outbox has more.
	delivers bool
}

// openPlace returns an empty one beside any error.
func openPlace(dir string, now time.Time) (*place, error) {
	p := &place{dir: dir, taken: map[string]bool{}, stored: stored{Version: placeVersion, Floor: now.Add(-fleet.Lifetime), Entries: map[string]*entry{}}}
	// A ledger is the newer of the two, since the first save removes it. Its entries are a place's, with their Events in them.
	path := filepath.Join(dir, ledgerFile)
	data, err := os.ReadFile(path)
	if p.dirty = err == nil; err != nil {
		path = filepath.Join(dir, placeFile)
		data, err = os.ReadFile(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return p, nil
	} else if err != nil {
		return p, err
	}
	var saved struct {
		stored
		Entries map[string]struct {
			entry
			Notices []fleet.Notice `json:"notices"`
		} `json:"entries"`
	}
	if err := json.Unmarshal(data, &saved); err != nil {
		return p, fmt.Errorf("%s: %w", path, err)
	} else if saved.Version != placeVersion {
		return p, fmt.Errorf("%s has version %d, and this agent reads %d", path, saved.Version, placeVersion)
	}
	p.Floor, p.Outbox = saved.Floor, saved.Outbox
	for key, en := range saved.Entries {
		p.Entries[key] = &en.entry
		for _, notice := range en.Notices {
			p.post(fleet.Delivery{ID: api.Hash(notice.Namespace, notice.Name), Notice: &notice})
		}
	}
	return p, nil
}

func (p *place) save() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.dirty {
		return nil
	}
	data, err := json.Marshal(p.stored)
	if err == nil {
		err = renameio.WriteFile(filepath.Join(p.dir, placeFile), data, 0o600, renameio.WithTempDir(p.dir))
	}
	if p.dirty = err != nil; err == nil {
		err = os.RemoveAll(filepath.Join(p.dir, ledgerFile))
	}
	return err
}

// enter takes an account of an ending, and reports whether it is to be printed.
func (p *place) enter(e api.Ending, now time.Time) (n news, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Floor.After(now) { // the clock was set back
		p.Floor = now.Add(-recent)
	}
	en, digest := p.entryFor(e), fleet.Digest(e)
	if en == nil {
		return n, false
	}
	if stamp := e.Stamp(); en.Told != "" && stamp.Weight < en.Weight && (e.Over || !e.End.After(en.End)) {
		return n, false // its first records have been rotated away
	}
	if n.delivers = en.Sent != digest; n.delivers {
		p.deliver(en, e, digest)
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
	if notice := en.announce(e, now); notice != nil {
		p.post(fleet.Delivery{ID: api.Hash(notice.Namespace, notice.Name), Notice: notice})
	}
	en.End, en.Weight, en.Told, p.dirty = e.End, e.Stamp().Weight, digest, true
	p.trim()
	return n, true
}

// deliver puts an account into the outbox. Its ID is the same if a later agent comes to the same account.
func (p *place) deliver(en *entry, e api.Ending, digest string) {
	before, counts := en.Counts, report.CountsOf(e)
	if e.Stamp().Weight < en.Weight { // what has been rotated away did happen
		for name, count := range before {
			before[name] = min(count, counts[name])
		}
	}
	p.post(fleet.Delivery{ID: api.Hash(e.Stamp().Pod, e.OverAt.UnixNano(), en.Sent, digest), Ending: &e, Before: before})
	en.Sent, en.Counts = digest, counts
}

// entryFor makes none for an account that is not worth telling, or older than what the place knows.
func (p *place) entryFor(e api.Ending) *entry {
	stamp := e.Stamp()
	key, running := stamp.Pod, p.Entries[stamp.Pod]
	if e.Over {
		key += "@" + e.OverAt.UTC().Format(time.RFC3339Nano)
	}
	if p.Entries[key] == nil {
		if !e.End.After(p.Floor) || !worthTelling(e) {
			return nil
		}
		p.Entries[key] = &entry{}
		if running != nil && stamp.Covers(api.Stamp{Pod: stamp.Pod, End: running.End}) { // the same sandbox is over now
			delete(p.Entries, stamp.Pod)
			running.Told, running.Sent, p.Entries[key] = "", "", running
		}
	}
	return p.Entries[key]
}

// announce returns a notice if the account has a problem that has had no Event.
func (en *entry) announce(e api.Ending, now time.Time) *fleet.Notice {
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
		return nil
	}
	if en.Announced == nil {
		en.Announced = map[string]time.Time{}
	}
	for _, f := range problems {
		en.Announced[f.Kind] = grace.Latest(en.Announced[f.Kind], f.At)
	}
	en.HasEvent = e.Over
	return new(fleet.NoticeOf(e, problems))
}

// trim forgets the oldest entry of a place that is full.
func (p *place) trim() {
	if len(p.Entries) <= maxEntries {
		return
	}
	key := slices.MinFunc(slices.Collect(maps.Keys(p.Entries)), func(a, b string) int { return p.Entries[a].End.Compare(p.Entries[b].End) })
	p.Floor = grace.Latest(p.Floor, p.Entries[key].End)
	delete(p.Entries, key)
}
