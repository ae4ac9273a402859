package sim

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
)

// runtime is containerd, and the processes under it.
type runtime struct {
	// containers has the latest run of each, and runs all that there have been.
	containers, runs []*container
	stops, execs     []*work
	// runtimeBack is when its absence ends.
	runtimeBack      time.Duration
	sandboxStoppedAt time.Duration
}

// death is how a container came to exit.
type death int

const (
	alive death = iota
	byItself
	byAccident
	bySigkill
)

// container is one run of one.
type container struct {
	Container
	id      string
	attempt int
	death   death
	// termAt is when the runtime sent SIGTERM, and heardAt when a process heard one.
	startedAt, termAt, heardAt, diedAt time.Duration
	// hookAt is when its preStop hook first began, and hookDoneAt when one first ran to its end.
	hookAt, hookDoneAt time.Duration
	// sentClientsAway says that its drain command has run. It then exits at once on SIGTERM.
	sentClientsAway bool
	history
}

func (c *container) running() bool { return c.death == alive }

// work is a StopContainer or an ExecSync that the runtime is busy with.
type work struct {
	container *container
	finish    func(codes.Code)
}

func (w *world) create(spec Container, attempt int) *container {
	c := &container{
		Container: spec, id: spec.Name, attempt: attempt, history: newHistory(),
		startedAt: w.now, termAt: never, heardAt: never, diedAt: never, hookAt: never, hookDoneAt: never,
	}
	if attempt > 0 {
		c.id = fmt.Sprint(spec.Name, "#", attempt)
	}
	if spec.Down {
		c.death, c.diedAt = byAccident, 0
	} else {
		w.runs = append(w.runs, c)
	}
	return c
}

func (w *world) named(name string) *container {
	return w.containers[slices.IndexFunc(w.containers, func(c *container) bool { return c.Name == name })]
}

// withID returns nil if there has been no such run.
func (w *world) withID(id string) *container {
	if i := slices.IndexFunc(w.runs, func(c *container) bool { return c.id == id }); i >= 0 {
		return w.runs[i]
	}
	return nil
}

func (w *world) away() bool { return w.now < w.runtimeBack }

func (w *world) goAway(length time.Duration) {
	w.runtimeBack = max(w.runtimeBack, w.now+length)
	w.noteOutage(length)
	w.failStops()
	for _, exec := range slices.Clone(w.execs) {
		finish(&w.execs, exec, codes.Unavailable)
	}
}

func (w *world) failStops() {
	for _, stop := range slices.Clone(w.stops) {
		finish(&w.stops, stop, codes.Unavailable)
	}
}

func drop(list *[]*work, item *work) (was bool) {
	was = slices.Contains(*list, item)
	*list = slices.DeleteFunc(*list, func(other *work) bool { return other == item })
	return was
}

func finish(list *[]*work, item *work, code codes.Code) {
	if drop(list, item) {
		item.finish(code)
	}
}

// runtimeStop is containerd's StopContainer. A stop that is cancelled kills nothing.
func (w *world) runtimeStop(c *container, timeout int64, reply func(codes.Code)) (cancel func()) {
	stop := &work{c, reply}
	w.stops = append(w.stops, stop)
	switch wait := time.Duration(timeout) * time.Second; {
	case w.away():
		w.after(0, func() { finish(&w.stops, stop, codes.Unavailable) })
	case !c.running():
		w.after(c.diedAt+c.ReplyLag-w.now, func() { finish(&w.stops, stop, codes.OK) })
	default:
		if wait > 0 && c.termAt == never {
			w.log("%s gets SIGTERM", c.id)
			w.checkTerm(c)
			w.checkProxyDrained(c)
			w.after(0, w.tickForClients)
			if c.termAt = w.now; w.now >= c.DeafUntil {
				w.hear(c)
			}
		}
		w.after(wait, func() {
			if slices.Contains(w.stops, stop) {
				w.kill(c)
			}
		})
	}
	return func() { drop(&w.stops, stop) }
}

// hear is SIGTERM reaching the process that it was meant for.
func (w *world) hear(c *container) {
	if c.heardAt != never {
		w.fail("once", "%s hears a second SIGTERM", c.id)
	}
	if c.heardAt = w.now; c.sentClientsAway {
		w.after(0, func() { w.die(c, byItself) })
	} else if c.Drain >= 0 {
		w.after(c.Drain, func() { w.die(c, byItself) })
	}
}

func (w *world) runtimeStopSandbox() codes.Code {
	if w.away() {
		return codes.Unavailable
	}
	for _, victim := range w.containers {
		w.kill(victim)
	}
	if w.sandboxStoppedAt == 0 {
		w.sandboxStoppedAt = w.now
	}
	return codes.OK
}

func (w *world) kill(c *container) {
	if c.running() {
		w.checkKill(c)
		w.die(c, bySigkill)
	}
}

func (w *world) die(c *container, how death) {
	if !c.running() {
		return
	}
	w.log("%s %s", c.id, map[death]string{byItself: "exits", byAccident: "crashes", bySigkill: "is killed"}[how])
	c.death, c.diedAt = how, w.now
	for _, stop := range w.stops {
		if stop.container == c {
			w.after(c.ReplyLag, func() { finish(&w.stops, stop, codes.OK) })
		}
	}
	for _, exec := range w.execs {
		if exec.container == c {
			w.after(0, func() { finish(&w.execs, exec, codes.Unknown) })
		}
	}
	w.tellOfExit(c)
}

// runtimeExec runs a hook to its end, or to the container's. One that is cancelled is killed.
func (w *world) runtimeExec(c *container, preStop bool, reply func(codes.Code)) (cancel func()) {
	exec, takes := &work{c, reply}, w.PostStart
	w.execs = append(w.execs, exec)
	switch {
	case w.away():
		w.after(0, func() { finish(&w.execs, exec, codes.Unavailable) })
	case !c.running():
		w.after(0, func() { finish(&w.execs, exec, codes.Unknown) })
	default:
		if preStop {
			w.checkHook(c)
			c.hookAt, takes = min(c.hookAt, w.now), c.HookTakes
		}
		w.after(takes, func() {
			if !slices.Contains(w.execs, exec) || !c.running() {
				return
			}
			if preStop {
				c.hookDoneAt = min(c.hookDoneAt, w.now)
			}
			if preStop && c.Hook == quitHook {
				drop(&w.execs, exec)
				w.die(c, byItself)
				reply(codes.OK)
			}
			finish(&w.execs, exec, codes.OK)
		})
	}
	return func() { drop(&w.execs, exec) }
}
