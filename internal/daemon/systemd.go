package daemon

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	systemd "github.com/coreos/go-systemd/v22/daemon"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/crishim/crishim/internal/proxy"
)

// activatedSocket returns the socket that systemd holds open across restarts,
// or nil if it passed none.
func activatedSocket() (net.Listener, error) {
	listeners, err := activation.Listeners()
	if err != nil || len(listeners) == 0 {
		return nil, err
	}
	if _, isUnix := listeners[0].(*net.UnixListener); !isUnix || len(listeners) > 1 {
		return nil, fmt.Errorf("systemd passed %d sockets, and crishim takes one unix stream socket", len(listeners))
	}
	return listeners[0], nil
}

func notifyStopping() { _, _ = systemd.SdNotify(false, systemd.SdNotifyStopping) }

// notifyReady also starts to feed the watchdog, if there is one.
func (d *Daemon) notifyReady() {
	_, _ = systemd.SdNotify(false, systemd.SdNotifyReady)
	limit, err := systemd.SdWatchdogEnabled(false)
	if err != nil || limit == 0 {
		return
	}
	d.background(proxy.NewBreaker("watchdog", d.panicked), func(ctx context.Context) {
		for {
			if d.alive(ctx) {
				_, _ = systemd.SdNotify(false, systemd.SdNotifyWatchdog)
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(limit / 4):
			}
		}
	})
}

// ready reports whether a call gets through crishim's socket to the runtime and back.
func (d *Daemon) ready(ctx context.Context) bool {
	_, err := Probe(ctx, d.options.Listen)
	return err == nil
}

// alive is ready, but for a runtime that fails a direct call too: restarting
// crishim would not help then, so it need only answer by itself.
func (d *Daemon) alive(ctx context.Context) bool {
	if d.ready(ctx) {
		return true
	}
	if _, err := Probe(ctx, d.options.Runtime); err == nil {
		return false
	}
	self, err := proxy.Dial(d.options.Listen)
	if err != nil {
		return false
	}
	defer self.Close()
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return status.Code(self.Call(ctx, "/crishim.Probe/Refused", nil).Err) == codes.Unimplemented
}
