package sim

import (
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/crishim/crishim/internal/grace"
)

// kubelet is one pod worker, and the API server's copy of the pod.
type kubelet struct {
	// apiGrace is the deletion's, and watchGrace what crishim's watch has heard of it; -1 for none.
	apiGrace, watchGrace int64
	forceMissed          bool
	wantsKill            bool
	// toRestart names the containers whose probe has failed, or whose image has changed.
	toRestart []string

	// life counts restarts, so that a dead kubelet does nothing more.
	life          int
	busy, offline bool
	postStartOver time.Duration
	aborts        []func()
}

// later runs f after d, unless the kubelet restarts first.
func (w *world) later(d time.Duration, f func()) { w.after(d, w.alive(f)) }

func (w *world) alive(f func()) func() {
	life := w.life
	return func() {
		if w.life == life {
			f()
		}
	}
}

func (w *world) startKubelet() {
	if w.PostStart > 0 {
		w.busy = true
		w.exec(w.containers[0], false, w.alive(func() {
			w.busy, w.postStartOver = false, w.now
			w.work()
		}))
	}
}

func (w *world) delete(seconds int64) {
	if w.apiGrace >= 0 && seconds >= w.apiGrace {
		return
	}
	w.noteDelete(seconds)
	w.apiGrace, w.wantsKill = seconds, true
	w.after(w.WatchLag, func() {
		w.watchGrace = seconds
		w.forceMissed = w.forceMissed || (seconds == 0 && w.machine == nil)
		w.sight()
	})
	w.later(w.KubeletLag, w.work)
}

func (w *world) evict() {
	w.wantsKill = true
	w.work()
}

func (w *world) restartKubelet(pause time.Duration) {
	w.life++
	w.noteKubeletRestart(pause)
	w.busy, w.offline = false, true
	for _, abort := range w.aborts {
		abort()
	}
	w.aborts = nil
	w.later(pause, func() {
		w.offline = false
		w.work()
	})
}

// work kills the pod if that is wanted. Like the kubelet, it takes no notice
// of a shorter grace until it starts again.
func (w *world) work() {
	if w.busy || w.offline {
		return
	}
	if !w.wantsKill {
		w.restartNext()
		return
	}
	w.busy = true
	seconds := w.Grace
	if w.apiGrace >= 0 {
		seconds = max(w.apiGrace, 1)
	}
	w.killAt = min(w.killAt, w.now)
	k := &kill{world: w, by: byPodEnd, seconds: seconds, stopped: map[string]bool{}}
	k.done = k.sandbox
	for _, c := range w.containers {
		if c.running() {
			k.running = append(k.running, c)
		}
	}
	if k.left = len(k.running); k.left == 0 {
		k.sandbox()
	}
	for _, c := range k.running {
		k.hook(c)
	}
}

func (w *world) wantRestart(affected func(name string) bool) {
	for _, c := range w.containers {
		if c.running() && affected(c.Name) && !slices.Contains(w.toRestart, c.Name) {
			w.toRestart = append(w.toRestart, c.Name)
		}
	}
	w.work()
}

// restartNext stops the containers that are to be restarted one after another,
// and then starts them all. If a stop fails, it tries again later.
func (w *world) restartNext() {
	if len(w.toRestart) == 0 {
		return
	}
	w.busy = true
	if i := slices.IndexFunc(w.toRestart, func(name string) bool { return w.named(name).running() }); i >= 0 {
		c := w.named(w.toRestart[i])
		k := &kill{world: w, by: byRestart, seconds: min(w.Grace, 600), stopped: map[string]bool{}, running: []*container{c}, left: 1}
		k.done = func() {
			if k.failed {
				w.retry()
			} else {
				w.restartNext()
			}
		}
		k.hook(c)
		return
	}
	if w.away() {
		w.retry()
		return
	}
	for _, name := range w.toRestart {
		if old := w.named(name); w.apiGrace < 0 {
			w.log("%s starts again", name)
			w.containers[slices.Index(w.containers, old)] = w.create(old.Container, old.attempt+1)
		}
	}
	w.toRestart = nil
	w.tellOfStart()
	w.later(s, func() { // its next relist
		w.busy = false
		w.work()
	})
}

func (w *world) retry() {
	w.later(5*s, func() {
		w.busy = false
		w.work()
	})
}

// kill is one run of the kubelet's killPod, or of its killContainer for a restart.
type kill struct {
	*world
	by      origin
	done    func()
	seconds int64
	running []*container
	stopped map[string]bool
	waiting []func()
	left    int
	failed  bool
}

func (k *kill) hook(c *container) {
	began, next := k.now, false
	k.noteKubeletTurnsTo(c, k.seconds, k.by)
	proceed := k.alive(func() {
		if !next {
			next = true
			k.awaitTurn(c, k.seconds-int64((k.now-began).Seconds()))
		}
	})
	switch c.Hook {
	case "":
		proceed()
		return
	case sleepHook:
		c.hookAt = min(c.hookAt, k.now)
		k.after(c.HookTakes, proceed)
	default:
		k.exec(c, true, proceed)
	}
	k.after(time.Duration(k.seconds)*time.Second, proceed) // which overflows for a huge grace
}

// awaitTurn makes a native sidecar wait for the regular containers, and for
// the one native sidecar after it.
func (k *kill) awaitTurn(c *container, seconds int64) {
	began, next := k.now, false
	proceed := k.alive(func() {
		if !next {
			next = true
			k.stop(c, max(seconds-int64((k.now-began).Seconds()), 2))
		}
	})
	try := func() {
		i := slices.Index(k.containers, c)
		for j, other := range k.containers[:i] {
			awaited := k.by == byPodEnd && isNative(c.Name) && other.Name != debugger && (!isNative(other.Name) || j == i-1)
			absent := !slices.Contains(k.running, other) && (!k.OldKubelet || !isNative(other.Name))
			if awaited && !absent && !k.stopped[other.Name] {
				return
			}
		}
		proceed()
	}
	k.waiting = append(k.waiting, try)
	if try(); !next {
		k.after(time.Duration(seconds)*time.Second, proceed)
	}
}

func (k *kill) stop(c *container, timeout int64) {
	life := k.life
	done := func(code codes.Code) {
		if k.life != life {
			return
		}
		k.stopped[c.Name], k.failed = code == codes.OK, k.failed || code != codes.OK
		for _, try := range k.waiting {
			try()
		}
		if k.left--; k.left == 0 {
			k.done()
		}
	}
	if timeout > grace.MaxSeconds { // its own deadline overflows
		k.after(0, func() { done(codes.DeadlineExceeded) })
		return
	}
	call := k.stopContainer(c, timeout, k.by, done)
	k.after(grace.Duration(timeout)+kubeletPatience, func() {
		if !call.ended {
			k.fail("never late", "the kubelet gives up on its stop of %s", c.id)
		}
	})
	k.aborts = append(k.aborts, func() { k.end(call, codes.Canceled) })
}

func (k *kill) sandbox() {
	life := k.life
	call := k.stopSandbox(func(code codes.Code) {
		if k.life == life && (k.failed || code != codes.OK) {
			k.retry()
		}
	})
	k.aborts = append(k.aborts, func() { k.end(call, codes.Canceled) })
	k.after(2*time.Minute, func() { k.end(call, codes.DeadlineExceeded) })
}
