package kernel

import (
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"strings"
)

// containerCgroup matches ID under the cgroupfs driver, and cri-containerd-ID.scope and its like under systemd's.
var containerCgroup = regexp.MustCompile(`^(?:.*[-:])?([0-9a-f]{64})(?:\.scope)?$`)

// OOMKills returns how many processes the kernel has killed for memory since
// boot. It reads one small file under root, which is the host's /.
func OOMKills(root fs.FS) (int64, bool) { return oomKillsIn(root, "proc/vmstat") }

// OOMKillsByContainer returns the same for each container that has lost a
// process so, by its ID. It walks the cgroups, so ask only when OOMKills has risen.
func OOMKillsByContainer(root fs.FS) map[string]int64 {
	top, file := "sys/fs/cgroup", "memory.events"
	if _, err := fs.Stat(root, top+"/cgroup.controllers"); err != nil { // cgroup v1
		top, file = top+"/memory", "memory.oom_control"
	}
	kills := map[string]int64{}
	_ = fs.WalkDir(root, top, func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return nil //nolint:nilerr // cgroups go while they are walked
		}
		match := containerCgroup.FindStringSubmatch(entry.Name())
		if match == nil {
			return nil
		}
		if count, _ := oomKillsIn(root, path.Join(dir, file)); count > 0 {
			kills[match[1]] += count
		}
		return fs.SkipDir
	})
	return kills
}

func oomKillsIn(root fs.FS, file string) (int64, bool) {
	data, _ := fs.ReadFile(root, file)
	for line := range strings.Lines(string(data)) {
		if number, ok := strings.CutPrefix(line, "oom_kill "); ok {
			count, err := strconv.ParseInt(strings.TrimSpace(number), 10, 64)
			return count, err == nil
		}
	}
	return 0, false
}
