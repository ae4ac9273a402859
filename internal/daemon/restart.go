package daemon

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	serviceUnit = "crishim.service"
	restartPoll = 100 * time.Millisecond
	// restartLimit leaves a new process that hangs the time to say so itself.
	restartLimit = 2 * startLimit
	// resignAgain is how soon the request is repeated if systemd was too busy to take it.
	resignAgain = 2 * time.Second
	// statusGap is how long no process may answer, as between two of them.
	statusGap = 3 * time.Second
)

// Restart has systemd start the installed program beside the running crishim, which
// listens on socket. It returns once the new process serves, and fails if that cannot,
// in which case the old one serves on. It does nothing if the service is not running.
//
// A crishim that cannot hand over is asked to exit once that fails no call. Restart
// returns at once then, unless wait is set.
func Restart(ctx context.Context, socket string, wait bool) error {
	if !active(ctx) {
		if wait {
			return errors.New(serviceUnit + " is not running")
		}
		return nil
	}
	first, err := FetchStatus(ctx, socket)
	for began := time.Now(); err != nil && ctx.Err() == nil && time.Since(began) < statusGap; {
		time.Sleep(restartPoll)
		first, err = FetchStatus(ctx, socket)
	}
	// Under any other KillMode, systemd would end the old process when it starts the new one.
	if err == nil && first.HandsOver && property(ctx, "KillMode") == "process" {
		return awaitHandOver(ctx, socket, first.PID)
	}
	if err := signalService(ctx); err != nil || !wait {
		return err
	}
	for {
		if now, err := FetchStatus(ctx, socket); err == nil && now.PID != first.PID {
			return nil
		} else if err != nil && !active(ctx) {
			return errors.New(serviceUnit + " was stopped")
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(restartPoll):
		}
	}
}

func awaitHandOver(ctx context.Context, socket string, old int) error {
	ctx, cancel := context.WithTimeoutCause(ctx, restartLimit,
		fmt.Errorf("no new process has taken over within %v, and the old one serves on; see journalctl -u crishim", restartLimit))
	defer cancel()
	for asked := (time.Time{}); ; {
		isMain := property(ctx, "MainPID") == strconv.Itoa(old)
		switch now, err := FetchStatus(ctx, socket); {
		case err != nil:
		case now.PID != old && asked.IsZero() && now.HandsOver: // it began before this restart, perhaps from an earlier program
			old = now.PID
		case now.PID != old:
			return nil
		case !isMain:
		case !asked.IsZero() && now.Pending != nil && now.Pending.Failed != "":
			return errors.New("the new process cannot serve, so the old one goes on: " + now.Pending.Failed)
		case time.Since(asked) > resignAgain:
			if err := post(ctx, statusSocket(socket), restartPath, ""); err != nil {
				return err
			}
			asked = time.Now()
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(restartPoll):
		}
	}
}

func property(ctx context.Context, name string) string {
	out, _ := exec.CommandContext(ctx, "systemctl", "show", "--value", "--property", name, serviceUnit).Output() //nolint:gosec // name is a constant
	return strings.TrimSpace(string(out))
}

// active is also true between one process and the next.
func active(ctx context.Context) bool {
	return slices.Contains([]string{"active", "activating", "reloading", "deactivating"}, property(ctx, "ActiveState"))
}

// signalService leaves no job with systemd, as `systemctl restart` would: a restart of the kubelet
// would queue behind that job. It finds nothing wrong with a service that is between two processes.
func signalService(ctx context.Context) error {
	out, err := exec.CommandContext(ctx, "systemctl", "kill", "--kill-who=main", "--signal=TERM", serviceUnit).CombinedOutput()
	if err != nil && !strings.Contains(string(out), "No main process") {
		return fmt.Errorf("systemctl kill %s: %w: %s", serviceUnit, err, strings.TrimSpace(string(out)))
	}
	return nil
}
