package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/handover"
	"github.com/crishim/crishim/internal/proxy"
)

const (
	// MaxFailedStarts is how many starts in a row may fail before crishim gives up its rules.
	MaxFailedStarts = 5
	// startLimit ends a start that hangs, as on a state folder whose mount is dead.
	startLimit = 10 * time.Second
)

// Launch is a command line of serve, good or bad.
type Launch struct {
	// Options has as much as could be read, and Refused is what was wrong with the rest.
	Options Options
	Refused error
	// DefaultRuntime is for a relay that knows of no usable runtime endpoint.
	DefaultRuntime string
}

// Run is Serve, for the program itself. On a socket that systemd passed, and so
// where a process that fails is started again, it counts failed starts. After
// MaxFailedStarts it serves as a plain relay, so that the node keeps its runtime.
func Run(ctx context.Context, launch Launch, reload <-chan os.Signal) error {
	socket, err := activatedSocket()
	switch {
	case err != nil:
		return err
	case socket == nil && launch.Refused != nil:
		return launch.Refused
	case socket == nil:
		return Serve(ctx, launch.Options, reload)
	}
	defer socket.Close()
	launch.Options.Listen, launch.Options.socket = socket.Addr().String(), socket
	if os.Getenv("NOTIFY_SOCKET") != "" {
		launch.Options.resign = resign
	}
	return runCounted(ctx, launch, reload)
}

func runCounted(ctx context.Context, launch Launch, reload <-chan os.Signal) error {
	starts := readStarts(launch.Options.Listen)
	before := starts.history
	if resign := launch.Options.resign; resign != nil {
		launch.Options.resign = func() error {
			starts.leave()
			return resign()
		}
	}
	var err error
	cause := fmt.Sprintf("%d starts in a row failed, the last because %s", before.Failed, cmp.Or(before.Error, "it was killed at once"))
	relays := before.Failed >= MaxFailedStarts
	if !relays {
		uncounted := starts.begin()
		if err = launch.Refused; err == nil {
			err = serveInTime(ctx, launch.Options, reload, starts.serving)
		}
		if starts.end(err); err == nil {
			return nil
		}
		// Without a count, the next start would fail alike for ever. After a hang, more of them would cost the node its readiness.
		cause, relays = "it could not start, because "+err.Error(), uncounted != nil || errors.Is(err, errHung)
	}
	if old := handover.Offering(launch.Options.Listen); old != nil { // which serves better than a relay
		starts.end(nil)
		return giveBack(ctx, old, cmp.Or(err, errors.New(cause)))
	}
	if relays {
		if err = serveRelay(ctx, launch.forRelay(before.Worked), cause, reload); err == nil {
			starts.end(nil)
		}
	}
	return err
}

var errHung = fmt.Errorf("it was not serving after %v: the configuration or the state folder may be on a disk that hangs", startLimit)

// serveInTime is Serve, but gives up on one that is not serving within startLimit.
// That one serves nothing if its disk comes back.
func serveInTime(ctx context.Context, options Options, reload <-chan os.Signal, serving func(Options)) error {
	limit := time.NewTimer(startLimit)
	defer limit.Stop()
	options.serving, options.inTime = serving, limit.Stop
	served := make(chan error, 1)
	go func() { served <- Serve(ctx, options, reload) }()
	select {
	case err := <-served:
		return err
	case <-limit.C:
		return errHung
	}
}

// forRelay keeps only the options that a relay needs. Where the command line is
// in doubt, it prefers the runtime that last worked, which has the node's pods.
func (l Launch) forRelay(worked endpoints) Options {
	given := l.Options
	relay := Options{
		Listen: given.Listen, socket: given.socket, resign: given.resign, Log: given.Log, CallLog: discard{io.Discard},
		Runtime: given.Runtime, Image: given.Image, MetricsAddress: cmp.Or(given.MetricsAddress, worked.MetricsAddress),
		Kubeconfig: given.Kubeconfig, NodeName: given.NodeName, ConfigFile: given.ConfigFile, // only for the Node's labels
	}
	usable := func(endpoint string) bool { return endpoint != "" && !proxy.SameSocket(given.Listen, endpoint) }
	if worked.Runtime != "" && (l.Refused != nil || !usable(relay.Runtime) || !usable(relay.Image)) {
		relay.Runtime, relay.Image = worked.Runtime, worked.Image
	}
	if !usable(relay.Runtime) {
		relay.Runtime = l.DefaultRuntime
	}
	if !usable(relay.Image) {
		relay.Image = relay.Runtime
	}
	return relay
}

// serveRelay forwards every call untouched. It has no rules, no watch of pods, no
// configuration and no state folder, since any of them may be what failed. A
// reload ends it as SIGTERM does, so that the next process tries them again.
func serveRelay(ctx context.Context, options Options, cause string, reload <-chan os.Signal) error {
	runtime, image, err := dial(options)
	if err != nil {
		return err
	}
	defer runtime.Close()
	defer image.Close()
	d := newBare(options, &config.Config{Mode: config.Off}, runtime.Call, cause)
	defer d.closeBare()
	d.log.Error(d.relayProblem())
	_ = os.RemoveAll(options.hooksDir()) // a crash may have left commands there, which may hold secrets

	ctx, tryAgain := context.WithCancel(ctx)
	defer tryAgain()
	close(d.inCharge)
	s := session{Daemon: d, onReload: tryAgain, unlock: func() {}}
	return s.run(ctx, options.socket, proxy.Options{Runtime: runtime, Image: image}, reload)
}

func (d *Daemon) relayProblem() string {
	return "crishim is a plain relay, and no rule applies: " + d.relayCause + ". Mend that, and run crishim restart"
}

type discard struct{ io.Writer }

func (discard) Close() error { return nil }
