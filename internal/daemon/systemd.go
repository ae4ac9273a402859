package daemon

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/crishim/crishim/internal/proxy"
)

// stopExtension is how much longer each sign of life lets a stop of the service take.
const stopExtension = 30 * time.Second

// activatedSocket returns the socket that systemd holds open across restarts,
// or nil if it passed none.
func activatedSocket() (*net.UnixListener, error) {
	listeners, err := activation.Listeners()
	if err != nil || len(listeners) == 0 {
		return nil, err
	}
	socket, isUnix := listeners[0].(*net.UnixListener)
	if !isUnix || len(listeners) > 1 {
		return nil, fmt.Errorf("systemd passed %d sockets, and crishim takes one unix stream socket", len(listeners))
	}
	return socket, nil
}

// resign has systemd start a new main process while this one runs on. systemd does that only when the
// main process exits, so this names one that is about to. It must be an orphan, or systemd would not see its exit.
func resign() error {
	out, err := exec.Command("/bin/sh", "-c", "sleep 0.3 >/dev/null 2>&1 & echo $!").Output() //nolint:noctx // it returns at once
	if err != nil {
		return fmt.Errorf("start a process for systemd to follow: %w", err)
	}
	_, err = systemd.SdNotify(false, "MAINPID="+string(out))
	return err
}

// reinstate makes a process that has resigned the main one again, in place of this one.
func reinstate(pid int) {
	_, _ = systemd.SdNotify(false, fmt.Sprintf("MAINPID=%d\n%s", pid, systemd.SdNotifyReady)) // or else systemd starts another, which tries again
}

// notifyPending does not say STOPPING=1, which would turn the watchdog off and start the stop's timeout.
func (d *Daemon) notifyPending() {
	_, _ = systemd.SdNotify(false, "STATUS=Exits once no start, hook or stop is in flight\n"+d.signOfLife())
}

// notifyReady also starts to tell systemd, for as long as it is so, that crishim is alive.
func (d *Daemon) notifyReady() {
	ready := systemd.SdNotifyReady
	if d.relayCause != "" {
		ready += "\nSTATUS=A plain relay: see crishim status"
	}
	if heard, _ := systemd.SdNotify(false, ready); !heard {
		return
	}
	every := stopExtension / 6
	if limit, _ := systemd.SdWatchdogEnabled(false); limit > 0 {
		every = min(every, limit/4)
	}
	d.whileInCharge(proxy.NewBreaker("watchdog", d.panicked), func(ctx context.Context) {
		for {
			if d.alive(ctx) {
				_, _ = systemd.SdNotify(false, d.signOfLife())
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(every):
			}
		}
	})
}

// signOfLife feeds the watchdog. While an exit is pending and a client is
// connected, it also keeps `systemctl stop` and `restart` from timing out. A
// machine that shuts down stops the kubelet first, so there the timeout stands.
func (d *Daemon) signOfLife() string {
	isClient := func(p proxy.Peer) bool { return p.PID != os.Getpid() }
	if pending := d.pending.Load(); pending == nil || pending.HandOver || !slices.ContainsFunc(d.server.Load().Peers(), isClient) {
		return systemd.SdNotifyWatchdog
	}
	return fmt.Sprintf("EXTEND_TIMEOUT_USEC=%d\n%s", stopExtension.Microseconds(), systemd.SdNotifyWatchdog)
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
	return self.Answers(ctx)
}
