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

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/version"
)

func init() {
	klog.SetLogger(logr.Discard()) // client-go would write to standard error, in text, and block
}

// Serve runs crishim until ctx ends, and then shuts down without harm to a
// container. It reloads the configuration for each value on reload.
func Serve(ctx context.Context, options Options, reload <-chan os.Signal) error {
	cfg, configErr := config.Load(options.ConfigFile, RuleNames())
	if configErr != nil {
		if !options.ObserveOnBadConfig {
			return configErr
		}
		cfg = config.Default()
		cfg.Mode = config.Observe
	}
	listener, err := listen(&options)
	if err != nil {
		return err
	}
	defer listener.Close()
	runtime, image, err := dial(options)
	if err != nil {
		return err
	}
	defer runtime.Close()
	defer image.Close()

	options.CallLog = journal.Files(options.StateDir, cfg.JournalMiB)
	d := New(options, cfg, runtime.Call)
	defer d.Close()
	if configErr != nil {
		d.refuseConfig("only observing until the configuration is mended", configErr)
	}
	server := proxy.NewServer(proxy.Options{Runtime: runtime, Image: image, Layers: d.layers, Finished: d.finished})
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	defer d.serveMetrics()()
	defer d.serveStatus(server)()
	d.log.Info("serving", zap.String("version", version.String()), zap.String("listen", options.Listen),
		zap.String("runtime", options.Runtime), zap.String("mode", string(cfg.Mode)))
	d.notifyReady()

	for {
		select {
		case <-reload:
			d.Reload()
		case err := <-served:
			return fmt.Errorf("serve %s: %w", options.Listen, err)
		case <-ctx.Done():
			d.log.Info("shutting down")
			notifyStopping()
			server.Shutdown(d.busy, d.terminator.HandOver)
			return <-served
		}
	}
}

// listen takes systemd's socket if there is one, and corrects options to match.
func listen(options *Options) (net.Listener, error) {
	listener, err := activatedSocket()
	if err != nil {
		return nil, err
	}
	if listener != nil {
		options.Listen = listener.Addr().String()
	}
	for _, runtime := range []string{options.Runtime, options.Image} {
		if proxy.SameSocket(options.Listen, runtime) {
			return nil, fmt.Errorf("the listen address %s is the runtime's own socket %s: crishim would forward to itself", options.Listen, runtime)
		}
	}
	if listener != nil {
		return listener, nil
	}
	return proxy.Listen(options.Listen)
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

func (d *Daemon) serveStatus(server *proxy.Server) (stop func()) {
	listener, err := proxy.Listen(statusSocket(d.options.Listen))
	return d.serveHTTP("status", listener, err, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status := d.Status(r.Context())
		status.Peers = append([]proxy.Peer{}, server.Peers()...)
		_ = json.NewEncoder(w).Encode(status)
	}))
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
