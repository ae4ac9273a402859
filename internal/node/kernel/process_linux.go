package kernel

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

var errExited = errors.New("the process has exited")

// process is pinned by a pidfd, which never comes to mean another process as
// its PID may.
type process struct {
	pid   int
	pidfd *os.File
}

// pin fails unless pid is a running process in the cgroup of the container or
// sandbox with that ID.
func pin(pid int, id string) (*process, error) {
	if pid <= 0 || id == "" {
		return nil, errors.New("the runtime names no process")
	}
	fd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ESRCH) {
		return nil, errors.New("the process has exited, or is in another PID namespace than crishim")
	} else if err != nil {
		return nil, fmt.Errorf("open a pidfd: %w", err)
	}
	// Go's poller takes a file only if it does not block.
	err = unix.SetNonblock(fd, true)
	p := &process{pid: pid, pidfd: os.NewFile(uintptr(fd), "pidfd")}
	if err == nil {
		err = p.belongsTo(id)
	}
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

var procIsOurs = sync.OnceValue(func() bool {
	self, _ := os.Readlink("/proc/self")
	return self == strconv.Itoa(os.Getpid())
})

func (p *process) belongsTo(id string) error {
	if !procIsOurs() {
		return errors.New("/proc is not that of crishim's PID namespace")
	}
	cgroups, err := p.read("cgroup")
	if err == nil && !strings.Contains(cgroups, id) {
		err = errors.New("the process that the runtime names is not in the container's cgroup")
	}
	return err
}

func (p *process) close() { _ = p.pidfd.Close() }

func (p *process) path(name string) string { return fmt.Sprintf("/proc/%d/%s", p.pid, name) }

// read returns a file of /proc/PID. It was this process's if the process still
// runs afterwards.
func (p *process) read(name string) (string, error) {
	text, err := readProcFile(p.path(name))
	if p.exited() {
		return "", errExited
	}
	return text, err
}

// readProcFile is os.ReadFile with under half the system calls. A worker's signal may wait for thousands of these.
func readProcFile(path string) (string, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", &os.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	var text strings.Builder
	var chunk [4096]byte
	for {
		size, err := unix.Read(fd, chunk[:])
		if size <= 0 {
			return text.String(), os.NewSyscallError("read", err)
		}
		text.Write(chunk[:size])
	}
}

// use calls f with the pidfd, unless that is closed.
func (p *process) use(f func(fd int) error) error {
	raw, err := p.pidfd.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = f(int(fd)) }); closed != nil {
		return closed
	}
	return err
}

func readable(fd uintptr) bool {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return ready > 0
		}
	}
}

// exited is also true of a process that was closed.
func (p *process) exited() bool {
	exited := true
	_ = p.use(func(fd int) error {
		exited = readable(uintptr(fd))
		return nil
	})
	return exited
}

// awaitExit waits in Go's poller, and so takes no thread. It fails on close.
func (p *process) awaitExit() error {
	raw, err := p.pidfd.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Read(readable)
}

func (p *process) signal(signal unix.Signal) error {
	err := p.use(func(fd int) error { return unix.PidfdSendSignal(fd, signal, nil, 0) })
	switch {
	case errors.Is(err, unix.ESRCH):
		return errExited
	case errors.Is(err, unix.EPERM):
		return errors.New("crishim may not signal the container's processes, which takes CAP_KILL")
	}
	return err
}

// children returns the PIDs of the process's children.
func (p *process) children() ([]int, error) {
	threads, _ := os.ReadDir(p.path("task")) // a process that has exited has none
	var ids []string
	for _, thread := range threads {
		ids = append(ids, thread.Name())
	}
	return p.childrenOf(ids...)
}

// childrenOf returns those that some of its threads have started.
func (p *process) childrenOf(threads ...string) (pids []int, err error) {
	for _, thread := range threads {
		text, err := p.read("task/" + thread + "/children") // a thread that has ended has none
		if errors.Is(err, os.ErrNotExist) && thread == strconv.Itoa(p.pid) {
			return nil, errors.New("the kernel does not list a process's children, which takes CONFIG_PROC_CHILDREN")
		}
		for field := range strings.FieldsSeq(text) {
			pid, _ := strconv.Atoi(field)
			pids = append(pids, pid)
		}
	}
	return pids, nil
}

// statFields returns what follows the name in a stat file. The name, in brackets, may have any text.
func (p *process) statFields(name string) []string {
	stat, _ := p.read(name)
	return strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
}
