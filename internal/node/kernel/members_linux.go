package kernel

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// maxMembers bounds the processes of one container that are looked at.
const maxMembers = 2048

// members lists the processes in the container's cgroup. Those of hooks and probes are among
// them, although they are not the first process's descendants.
func (c *Container) members() (pids []int, err error) {
	cgroups, err := c.first.read("cgroup")
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(cgroups) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3) // number, controllers, path
		if len(fields) < 3 || !strings.Contains(fields[2], c.id) {
			continue
		}
		// Beside cgroup v1, the hierarchy of v2 is in "unified".
		for _, hierarchy := range []string{strings.TrimPrefix(fields[1], "name="), "unified"} {
			if pids, err := readPIDs(filepath.Join("/sys/fs/cgroup", hierarchy, fields[2], "cgroup.procs")); err == nil {
				return pids, nil
			}
		}
	}
	return nil, errors.New("the container's cgroup is not under /sys/fs/cgroup")
}

func readPIDs(path string) (pids []int, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	for len(pids) < maxMembers && lines.Scan() {
		pid, _ := strconv.Atoi(lines.Text())
		pids = append(pids, pid)
	}
	return pids, lines.Err()
}

func statOf(pid int) (procfs.ProcStat, error) {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return p.Stat()
}

// ageOf returns how long ago a process began.
func ageOf(stat procfs.ProcStat) time.Duration {
	const tick = 10 * time.Millisecond
	var up unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &up) // which fails only for a bad pointer
	return time.Duration(up.Nano()) - time.Duration(stat.Starttime)*tick
}

// cpuTimeOf reads the clock of clock_getcpuclockid(3). Unlike /proc, it counts in nanoseconds.
func cpuTimeOf(pid int) (time.Duration, error) {
	const allThreads = 2
	var used unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|allThreads), &used)
	return time.Duration(used.Nano()), err
}

// openFile is one file descriptor of a process. Mount tells a socket or a pipe from other files.
type openFile struct {
	fd, mount int
	inode     uint64
	readOnly  bool
}

// openFileOf reads /proc/PID/fdinfo. To list another user's /proc/PID/fd would take one more capability.
func openFileOf(pid, fd int) (f openFile, err error) {
	info, err := os.Open(fmt.Sprintf("/proc/%d/fdinfo/%d", pid, fd))
	if err != nil {
		return f, err
	}
	defer info.Close()
	var head [128]byte
	size, err := info.Read(head[:])
	if err != nil {
		return f, err
	}
	var position, flags int64
	if _, err := fmt.Sscanf(string(head[:size]), "pos: %d\nflags: %o\nmnt_id: %d\nino: %d", &position, &flags, &f.mount, &f.inode); err != nil {
		return f, errOldKernel
	}
	f.fd, f.readOnly = fd, flags&unix.O_ACCMODE == unix.O_RDONLY
	return f, nil
}

var (
	errOldKernel = errors.New("the kernel does not say which sockets and pipes a process has, which takes Linux 5.14")
	errNoPtrace  = errors.New("crishim may not see the sockets and pipes of the container's processes, which takes CAP_SYS_PTRACE and Linux 5.14")
	errOutOfTime = errors.New("its processes and connections could not all be read in time")
)

// openFilesOf returns those of a process's files that are on one mount.
func openFilesOf(pid, mount int, limit *budget) (files []openFile, err error) {
	dir, err := os.Open(fmt.Sprintf("/proc/%d/fdinfo", pid))
	if errors.Is(err, os.ErrPermission) {
		return nil, errNoPtrace
	} else if err != nil {
		return nil, nil // it has exited
	}
	defer dir.Close()
	for {
		const batch = 64
		names, _ := dir.Readdirnames(batch)
		if len(names) == 0 {
			return files, nil
		}
		for _, name := range names {
			if limit.spent() {
				return files, errOutOfTime
			}
			fd, _ := strconv.Atoi(name)
			switch f, err := openFileOf(pid, fd); {
			case errors.Is(err, errOldKernel):
				return nil, err
			case errors.Is(err, os.ErrPermission):
				return nil, errNoPtrace
			case err == nil && f.mount == mount:
				files = append(files, f)
			}
		}
	}
}

// mountOf returns the mount of a new pair of files, and closes them. The kernel
// has one mount for all sockets, and one for all pipes.
func mountOf(fds [2]int, err error) (int, error) {
	if err != nil {
		return 0, err
	}
	defer unix.Close(fds[0])
	defer unix.Close(fds[1])
	f, err := openFileOf(os.Getpid(), fds[0])
	return f.mount, err
}

func socketMount() (int, error) {
	return mountOf(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
}

func pipeMount() (int, error) {
	var fds [2]int
	err := unix.Pipe2(fds[:], unix.O_CLOEXEC)
	return mountOf(fds, err)
}
