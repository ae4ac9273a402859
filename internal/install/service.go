package install

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/version"
)

const (
	ownUnits = "crishim.socket crishim.service"
	// changeOverLimit is how long an install waits for a crishim that cannot hand over to exit.
	changeOverLimit = 5 * time.Second
)

// startCrishim enables crishim and, where systemd runs, sees that it works.
func (h Host) startCrishim(ctx context.Context, p plan, options Options) error {
	if h.offline {
		h.Say("enabling crishim")
		return h.run(ctx, "enable "+ownUnits)
	}
	ctx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	h.Say("starting crishim")
	leaving, err := h.startOrRenew(ctx, p.renew)
	if err != nil {
		return err
	}
	var status daemon.Status
	began := time.Now()
	err = await(ctx, "crishim to start in the mode of "+configFile, func() bool {
		var err error
		switch status, err = h.Status(ctx, Socket); {
		case err != nil:
			return false
		case status.PID == leaving:
			return status.Pending != nil && !status.Pending.HandOver && time.Since(began) >= changeOverLimit
		}
		// A release's proxy may have fetched its own mode by now.
		return status.Relay != "" || options.Release != "" || options.Mode == "" || options.Mode == string(status.Mode)
	})
	switch {
	case err != nil:
		return err
	case status.PID == leaving:
		h.Say("note: crishim %s cannot hand over, and serves on until no start, hook or stop is in flight. If crishim status goes on showing that as pending, cordon the node", status.Version)
	case status.Relay != "":
		return errors.New("crishim runs only as a plain relay: " + status.Relay)
	}
	return await(ctx, "the runtime to answer through crishim", func() bool {
		_, err := h.Probe(ctx, Socket)
		return err == nil || !p.runtimeUp
	})
}

// checkPackage sees that a package's crishim, which an install does not replace, has taken
// the configuration. An older one may refuse what this program accepts, and would then only observe.
func (h Host) checkPackage(ctx context.Context) error {
	if service, err := h.unit(ctx, "crishim.service"); h.offline || err != nil || !isPackaged(service) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, changeOverLimit) // a reload takes a moment to clear an earlier refusal
	defer cancel()
	var (
		running daemon.Status
		refusal int
	)
	err := await(ctx, "crishim to take its configuration", func() bool {
		if status, err := h.Status(ctx, Socket); err == nil {
			running = status
		}
		refusal = slices.IndexFunc(running.Problems, daemon.RefusesConfig)
		return refusal < 0
	})
	if err != nil {
		return fmt.Errorf("crishim %s, which runs here from a package, refuses the configuration; upgrade the package first (%s)", running.Version, running.Problems[refusal])
	}
	if running.Version != "" && running.Version != version.String() {
		h.Say("note: crishim %s runs here from a package, and only a package can replace it; this program is %s", running.Version, version.String())
	}
	return nil
}

// startOrRenew returns the PID of a process that has been asked to make way, or
// 0. It never uses systemctl restart on one that runs, which would wait for its calls.
func (h Host) startOrRenew(ctx context.Context, renew bool) (leaving int, err error) {
	if err := h.run(ctx, "daemon-reload", "enable "+ownUnits); err != nil {
		return 0, err
	}
	service, err := h.unit(ctx, "crishim.service")
	if err != nil {
		return 0, err
	}
	status, _ := h.Status(ctx, Socket)
	if service["ActiveState"] != "active" { // if one answers, it waits for systemd to get a new one running
		return status.PID, h.run(ctx, "start crishim.socket", "start --no-block crishim.service")
	}
	if status.Relay == "" { // its configuration may have been edited
		if err := h.run(ctx, "reload crishim.service"); err != nil || (!renew && status.Pending == nil) { // which may be a restart that failed
			return 0, err
		}
	}
	return service.pid(), h.Restart(ctx, Socket, false)
}

func (h Host) stopCrishim(ctx context.Context) error {
	if service, _ := h.unit(ctx, "crishim.service"); !service.loaded() {
		return nil
	}
	if h.offline {
		h.Say("disabling crishim")
		return h.run(ctx, "disable "+ownUnits)
	}
	h.Say("stopping crishim")
	return h.run(ctx, "disable --now "+ownUnits)
}
