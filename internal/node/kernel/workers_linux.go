package kernel

import (
	"slices"

	"golang.org/x/sys/unix"
)

// This file judges a family: who must get the stop signal, and what keeps it from them.

// hasExitTrap reports whether a shell is bash with an EXIT trap, which has a handler for
// every signal that would end it. No script traps SIGVTALRM. That hides any other trap.
func (m *member) hasExitTrap() bool { return m.launcher == shell && m.catches(unix.SIGVTALRM) }

// hasTrap reports whether a shell's script traps the stop signal. A shell
// has a handler of its own for SIGINT, but a script that traps that traps SIGTERM too.
func (m *member) hasTrap() bool {
	return m.launcher == shell && m.caught && !m.hasExitTrap() && (m.signal != unix.SIGINT || m.catches(unix.SIGTERM))
}

// foreground returns the children for which a shell is waiting, so that no trap can run.
// A child that was started with & has another standard input, and begins with SIGINT ignored.
// One in another process group is a daemon or a job of set -m, which may be in the background with neither sign.
func (m *member) foreground() []*member {
	return slices.DeleteFunc(slices.Clone(m.children), func(child *member) bool {
		const kcmpFile = 0
		differs, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(m.pid), uintptr(child.pid), kcmpFile, 0, 0, 0)
		return errno != 0 || differs != 0 || child.ignores(unix.SIGINT) || child.group != m.group
	})
}

// neglected returns the children that m does nothing to stop. A script with a trap may
// stop its children in its own way, or mean to let a job finish.
func (m *member) neglected() []*member {
	switch {
	case m.hasTrap(), m.listens && (m.launcher == notALauncher || m.launcher == supervisor):
		return nil
	case m.hasExitTrap():
		return m.foreground()
	}
	return m.children
}

// workers returns the processes that must get the signal if m is to stop well:
// m itself if it listens and sees to its children, and otherwise the topmost such below it.
func (m *member) workers() []*member {
	below := workersOf(m.neglected())
	switch {
	case m.launcher == initProcess && !slices.ContainsFunc(below, func(w *member) bool { return w.parent != m }):
		return []*member{m}
	case len(below) == 0 && m.listens && (m.launcher != shell || m.hasTrap() || m.hasExitTrap()):
		return []*member{m}
	}
	return below
}

func workersOf(members []*member) (workers []*member) {
	for _, m := range members {
		workers = append(workers, m.workers()...)
	}
	return workers
}

// handlesOnlySigterm reports whether a program was written for SIGTERM, and is stopped by another signal.
func (m *member) handlesOnlySigterm() bool {
	return m.launcher == notALauncher && !m.listens && m.catches(unix.SIGTERM)
}

// obstacle says what certainly keeps the stop signal from a process that it is
// meant for, if it is sent to m, and returns that process.
func (m *member) obstacle() (Obstacle, *member) {
	if m.handlesOnlySigterm() {
		return OnlySigterm, m
	}
	if m.hasTrap() {
		if waitedFor := m.foreground(); len(waitedFor) > 0 {
			return BehindTrap, waitedFor[0]
		}
		return NoObstacle, nil
	}
	children := m.children
	if m.launcher == shell || m.launcher == notALauncher {
		children = m.neglected()
		if workers := workersOf(children); len(workers) > 0 && m.hasExitTrap() {
			return BehindExitTrap, workers[0]
		} else if len(workers) > 0 {
			return BehindLauncher, workers[0]
		}
	}
	for _, child := range children {
		switch obstacle, worker := child.obstacle(); {
		case obstacle == BehindLauncher && m.launcher == supervisor:
			return BehindSupervisor, worker
		case obstacle == BehindLauncher && m.signalsGroup:
			return NotAwaited, worker
		case obstacle == BehindTrap && m.signalsGroup: // that child has the signal too
		case obstacle != NoObstacle:
			return obstacle, worker
		}
	}
	return NoObstacle, nil
}
