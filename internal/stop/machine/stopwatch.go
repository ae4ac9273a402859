package machine

import "time"

// stopwatch adds up how long a container's preStop hook and its SIGTERM have been held.
type stopwatch struct {
	hook, stop time.Duration
	// since is when the hold that goes on began, and zero if none does. In a pod that ends, it
	// runs on while a caller or crishim is away, since the container has no signal then either.
	since time.Time
	// onHook says that this hold is on the hook.
	onHook bool
}

func (w *stopwatch) start(now time.Time, onHook bool) {
	if w.since.IsZero() {
		w.since, w.onHook = now, onHook
	}
}

func (w *stopwatch) pause(now time.Time) {
	hook, stop := w.read(now)
	*w = stopwatch{hook: hook, stop: stop}
}

func (w stopwatch) read(now time.Time) (hook, stop time.Duration) {
	switch {
	case w.since.IsZero():
		return w.hook, w.stop
	case w.onHook:
		return w.hook + now.Sub(w.since), w.stop
	}
	return w.hook, w.stop + now.Sub(w.since)
}
