package kernel

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"
)

// SignalHandlers sends a signal, by its name, to the topmost processes that have a handler for it,
// and returns how many they were. It spares the others, which would drop it or die of it with nothing to show.
func (c *Container) SignalHandlers(name string) (processes int, err error) {
	signal, err := parseSignal(name)
	if err != nil {
		return 0, err
	}
	pids, err := c.members()
	if err != nil {
		return 0, err
	}
	children := map[int][]int{}
	for _, pid := range pids {
		if stat, err := statOf(pid); err == nil {
			children[stat.PPID] = append(children[stat.PPID], pid)
		}
	}
	for queue := []int{c.first.pid}; len(queue) > 0; queue = queue[1:] {
		sent, failure := c.signalIfHandled(queue[0], signal)
		if err = cmp.Or(err, failure); sent {
			processes++
		} else {
			queue = append(queue, children[queue[0]]...)
			delete(children, queue[0])
		}
	}
	return processes, err
}

func (c *Container) signalIfHandled(pid int, signal unix.Signal) (sent bool, err error) {
	p, err := pin(pid, c.id)
	if err != nil {
		return false, nil // it has exited
	}
	defer p.close()
	if s, err := p.status(signal); err != nil || !s.caught {
		return false, nil
	}
	if err = p.signal(signal); errors.Is(err, errExited) {
		return false, nil
	}
	return err == nil, err
}
