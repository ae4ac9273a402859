package kernel

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// A server opens its listeners early, in its first processes, so the search for them can be short.
const (
	mostHolders     = 64
	mostDescriptors = 2048
)

// descriptorInfo matches a file of /proc/PID/fdinfo, from Linux 5.14 on. /proc/PID/fd
// would say the same on any kernel, but only to the process's own user.
var descriptorInfo = regexp.MustCompile(`\nmnt_id:\s*(\d+)\nino:\s*(\d+)\n`)

var errNoInodes = errors.New("the kernel does not show a process's sockets, which takes Linux 5.14")

// Holds returns those of the sockets, named by their inodes, that a process of the container has open.
func (c *Container) Holds(sockets []uint32) (held []uint32, err error) {
	socketMount, err := socketMountID()
	if err != nil {
		return nil, err
	}
	processes, budget := []*process{c.first}, mostDescriptors
	defer func() {
		for _, p := range processes[1:] {
			p.close()
		}
	}()
	for i := 0; i < len(processes) && len(held) < len(sockets) && budget > 0; i++ {
		p := processes[i]
		descriptors, err := firstDescriptors(p, budget)
		if err != nil && i == 0 {
			return nil, denied(err, "see the container's sockets", "CAP_SYS_PTRACE")
		}
		budget -= len(descriptors)
		for _, descriptor := range descriptors {
			info, _ := os.ReadFile(p.path("fdinfo/" + descriptor))
			if match := descriptorInfo.FindSubmatch(info); match != nil && string(match[1]) == socketMount {
				inode, _ := strconv.ParseUint(string(match[2]), 10, 32)
				if slices.Contains(sockets, uint32(inode)) && !slices.Contains(held, uint32(inode)) {
					held = append(held, uint32(inode))
				}
			}
		}
		children, _ := p.children()
		for _, pid := range children[:min(len(children), mostHolders-len(processes))] {
			if child, err := pin(pid, c.id); err == nil {
				processes = append(processes, child)
			}
		}
	}
	if c.first.exited() && len(held) == 0 {
		return nil, errExited
	}
	return held, nil
}

// firstDescriptors returns the lowest, as the kernel lists them in order.
func firstDescriptors(p *process, most int) ([]string, error) {
	dir, err := os.Open(p.path("fdinfo"))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(most) // it fails where there are none
	return names, nil
}

// socketMountID is that of the kernel's own file system for sockets. A file elsewhere may have a socket's inode number.
var socketMountID = sync.OnceValues(func() (string, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	info, _ := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(fd))
	match := descriptorInfo.FindSubmatch(info)
	if match == nil {
		return "", errNoInodes
	}
	return string(match[1]), nil
})
