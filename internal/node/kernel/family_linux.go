package kernel

import (
	"errors"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// family is a container's first process and its descendants in the container's
// cgroup, which exec'd hooks and probes are not. It holds no file open.
type family struct {
	id     string
	signal unix.Signal
	// room is how many more processes may be read.
	room int
	// err says why some are missing.
	err error
}

var errTooMany = errors.New("the container has too many processes to look through")

// member is one process, as it was when it was read.
type member struct {
	identity
	status
	launcher launcher
	// signalsGroup says that it is an init which passes a signal to its grandchildren too.
	signalsGroup bool
	// listens says that it has a handler for the stop signal, or waits for it.
	listens bool
	// pause says that it is a sleep of up to longestPause.
	pause    bool
	parent   *member
	children []*member
}

// identity tells a process from a later one with its PID.
type identity struct {
	pid     int
	started string
}

// read returns a process with those below it, down to the programs that listen for the signal.
func (f *family) read(pid int) *member {
	if f.room--; f.room < 0 {
		f.err = errTooMany
		return nil
	}
	m, children := f.readOne(pid)
	for _, pid := range children {
		if child := f.read(pid); child != nil {
			child.parent, m.children = m, append(m.children, child)
		}
	}
	return m
}

func (f *family) readOne(pid int) (m *member, children []int) {
	p, err := pin(pid, f.id)
	if err != nil {
		return nil, nil
	}
	defer p.close()
	s, err := p.status(f.signal)
	if err != nil {
		return nil, nil
	}
	line, _ := p.read("cmdline")
	words := strings.Split(strings.TrimRight(line, "\x00"), "\x00")
	waits, _ := p.waitsForSignals()
	m = &member{
		identity: p.identity(), status: s, launcher: launcherOf(words), signalsGroup: signalsGroup(words), pause: isPause(words),
	}
	// A shell blocks signals for a moment as it forks. Any other program that does may read them from a signalfd.
	m.listens = s.caught || waits || s.blocked && (s.asleep || m.launcher == notALauncher)
	if m.launcher == notALauncher && m.listens {
		return m, nil
	}
	if s.oneThread { // to list a process's threads costs as much as all the rest
		children, err = p.childrenOf(strconv.Itoa(pid))
	} else {
		children, err = p.children()
	}
	if err != nil {
		f.err = err
	}
	return m, children
}

func (p *process) identity() identity {
	const startTime = 19 // of the fields that follow the name
	id := identity{pid: p.pid}
	if fields := p.statFields("stat"); len(fields) > startTime {
		id.started = strings.Clone(fields[startTime])
	}
	return id
}

// use calls f with the process, unless that has exited.
func (i identity) use(container string, f func(*process) error) error {
	p, err := pin(i.pid, container)
	if err != nil {
		return errExited
	}
	defer p.close()
	if p.identity() != i {
		return errExited
	}
	return f(p)
}

// longestPause tells a script that waits a moment from one that only idles, as
// with sleep 3600. It is the default grace.
const longestPause = 30 * time.Second

func isPause(words []string) bool {
	if len(words) != 2 || path.Base(words[0]) != "sleep" {
		return false
	}
	seconds, err := strconv.ParseFloat(strings.TrimSuffix(words[1], "s"), 64)
	return err == nil && seconds <= longestPause.Seconds()
}

// descendants yields parents before their children.
func (m *member) descendants(yield func(*member) bool) { m.walk(yield) }

func (m *member) walk(yield func(*member) bool) bool {
	for _, child := range m.children {
		if !yield(child) || !child.walk(yield) {
			return false
		}
	}
	return true
}
