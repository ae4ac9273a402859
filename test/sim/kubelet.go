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

	// life counts restarts, so that a dead kubelet does nothing more.
	life          int
	busy, offline bool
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
	if w.PostStartHangs {
		w.busy = true
		app := w.containers[0]
		w.aborts = append(w.aborts, w.exec(app, postStart, w.alive(func() {
			w.busy = false
			w.work()
		})))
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
	w.noteKubeletRestart()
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
	if !w.wantsKill || w.busy || w.offline {
		return
	}
	w.busy = true
	seconds := w.Grace
	if w.apiGrace >= 0 {
		seconds = max(w.apiGrace, 1)
	}
	w.noteKill(seconds)
	k := &kill{world: w, seconds: seconds, stopped: map[string]bool{}}
	for _, c := range w.containers {
		if c.running {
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

// kill is one run of the kubelet's killPod.
type kill struct {
	*world
	seconds int64
	running []*container
	stopped map[string]bool
	waiting []func()
	left    int
	failed  bool
}

func (k *kill) hook(c *container) {
	began, next := k.now, false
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
	case "exec":
		k.aborts = append(k.aborts, k.exec(c, preStop, proceed))
	case "sleep":
		k.after(c.HookTakes, proceed)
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
			awaited := isNative(c.Name) && (!isNative(other.Name) || j == i-1)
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
			k.sandbox()
		}
	}
	if timeout > grace.MaxSeconds { // its own deadline overflows
		k.after(0, func() { done(codes.DeadlineExceeded) })
		return
	}
	call := k.stopContainer(c, timeout, false, done)
	k.aborts = append(k.aborts, func() { k.end(call, codes.Canceled) })
}

func (k *kill) sandbox() {
	life := k.life
	call := k.stopSandbox(func(code codes.Code) {
		if k.life == life && (k.failed || code != codes.OK) {
			k.later(5*time.Second, func() {
				k.busy = false
				k.work()
			})
		}
	})
	k.aborts = append(k.aborts, func() { k.end(call, codes.Canceled) })
	k.after(2*time.Minute, func() { k.end(call, codes.DeadlineExceeded) })
}
