package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"syscall"

	"golang.org/x/sys/unix"
)

// oldestSystemd is the first with @system-service. To an older one the unit's filter allows almost no system call.
const oldestSystemd = 239

// Where the program may be.
const (
	packagedProgram = "/usr/bin/crishim"
	localProgram    = "/usr/local/bin/crishim"
	// optProgram is for a system whose /usr is read-only, such as Flatcar.
	optProgram = "/opt/bin/crishim"
)

// checkSystemd passes a version that it cannot read.
func (h Host) checkSystemd(ctx context.Context) error {
	out, _ := h.Systemctl(ctx, "--version")
	version := oldestSystemd
	if _, _ = fmt.Sscanf(out, "systemd %d", &version); version < oldestSystemd {
		return refusal(fmt.Sprintf("this machine has systemd %d, and crishim's unit needs %d or later", version, oldestSystemd),
			"Use a newer node image, such as Amazon Linux 2023 in place of Amazon Linux 2.")
	}
	return nil
}

// program returns where the program goes when no package has brought it. It stays where it is.
func (h Host) program() string {
	if _, err := os.Stat(h.Root + optProgram); err == nil {
		return optProgram
	}
	for dir := path.Dir(localProgram); dir != "/"; dir = path.Dir(dir) {
		if err := unix.Access(h.Root+dir, unix.W_OK); errors.Is(err, syscall.EROFS) {
			return optProgram
		} else if err == nil {
			break
		}
	}
	return localProgram
}

// relabel gives a file the SELinux label that the policy has for its path. A
// new file gets its folder's, which decides whether and how systemd may run it.
func (h Host) relabel(file string) {
	if _, err := os.Stat(h.Root + "/sys/fs/selinux/enforce"); err != nil {
		return
	}
	if out, err := exec.Command("restorecon", h.Root+file).CombinedOutput(); err != nil { //nolint:noctx // it returns at once
		h.Say("warning: %s has no SELinux label of its own: %v %s", file, err, out)
	}
}
