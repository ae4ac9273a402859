package diagnose

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/journal"
)

const (
	// maxOpen is many times the pods of a full node. Past it, the pod that has
	// been silent longest is handed over as it stands.
	maxOpen = 2048
	// maxClosed bounds the pods and containers whose late records are known for repeats.
	maxClosed = 1 << 16
	// linger is how long a pod that is over stays open. The API server learns of
	// an eviction only after the containers have stopped.
	linger = 5 * time.Minute
)

// Options says what a Builder makes of the log.
type Options struct {
	// Now is when the pods that have not ended are judged.
	Now time.Time
	// Since, if set, leaves out what was over before it.
	Since time.Time
	// Around, if set, keeps the restarts nearest to it, and not the latest.
	Around time.Time
	// NoActivity leaves out what containers were doing before a kill, which is most of an ending's size.
	NoActivity bool
}

type podKey struct{ namespace, name, uid string }

// Builder makes Endings from records in the log's order. Its memory does not
// grow with the log.
type Builder struct {
	Options
	visit func(api.Ending)

	open *simplelru.LRU[podKey, *sandbox]
	// lingering has the pods that are over, in the order in which they came to be.
	lingering []podKey
	closed    *simplelru.LRU[uint64, struct{}]
	seed      maphash.Seed
}

// NewBuilder hands each Ending to visit, a few minutes of the log after it is over.
func NewBuilder(options Options, visit func(api.Ending)) *Builder {
	b := &Builder{Options: options, visit: visit, seed: maphash.MakeSeed()}
	b.open, _ = simplelru.NewLRU(maxOpen, b.handOver) // these fail only for a size below 1
	b.closed, _ = simplelru.NewLRU[uint64, struct{}](maxClosed, nil)
	return b
}

// Add takes the next record.
func (b *Builder) Add(r journal.Record) {
	if r.Event == journal.ClockStepped {
		for _, s := range b.open.Values() {
			if !s.over() { // or else it keeps its times, as those do that have been handed over
				s.shift(api.Seconds(r.StepSeconds))
			}
		}
		return
	}
	if b.NoActivity && r.Code != journal.ProbeHangs { // of which a finding tells
		r.Processes = nil
	}
	if r.Pod == "" {
		return
	}
	b.closeDue(r.Time)
	key := podKey{r.Namespace, r.Pod, r.UID}
	if r.ContainerID != "" && b.closed.Contains(maphash.String(b.seed, r.ContainerID)) {
		return // a restarted crishim records the exits that it finds once more
	}
	s, _ := b.open.Get(key)
	if s != nil && s.endsBefore(&r) {
		s.succeeded = true
		b.open.Remove(key)
		s = nil
	}
	if s == nil {
		if isRemoval(&r) || (isAftermath(&r) && b.closed.Contains(maphash.Comparable(b.seed, key))) {
			return
		}
		s = newSandbox(&r, &b.Options, b.closeRun)
		s.resumed = b.closed.Contains(maphash.Comparable(b.seed, key))
		b.open.Add(key, s)
	}
	s.putOffLook(b.Now)
	if s.add(&r); s.settled() && !s.lingering {
		s.lingering, b.lingering = true, append(b.lingering, key)
	}
}

// Flush hands over all pods that are still open, as they stand at Now.
func (b *Builder) Flush() {
	for b.open.Len() > 0 {
		b.open.RemoveOldest()
	}
	b.lingering = nil
}

func (b *Builder) closeDue(now time.Time) {
	for len(b.lingering) > 0 {
		key := b.lingering[0]
		if s, _ := b.open.Peek(key); s != nil && s.lingering {
			if s.settled() && now.Sub(s.last) < linger && len(b.lingering) <= maxOpen {
				return
			}
			if s.lingering = false; s.settled() {
				b.open.Remove(key)
			}
		}
		b.lingering = b.lingering[1:]
	}
}

func (b *Builder) closeRun(id string) { b.closed.Add(maphash.String(b.seed, id), struct{}{}) }

func (b *Builder) handOver(key podKey, s *sandbox) {
	if s.over() {
		b.closed.Add(maphash.Comparable(b.seed, key), struct{}{})
		for _, r := range s.runs {
			b.closeRun(r.ContainerID)
		}
	}
	b.emit(s)
}

// emit uses the sandbox up.
func (b *Builder) emit(s *sandbox) {
	if s.empty() && !s.told {
		return
	}
	if e := s.ending(); !e.End.Before(b.Since) || e.Stuck != nil {
		b.visit(e)
	}
}

// isRemoval reports whether a record is of the clearing away of a dead container.
func isRemoval(r *journal.Record) bool {
	return r.Method == "RemoveContainer" || r.Method == "ContainerStatus" || r.Method == "RemovePodSandbox"
}

// isAftermath reports whether a record can follow a pod's end at any time.
func isAftermath(r *journal.Record) bool {
	return r.ContainerID == "" && r.Event != journal.Finalizers && r.Method != "RunPodSandbox" && !isDeletion(r) && r.Code != journal.CauseSandboxLost
}

func isDeletion(r *journal.Record) bool {
	return r.Event == journal.Deleted || (r.Event == journal.Cause && deletes(r.Code))
}

func deletes(code journal.Code) bool {
	return slices.Contains([]journal.Code{journal.CauseDeleted, journal.CauseEvictionAPI, journal.CauseScheduler, journal.CauseTaint, journal.CauseDeviceTaint}, code)
}
