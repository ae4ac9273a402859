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

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/version"
)

func init() {
	klog.SetLogger(logr.Discard()) // client-go would write to standard error, in text, and block
}

// Serve runs crishim until ctx ends, and then until it can exit without failing a
// start, a hook or a stop. It reloads the configuration for each value on reload.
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
	unlock, err := lockStateDir(options.StateDir)
	if err != nil {
		return err
	}
	defer unlock()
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
	d := New(options, cfg, runtime.Call)
	defer d.Close()
	if options.inTime != nil && !options.inTime() {
		return errHung
	}
	if d.rememberConfig(); configErr != nil {
		d.refuseConfig(onlyObserving, configErr)
	}
	return d.serve(ctx, listener, proxy.Options{Runtime: runtime, Image: image},
		proxy.Exit{Busy: d.busy, HandOver: d.terminator.HandOver}, reload, d.Reload)
}

// serve runs the sockets. While an exit is pending, everything goes on as before.
func (d *Daemon) serve(ctx context.Context, listener proxy.Listener, to proxy.Options, exit proxy.Exit, reload <-chan os.Signal, onReload func()) error {
	to.Layers, to.Finished = d.layers, d.finished
	server := proxy.NewServer(to)
	d.server.Store(server)
	leave, startLeaving := context.WithCancel(context.Background())
	defer startLeaving()
	served := make(chan error, 1)
	go func() { served <- server.Serve(leave, listener, exit) }()
	defer d.serveMetrics()()
	defer d.serveStatus()()
	defer d.shareStatus()()
	d.log.Info("serving", zap.String("version", version.String()), zap.String("listen", d.options.Listen),
		zap.String("runtime", d.options.Runtime), zap.String("mode", string(d.config.Load().Mode)))
	if d.notifyReady(); d.options.serving != nil {
		d.options.serving(d.options)
	}

	for asked := ctx.Done(); ; {
		select {
		case <-reload:
			onReload()
		case <-asked:
			asked = nil
			d.pendingSince.Store(new(time.Now()))
			d.log.Info("shutting down", zap.String("when", "no start, hook or stop is in flight"), zap.Int("inFlight", server.FragileCalls()))
			d.notifyPending()
			startLeaving()
		case err := <-served:
			if err != nil {
				return fmt.Errorf("serve %s: %w", d.options.Listen, err)
			}
			return nil
		}
	}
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

func (d *Daemon) serveStatus() (stop func()) {
	listener, err := proxy.Listen(statusSocket(d.options.Listen))
	return d.serveHTTP("status", listener, err, http.HandlerFunc(d.answerStatus))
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
