package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

const (
	serviceUnit = "crishim.service"
	// waiterUnit waits on behalf of a crishim that cannot wait by itself.
	waiterUnit  = "crishim-restart.service"
	restartPoll = 200 * time.Millisecond
)

// AskRestart has the running crishim.service exit as soon as that fails no start,
// hook or stop, so that systemd starts the installed program in its place. It
// returns at once, and does nothing if the service is not running. The service
// listens on socket, and program is the installed one's path.
//
// It leaves no job with systemd, as `systemctl restart` would: a restart of the
// kubelet would queue behind that job.
func AskRestart(ctx context.Context, socket, program string) error {
	status, err := FetchStatus(ctx, socket)
	if !active(ctx, serviceUnit) {
		return nil
	}
	if err == nil && status.Format == 0 {
		_ = os.WriteFile(waiterMark(socket), []byte(strconv.Itoa(status.PID)), 0o600) // it is only for status to show
	}
	switch {
	case err != nil || !status.cutsStopsOff():
		return signalService(ctx)
	case active(ctx, waiterUnit):
		return nil
	}
	return runProgram(ctx, "systemd-run", "--quiet", "--collect", "--unit", waiterUnit, program, "restart", "--wait", "--listen", socket)
}

// Restart is AskRestart, but returns only when another process answers.
func Restart(ctx context.Context, socket string) error {
	if !active(ctx, serviceUnit) {
		return errors.New(serviceUnit + " is not running")
	}
	first, _ := FetchStatus(ctx, socket)
	for signalled := false; ; {
		now, err := FetchStatus(ctx, socket)
		switch {
		case err == nil && now.PID != first.PID && (signalled || first.PID != 0):
			_ = os.Remove(waiterMark(socket))
			return nil
		case !signalled && (err != nil || !now.cutsStopsOff()):
			if err := signalService(ctx); err != nil {
				return err
			}
			first, signalled = now, true
		case err != nil && !active(ctx, serviceUnit):
			return errors.New(serviceUnit + " was stopped")
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(restartPoll):
		}
	}
}

// cutsStopsOff reports whether SIGTERM would fail a stop now. A crishim whose
// status has no format waits only for starts and hooks.
func (s Status) cutsStopsOff() bool { return s.Format == 0 && len(s.Ending) > 0 }

// waiterMark is a file with the PID of a crishim that is to make way, and whose status cannot say so.
func waiterMark(socket string) string { return socket + ".restart" }

// pendingByWaiter is the Pending of a crishim that has no such field.
func pendingByWaiter(socket string, s Status) *Pending {
	mark, _ := os.ReadFile(waiterMark(socket))
	info, err := os.Stat(waiterMark(socket))
	if err != nil || string(mark) != strconv.Itoa(s.PID) {
		return nil
	}
	return &Pending{Since: info.ModTime(), RulesBusy: s.cutsStopsOff()}
}

// active is also true between one process and the next.
func active(ctx context.Context, unit string) bool {
	out, _ := exec.CommandContext(ctx, "systemctl", "is-active", unit).Output()
	state := strings.TrimSpace(string(out))
	return state == "active" || state == "activating" || state == "reloading" || state == "deactivating"
}

// signalService finds nothing wrong with a service that is between two processes.
func signalService(ctx context.Context) error {
	err := runProgram(ctx, "systemctl", "kill", "--kill-who=main", "--signal=TERM", serviceUnit)
	if err != nil && strings.Contains(err.Error(), "No main process") {
		return nil
	}
	return err
}

func runProgram(ctx context.Context, name string, args ...string) error {
	out, err := exec.CommandContext(ctx, name, args...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s %s: %w: %s", name, strings.Join(args, " "), err, strings.TrimSpace(string(out)))
	}
	return nil
}
