// Package runner is the shell around the state machine of package machine: it
// turns calls into events, carries out the actions, and saves the state.
package runner

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/rules"
	"github.com/crishim/crishim/internal/stop/machine"
)

// Terminator gives each ending pod an owner. It is safe for concurrent use.
type Terminator struct {
	env     rules.Env
	breaker *proxy.Breaker
	boot    Boot
	has     func(uid string) bool
	// watchBegan is zero if there is no watch.
	watchBegan time.Time

	deadlines *deadlines
	pins      *pins
	early     *earlyExecs
	warned    *lru.Cache[string, struct{}] // about annotations, by UID and text

	lastCall     atomic.Uint64
	hooksRunning atomic.Int64
	frozen       atomic.Bool

	mu     sync.Mutex // never held while an owner's is taken
	owners map[string]*owner
}

// New returns a terminator that is ready to Start, and becomes the listener of env.Pods. watching says that
// the API watch is about to begin. has says whether a pod is this process's, by its UID: any other is left alone.
func New(env rules.Env, breaker *proxy.Breaker, stateDir string, boot Boot, watching bool, has func(uid string) bool) *Terminator {
	t := &Terminator{env: env, breaker: breaker, boot: boot, has: has, pins: newPins(env, boot.Kernel), owners: map[string]*owner{}}
	if watching {
		t.watchBegan = time.Now()
	}
	t.early = &earlyExecs{t: t}
	t.warned, _ = lru.New[string, struct{}](pods.MaxPods) // fails only for a size below 1
	t.deadlines = newDeadlines(stateDir, boot.ID, func(reason string) {
		env.Record(journal.Record{Event: journal.Warning, Rule: machine.SandboxGuard, Reason: reason})
	})
	env.Pods.OnChange(t.changed)
	env.Go(t.pins.run)
	env.Go(func(exiting context.Context) {
		<-exiting.Done()
		t.HandOver()
	})
	return t
}

// Start takes up the endings that an earlier process saved in the state folder, and saves its own there.
func (t *Terminator) Start() {
	t.restore(t.deadlines.path, t.has)
	t.Reconsider()
	t.env.Go(t.deadlines.run)
}

// TakeUp reads the endings that another process saved with SaveTo. They go on
// once their pods are this process's and Reconsider is called.
func (t *Terminator) TakeUp(path string) { t.restore(path, func(string) bool { return true }) }

func (t *Terminator) restore(path string, wanted func(uid string) bool) {
	t.breaker.Do(func() {
		for _, saved := range t.deadlines.saved(path) {
			if wanted(saved.UID) {
				restored, pod := saved.Restore(time.Now(), t.boot.At)
				t.env.Pods.Seed(pod)
				t.with(pod.Sandbox, func(o *owner) { o.live = *restored })
			}
		}
	})
}

// SaveTo saves the endings in another file from now on, and leaves the state folder's to another process.
func (t *Terminator) SaveTo(path string) error { return t.deadlines.moveTo(path) }

// Pods returns the UIDs of the pods that it has any state of.
func (t *Terminator) Pods() (uids []string) {
	for _, o := range t.all() {
		pod, _ := t.env.Pods.Pod(o.sandbox)
		uids = append(uids, pod.UID)
	}
	return uids
}

// InHook reports whether crishim is running a preStop hook, which its exit would cut off.
func (t *Terminator) InHook() bool { return t.hooksRunning.Load() > 0 }

// SaveErr returns why deadlines cannot be saved, or nil if they can.
func (t *Terminator) SaveErr() error { return t.deadlines.lastErr() }

// HandOver leaves every ending as it stands, saved for the next process.
func (t *Terminator) HandOver() {
	t.frozen.Store(true)
	t.deadlines.freeze()
	for _, o := range t.all() {
		o.mu.Lock()
		o.stopTimer()
		o.mu.Unlock()
	}
}

// changed hears that the registry knows more of a sandbox.
func (t *Terminator) changed(sandbox string) {
	pod, _ := t.env.Pods.Pod(sandbox)
	t.pins.follow(sandbox)
	t.early.tell(pod)
	completing := len(pod.API.Finished) > 0 && pod.Annotations[pods.StopOnCompletion] != ""
	t.mu.Lock()
	owned := t.owners[sandbox] != nil
	t.mu.Unlock()
	if owned || (pod.Running() && (pod.Deleted() || completing)) {
		t.dispatch(sandbox, machine.Tick{})
	}
}

func (t *Terminator) dispatch(sandbox string, event machine.Event) {
	t.with(sandbox, func(o *owner) { o.dispatch(event) })
}

// with runs f under the lock of a sandbox's owner, which it creates if need be.
func (t *Terminator) with(sandbox string, f func(*owner)) {
	for done := false; !done; {
		t.mu.Lock()
		o := t.owners[sandbox]
		if o == nil {
			o = &owner{Terminator: t, sandbox: sandbox, waiting: map[machine.CallID]chan verdict{}, workers: map[string]workersGate{}, hookReplies: map[string]proxy.Reply{}}
			o.senses.hearing = map[string]machine.Hearing{}
			t.owners[sandbox] = o
		}
		t.mu.Unlock()
		func() {
			o.mu.Lock()
			defer o.mu.Unlock()
			if done = !o.retired; done {
				f(o)
			}
		}()
	}
}

func (t *Terminator) all() []*owner {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.owners))
}

// Reconsider looks at every pod again, after the configuration has changed.
func (t *Terminator) Reconsider() {
	for _, sandbox := range t.env.Pods.Sandboxes() {
		t.changed(sandbox)
	}
}

// Endings describes the pods that are ending now.
func (t *Terminator) Endings() (endings []machine.Status) {
	for _, o := range t.all() {
		if status := o.describe(); len(status.Containers) > 0 {
			endings = append(endings, status)
		}
	}
	slices.SortFunc(endings, func(a, b machine.Status) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Pod, b.Pod))
	})
	return endings
}

// BadAnnotation is the rule named in warnings about a pod's annotations.
const BadAnnotation = "annotation"

func (t *Terminator) warnOnce(pod pods.Pod, problems []string) {
	for _, problem := range problems {
		if seen, _ := t.warned.ContainsOrAdd(cmp.Or(pod.UID, pod.Sandbox)+problem, struct{}{}); !seen {
			t.env.Record(pod.Stamp(journal.Record{Event: journal.Warning, Rule: BadAnnotation, Code: journal.BadAnnotation, Reason: problem}))
		}
	}
}
