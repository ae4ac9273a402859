//go:build !linux

package kernel

// MemoryUsedBy knows of no file system in memory.
func MemoryUsedBy(string) int64 { return 0 }
