package install

import (
	"context"
)

const ownUnits = "crishim.socket crishim.service"

// startCrishim enables crishim and, where systemd runs, sees that it works.
func (h Host) startCrishim(ctx context.Context, p plan, options Options) error {
	if h.offline {
		h.Say("enabling crishim")
		return h.run(ctx, "enable "+ownUnits)
	}
	ctx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	start := "reload-or-restart" // its configuration may have been edited
	if p.renew {
		start = "restart"
	}
	h.Say("starting crishim")
	if err := h.run(ctx, "daemon-reload", "enable "+ownUnits, "start crishim.socket", start+" crishim.service"); err != nil {
		return err
	}
	err := await(ctx, "the runtime to answer through crishim", func() bool {
		_, err := h.Probe(ctx, Socket)
		return err == nil || !p.runtimeUp
	})
	if err != nil {
		return err
	}
	return await(ctx, "crishim to run in the mode of "+configFile, func() bool {
		status, err := h.Status(ctx, Socket)
		return err == nil && (options.Mode == "" || options.Mode == string(status.Mode))
	})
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
