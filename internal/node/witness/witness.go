// Package witness puts on record why containers die: what the kubelet's calls,
// the API server and the kernel show of it. It only watches. It changes no
// call, and does all that may wait in the background. A stop waits for that for up to stopWaits.
//
// Nothing that a pod or a runtime wrote goes into a record, but for the names of processes and
// volumes. Messages are matched against known phrases, and only a code or a number is kept.
package witness

import (
	"context"
	"io/fs"
	"maps"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/keptlogs"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/rules"
)

// Name is the witness's name as the source of a warning.
const Name = "witness"

const (
	// roundEvery is just under the second at which the kubelet lists sandboxes.
	roundEvery = 900 * time.Millisecond
	sweepEvery = time.Minute
	// keepSpec is how long a pod with no sandbox is remembered after the watch last showed it.
	keepSpec = 10 * time.Minute
	maxSpecs = 2 * pods.MaxPods
)

// Witness is safe for concurrent use. It may ask the registry while it holds
// its lock, so the registry must never call it.
type Witness struct {
	env  rules.Env
	kept keptlogs.Store
	// root is the host's /.
	root      fs.FS
	processes OpenProcesses

	// nextRound is in time since began. Only the round under way uses swept and memory.
	began     time.Time
	nextRound atomic.Int64
	inRound   atomic.Bool
	swept     time.Time
	memory    memoryWatch

	mu   sync.Mutex
	node string
	// runs and teardowns have only what the registry knows, which bounds them.
	runs      map[string]*run      // by container ID
	teardowns map[string]*teardown // by sandbox ID
	specs     map[string]*podSpec  // by UID
}

// New returns a witness that keeps logs under stateDir. Put its Methods before
// every rule, and give SawPod to the watch.
func New(env rules.Env, stateDir string, processes OpenProcesses) *Witness {
	node, _ := os.Hostname() // until the watch tells
	w := &Witness{
		env: env, kept: keptlogs.In(stateDir), root: os.DirFS("/"), processes: processes, began: time.Now(), node: node,
		runs: map[string]*run{}, teardowns: map[string]*teardown{}, specs: map[string]*podSpec{},
	}
	env.Pods.OnKillDue(w.killDue)
	return w
}

func (w *Witness) record(pod pods.Pod, r journal.Record) { w.env.Record(pod.Stamp(r)) }

// roundSoon starts the periodic work if it is due. The kubelet's own polling
// sets the pace, so the witness needs no timer.
func (w *Witness) roundSoon() {
	now := time.Since(w.began)
	if now < time.Duration(w.nextRound.Load()) || !w.inRound.CompareAndSwap(false, true) {
		return
	}
	w.nextRound.Store(int64(now + roundEvery))
	w.env.Go(func(context.Context) {
		defer w.inRound.Store(false)
		w.checkMemory()
		if time.Since(w.swept) >= sweepEvery {
			w.swept = time.Now()
			w.sweep()
			w.kept.Prune()
		}
	})
}

// sweep forgets what the registry has.
func (w *Witness) sweep() {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.runs, func(id string, r *run) bool {
		_, known := w.env.Pods.PodOf(id)
		if !known {
			r.log.Close()
		}
		return !known
	})
	maps.DeleteFunc(w.teardowns, func(id string, _ *teardown) bool {
		_, known := w.env.Pods.Pod(id)
		return !known
	})
	maps.DeleteFunc(w.specs, func(_ string, s *podSpec) bool {
		return (s.gone || (len(s.finalizers) == 0 && time.Since(s.seen) > keepSpec)) && len(w.sandboxesOf(s.pod)) == 0
	})
	// A map keeps the room that its busiest minute needed.
	w.runs, w.teardowns, w.specs = maps.Collect(maps.All(w.runs)), maps.Collect(maps.All(w.teardowns)), maps.Collect(maps.All(w.specs))
}

// sandboxesOf returns all sandboxes with a pod's UID.
func (w *Witness) sandboxesOf(pod pods.Pod) (found []pods.Pod) {
	for _, named := range w.env.Pods.Named(pod.Namespace, pod.Name) {
		if named.UID == pod.UID {
			found = append(found, named)
		}
	}
	return found
}
