// Package usage reads what a process has cost from Linux's /proc.
package usage

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// CPU returns the time that all of a process's threads have run.
func CPU(pid int) (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	for _, file := range threads {
		var ran time.Duration
		stat, _ := os.ReadFile(file)
		_, _ = fmt.Sscan(string(stat), &ran)
		total += ran
	}
	return total
}

// PeakMiB returns the most memory that a process has had resident, its program included.
func PeakMiB(pid int) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib float64
	_, _ = fmt.Sscan(rest, &kib)
	return kib / 1024
}

// Busy returns a function that gives the share of all cores' time that was in use since this call.
func Busy() func() float64 {
	ticks := func() (idle, all float64) {
		stat, _ := os.ReadFile("/proc/stat")
		var user, nice, system, iowait, irq, softirq, steal float64
		_, _ = fmt.Sscan(string(stat), new(string), &user, &nice, &system, &idle, &iowait, &irq, &softirq, &steal)
		return idle + iowait, user + nice + system + idle + iowait + irq + softirq + steal
	}
	idleBefore, allBefore := ticks()
	return func() float64 {
		idle, all := ticks()
		return 1 - (idle-idleBefore)/(all-allBefore)
	}
}

// Quantile returns the value that a share q of samples is at or below.
func Quantile(samples []time.Duration, q float64) time.Duration {
	return slices.Sorted(slices.Values(samples))[int(q*float64(len(samples)-1))]
}
