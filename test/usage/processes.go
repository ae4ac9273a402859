package usage

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Name returns the name of a process's program.
func Name(pid int) string {
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	return strings.TrimSuffix(string(name), "\n")
}

// Parent returns the ID of a process's parent.
func Parent(pid int) (parent int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "\nPPid:")
	_, _ = fmt.Sscan(rest, &parent)
	return parent
}

// Children returns those of a process's main thread.
func Children(pid int) (children []int) {
	list, _ := os.ReadFile(fmt.Sprintf("/proc/%[1]d/task/%[1]d/children", pid))
	for field := range strings.FieldsSeq(string(list)) {
		child, _ := strconv.Atoi(field)
		children = append(children, child)
	}
	return children
}

// Holders returns the processes of one name that have a file open.
func Holders(name, file string) (pids []int) {
	wanted, _ := os.Stat(file)
	isWanted := func(fd string) bool {
		info, _ := os.Stat(fd)
		return os.SameFile(info, wanted)
	}
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range all {
		if pid, _ := strconv.Atoi(filepath.Base(dir)); Name(pid) == name {
			if open, _ := filepath.Glob(dir + "/fd/*"); slices.ContainsFunc(open, isWanted) {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}
