package kernel

import (
	"errors"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Deliver sends the stop signal, once each, to the processes that a deaf PID 1
// keeps it from, and returns how many they were. They are among PID 1's
// descendants in the container's cgroup, which exec'd hooks and probes are not.
//
// It goes to the topmost descendants that listen for it, and they see to their
// own children. The shells above them and the helpers beside them (tee, tail -f)
// are spared: they would die of it, and take the container or a pipe with them.
// Only where none listens for it or ignores it does it go to them all, but for
// a short sleep in PID 1's own script, which may be about to set its trap.
//
// After it has returned 0 it may be called again, and then goes only to
// listeners: a script may have got as far as starting its worker. After it has
// signalled a process it does nothing, so what the script runs next is spared.
func (c *Container) Deliver() (processes int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.signalErr != nil || c.delivered {
		return 0, c.signalErr
	}
	f := family{id: c.id, signal: c.signal}
	defer f.close()
	if err := f.addChildrenOf(c.first, 1); err != nil {
		return 0, err
	}
	targets := f.listeners
	if len(targets) == 0 && !f.oneIgnores && !c.looked {
		targets = f.mortals
	}
	c.looked = true
	for _, target := range targets {
		if failure := target.signal(c.signal); failure == nil {
			processes++
		} else if !errors.Is(failure, errExited) {
			err = failure
		}
	}
	c.delivered = processes > 0
	return processes, err
}

// mostPinned bounds the files that one container can make crishim open.
const mostPinned = 1024

// family is PID 1's descendants, down to those that listen for the signal.
type family struct {
	id     string
	signal unix.Signal

	pinned     []*process
	listeners  []*process
	mortals    []*process // the signal ends these; parents come first
	oneIgnores bool
}

func (f *family) addChildrenOf(parent *process, depth int) error {
	children, err := parent.children(f.id, mostPinned-len(f.pinned))
	f.pinned = append(f.pinned, children...)
	if err != nil {
		return err
	}
	for _, child := range children {
		s, err := child.status(f.signal)
		if err != nil {
			continue // it has exited
		}
		waits, _ := child.waitsForSignals()
		switch {
		case s.caught, s.blocked && s.asleep, waits:
			f.listeners = append(f.listeners, child)
			continue
		case s.ignored:
			f.oneIgnores = true
		case depth > 1 || !child.isPause():
			f.mortals = append(f.mortals, child)
		}
		if err := f.addChildrenOf(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (f *family) close() {
	for _, p := range f.pinned {
		p.close()
	}
}

// longestPause tells a script that waits a moment from one that only idles, as
// with sleep 3600. It is the default grace.
const longestPause = 30 * time.Second

// isPause reports whether the process is a sleep of up to longestPause.
func (p *process) isPause() bool {
	line, _ := p.read("cmdline")
	words := strings.Split(strings.TrimSuffix(line, "\x00"), "\x00")
	if len(words) != 2 || !strings.HasSuffix("/"+words[0], "/sleep") {
		return false
	}
	length, err := time.ParseDuration(strings.TrimSuffix(words[1], "s") + "s")
	return err == nil && length <= longestPause
}
