package daemon

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/crishim/crishim/internal/handover"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/version"
)

// session is a daemon's time on the socket. Only the goroutine in run uses its fields, but for handedOver.
type session struct {
	*Daemon
	onReload func()
	// unlock lets go of the state folder.
	unlock func()

	requests chan func()
	// closePublic closes the status and metrics sockets. It may be repeated.
	closePublic func()
	// leaving says that the proxy is looking for its moment to exit, which leave begins.
	leaving      bool
	startLeaving context.CancelFunc

	// offer and stopControl are nil until a restart is asked for, and private until the hand-over.
	offer       *handover.Offer
	stopControl func()
	private     *net.UnixListener
	handedOver  atomic.Pointer[handedOver]
}

// run serves the sockets. While an exit is pending, everything goes on as before.
func (s *session) run(ctx context.Context, listener proxy.Listener, to proxy.Options, reload <-chan os.Signal) error {
	to.Layers, to.Finished = s.layers, s.finished
	server := proxy.NewServer(to)
	s.server.Store(server)
	leave, startLeaving := context.WithCancel(context.Background())
	defer startLeaving()
	s.requests, s.startLeaving = make(chan func()), startLeaving
	served := make(chan error, 1)
	go func() { served <- server.Serve(leave, listener, proxy.Exit{Busy: s.busy, HandOver: s.freeze}) }()
	s.openPublic()
	defer s.close()
	s.log.Info("serving", zap.String("version", version.String()), zap.String("listen", s.options.Listen),
		zap.String("runtime", s.options.Runtime), zap.String("mode", string(s.config.Load().Mode)))
	if s.notifyReady(); s.options.serving != nil {
		s.options.serving(s.options)
	}

	for asked := ctx.Done(); ; {
		var check <-chan time.Time
		if s.offer != nil && !s.leaving { // so systemd may not count this process as its own
			check = time.After(time.Second)
		}
		select {
		case <-reload:
			s.onReload()
		case do := <-s.requests:
			do()
		case <-check:
			if s.socketIsGone() {
				s.exitWhenQuiet()
			}
		case <-asked:
			asked = nil
			s.exitWhenQuiet()
		case err := <-served:
			if err != nil {
				return fmt.Errorf("serve %s: %w", s.options.Listen, err)
			}
			return nil
		}
	}
}

func (s *session) openPublic() {
	status := http.NewServeMux()
	status.HandleFunc("GET /", s.answerStatus)
	if s.options.resign != nil {
		status.Handle("POST "+restartPath, s.inTurn(s.stepDown))
	}
	listener, err := proxy.Listen(statusSocket(s.options.Listen))
	stops := []func(){s.serveMetrics(), s.shareStatus(), s.serveHTTP("status", listener, err, status)}
	s.closePublic = sync.OnceFunc(func() {
		for _, stop := range stops {
			stop()
		}
	})
}

func (s *session) exitWhenQuiet() {
	if !s.leaving {
		s.pending.Store(&Pending{Since: time.Now()})
		s.log.Info("shutting down", zap.String("when", "no start, hook or stop is in flight"), zap.Int("inFlight", s.server.Load().FragileCalls()))
		s.notifyPending()
		s.leave()
	}
}

func (s *session) leave() {
	s.leaving = true
	s.startLeaving()
}

// freeze runs before the last calls are cut off. The new process repeats those that it passed on, once it sees the offer closed.
func (s *session) freeze() {
	if s.terminator != nil {
		s.terminator.HandOver()
	}
	if s.handedOver.Load() != nil { // after which offer does not change
		s.offer.Close()
	}
}

func (s *session) close() {
	s.closePublic()
	if s.private != nil {
		_ = s.private.Close()
	}
	if s.offer != nil {
		s.stopControl()
		s.offer.Close()
	}
}
