package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/zap"
	"k8s.io/klog/v2"

	"github.com/crishim/crishim/internal/handover"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/proxy"
)

func init() {
	klog.SetLogger(logr.Discard()) // client-go would write to standard error, in text, and block
}

// Serve runs crishim until ctx ends, and then until it can exit without failing a
// start, a hook or a stop. It takes over from a process that offers that. It reloads the configuration for each value on reload.
func Serve(ctx context.Context, options Options, reload <-chan os.Signal) error {
	cfg, configErr := startingConfig(options)
	if cfg == nil {
		return configErr
	}
	for _, runtime := range []string{options.Runtime, options.Image} {
		if proxy.SameSocket(options.Listen, runtime) {
			return fmt.Errorf("the listen address %s is the runtime's own socket %s: crishim would forward to itself", options.Listen, runtime)
		}
	}
	var old *handover.Old
	if options.socket != nil {
		old = handover.Offering(options.Listen)
	}
	unlock, err := lockStateDir(options.StateDir)
	if err != nil && (old == nil || !errors.Is(err, errStateInUse)) {
		return err
	}
	defer func() { unlock() }()
	listener := options.socket
	if listener == nil {
		if listener, err = proxy.Listen(options.Listen); err != nil {
			return err
		}
		defer listener.Close()
	}
	runtime, image, err := dial(options)
	if err != nil {
		return err
	}
	defer runtime.Close()
	defer image.Close()

	journal.Share(options.StateDir)
	options.CallLog = journal.Files(options.StateDir, cfg.JournalMiB)
	d := newWaiting(options, cfg, runtime.Call)
	defer d.Close()
	if old == nil {
		d.takeCharge()
	} else if err := d.prove(ctx, old, configErr); err != nil {
		return err
	}
	if options.inTime != nil && !options.inTime() {
		return errHung
	}
	if old != nil {
		unlock() // it has the lock already if its state folder is another
		if unlock, err = d.takeOver(ctx, old); err != nil {
			return err
		}
		d.takeCharge()
	}
	if d.rememberConfig(); configErr != nil {
		d.refuseConfig(onlyObserving, configErr)
	}
	s := session{Daemon: d, onReload: d.Reload, unlock: unlock}
	return s.run(ctx, listener, proxy.Options{Runtime: runtime, Image: image}, reload)
}

func dial(options Options) (runtime, image *proxy.Runtime, err error) {
	if runtime, err = proxy.Dial(options.Runtime); err != nil || options.Image == options.Runtime {
		return runtime, runtime, err
	}
	if image, err = proxy.Dial(options.Image); err != nil {
		runtime.Close()
	}
	return runtime, image, err
}

func (d *Daemon) answerStatus(w http.ResponseWriter, r *http.Request) {
	_ = json.NewEncoder(w).Encode(d.Status(r.Context()))
}

func (d *Daemon) serveMetrics() (stop func()) {
	if d.metrics == nil {
		return func() {}
	}
	check := func(passes func(context.Context) bool, failure string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if !passes(r.Context()) {
				http.Error(w, failure, http.StatusServiceUnavailable)
				return
			}
			_, _ = w.Write([]byte("ok\n"))
		}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", d.metrics.Handler())
	mux.Handle("GET /healthz", check(d.alive, "calls do not get through crishim"))
	mux.Handle("GET /readyz", check(d.ready, "the runtime does not answer through crishim"))
	listener, err := net.Listen("tcp", d.options.MetricsAddress)
	return d.serveHTTP("metrics", listener, err, mux)
}

// serveHTTP only warns of a socket that cannot be had: a port that is taken
// must not cost the node its runtime.
func (d *Daemon) serveHTTP(what string, listener net.Listener, err error, handler http.Handler) (stop func()) {
	if err != nil {
		d.log.Error("cannot serve "+what, zap.Error(err))
		d.listenProblem.Store(new("cannot serve " + what + ": " + err.Error()))
		return func() {}
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, ErrorLog: zap.NewStdLog(d.log)}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			d.log.Error("stopped serving "+what, zap.Error(err))
		}
	}()
	return func() {
		_ = server.Close()
		<-done
	}
}
