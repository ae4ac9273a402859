package kernel

import "golang.org/x/sys/unix"

// MemoryUsedBy returns how much memory the files take on the file system of a path. It is 0 for one on a disk.
func MemoryUsedBy(path string) int64 {
	var fs unix.Statfs_t
	if unix.Statfs(path, &fs) != nil || fs.Type != unix.TMPFS_MAGIC {
		return 0
	}
	return int64(fs.Blocks-fs.Bfree) * fs.Bsize
}
