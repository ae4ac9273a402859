package runner

import (
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// ThisBoot identifies the running kernel. Where it cannot, the ID is this
// process's alone, so that nothing saved is ever trusted.
func ThisBoot() Boot {
	var up unix.Timespec
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil || unix.ClockGettime(unix.CLOCK_MONOTONIC, &up) != nil {
		return Boot{ID: time.Now().String(), At: time.Now(), Kernel: thisKernel{}}
	}
	return Boot{ID: strings.TrimSpace(string(id)), At: time.Now().Add(-time.Duration(up.Nano())), Kernel: thisKernel{}}
}
