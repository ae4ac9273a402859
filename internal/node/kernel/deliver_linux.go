package kernel

import (
	"context"
	"errors"
	"slices"
)

// mostDelivered bounds the work that one container can cause.
const mostDelivered = 1 << 16

// family reads up to so many of the container's processes. It returns nil once the first has exited.
func (c *Container) family(most int) (*member, error) {
	signal, err := c.stopSignal()
	if err != nil {
		return nil, err
	}
	f := family{id: c.id, signal: signal, room: most}
	if first := f.read(c.first.pid); !c.first.exited() {
		return first, f.err
	}
	return nil, nil
}

// workers returns those that a launcher, as the first process, would fail to stop well.
func (c *Container) workers() ([]*member, error) {
	first, err := c.family(mostDelivered)
	if first == nil || err != nil || first.launcher == notALauncher {
		return nil, err
	}
	return slices.DeleteFunc(first.workers(), func(m *member) bool { return m == first }), nil
}

// Reach is for a first process that is a launcher, and would lose the stop signal
// or exit on it before its workers have. It sends the signal to those workers, and
// returns how many they are. Call AwaitWorkers before the launcher gets its own.
func (c *Container) Reach() (processes int, err error) { return c.send(c.workers) }

// AwaitWorkers returns nil once the processes that crishim signalled have exited.
// If that was an earlier crishim, it waits for those that Reach would signal now.
func (c *Container) AwaitWorkers(ctx context.Context) error {
	c.sending.Lock()
	workers := c.signalled
	c.sending.Unlock()
	if workers == nil {
		workers, _ = c.workers() // with none to be seen, there is nothing to wait for
	}
	for _, worker := range workers {
		_ = worker.use(c.id, func(p *process) error { // it fails for one that has exited, and when ctx ends
			defer context.AfterFunc(ctx, p.close)()
			return p.awaitExit()
		})
	}
	return ctx.Err()
}

// workersAreStopping reports whether a process that crishim has signalled still runs.
func (c *Container) workersAreStopping() bool {
	c.sending.Lock()
	defer c.sending.Unlock()
	return slices.ContainsFunc(c.signalled, func(m *member) bool { return m.use(c.id, func(*process) error { return nil }) == nil })
}

// Deliver sends the stop signal, once each, to the processes that a deaf PID 1
// has kept it from, and returns how many they were.
//
// It goes to the workers. The launchers above them and the helpers beside them
// (tee, tail -f) are spared: they would die of it, and take the container or a pipe
// with them. Where there is no worker, it goes to all that it would end.
//
// After it has returned 0 it may be called again, and then goes only to
// workers: a script may have got as far as starting one. After it has
// signalled a process it does nothing, so what the script runs next is spared.
func (c *Container) Deliver() (processes int, err error) {
	return c.send(func() ([]*member, error) {
		first, err := c.family(mostDelivered)
		if first == nil || err != nil {
			return nil, err
		}
		targets := workersOf(first.children)
		if len(targets) == 0 && !c.looked {
			targets = first.mortals()
		}
		c.looked = true
		return targets, nil
	})
}

// mortals returns the descendants that the signal would end, but for a short sleep
// in the first process's own script, which may be about to set its trap. It returns
// none if one of them means to live through it, or to end in another way.
func (m *member) mortals() (mortals []*member) {
	for other := range m.descendants {
		if other.ignored || other.handlesOnlySigterm() {
			return nil
		}
		if !other.pause || other.parent != m {
			mortals = append(mortals, other)
		}
	}
	return mortals
}

// send signals the targets that it finds, unless it has signalled any before. A Reach and
// a Deliver that come together take turns, so the worker waits for one search and not for two.
func (c *Container) send(find func() ([]*member, error)) (processes int, err error) {
	c.sending.Lock()
	defer c.sending.Unlock()
	if c.signalled != nil {
		return 0, nil
	}
	targets, err := find()
	signal, _ := c.stopSignal() // without it, none is found
	for _, target := range targets {
		if failure := target.use(c.id, func(p *process) error { return p.signal(signal) }); failure == nil {
			c.signalled = append(c.signalled, target)
		} else if !errors.Is(failure, errExited) {
			err = failure
		}
	}
	return len(c.signalled), err
}
