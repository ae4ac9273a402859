package daemon

import (
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/crishim/crishim/internal/handover"
	"github.com/crishim/crishim/internal/proxy"
)

// This file is the old process's side of an upgrade, and takeover.go the new one's.

// The requests of an upgrade. Later releases send them, so they must not change.
const (
	// restartPath is on the status socket, and the others on the old process's control socket.
	restartPath  = "/restart"
	handOverPath = "/hand-over"
	failedPath   = "/failed"
	reloadPath   = "/reload"
)

const (
	// linger is how long an old process stays after its last work, for the calls that follow a start or a stop.
	linger = 3 * time.Second
	// longestCall is what the kubelet gives a call that is not fragile. Only a stream lasts longer.
	longestCall = 2 * time.Minute
)

var errExiting = errors.New("crishim is about to exit")

// inTurn answers a request by running do on the goroutine that serves, with the request's body.
func (s *session) inTurn(do func(body string) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(io.LimitReader(r.Body, 1<<16))
		done := make(chan error, 1)
		select {
		case s.requests <- func() { done <- do(string(body)) }:
			if err := <-done; err != nil {
				http.Error(w, err.Error(), http.StatusConflict)
			}
		case <-r.Context().Done():
		}
	}
}

// stepDown has systemd start a new process, and serves on until that asks to take over.
func (s *session) stepDown(string) error {
	if s.leaving {
		return errExiting
	}
	if s.offer == nil {
		offer, err := handover.NewOffer(s.options.Listen)
		if err != nil {
			return err
		}
		listener, err := proxy.Listen(offer.ControlSocket())
		if err != nil {
			offer.Close()
			return err
		}
		mux := http.NewServeMux()
		mux.HandleFunc("GET /", s.answerStatus)
		mux.Handle("POST "+handOverPath, s.inTurn(s.handOver))
		mux.Handle("POST "+failedPath, s.inTurn(s.carryOn))
		mux.Handle("POST "+reloadPath, s.inTurn(func(string) error { s.onReload(); return nil }))
		s.offer, s.stopControl = offer, s.serveHTTP("the hand-over", listener, nil, mux)
	}
	s.pending.Store(&Pending{Since: time.Now(), HandOver: true})
	s.log.Info("asking systemd for a new process")
	return s.options.resign()
}

// carryOn hears that the new process cannot serve.
func (s *session) carryOn(why string) error {
	s.pending.Store(&Pending{Since: time.Now(), HandOver: true, Failed: why})
	s.log.Error("the new process cannot serve, so this one goes on", zap.String("why", why))
	return nil
}

// handOver leaves the socket, the state folder and most pods to the new process.
// Until that serves, the kubelet's new calls wait in the socket.
func (s *session) handOver(string) error {
	if s.leaving {
		return errExiting
	}
	private, err := proxy.Listen(s.offer.CRISocket())
	if err != nil {
		return err
	}
	kept, err := s.offer.HandOver(s.custody)
	if err != nil {
		_ = private.Close()
		return err
	}
	s.private = private
	s.handedOver.Store(&handedOver{at: time.Now(), clientsLeft: s.server.Load().Move(private)})
	s.retire()
	s.journal.StopRotating()
	s.closePublic()
	s.unlock()
	s.log.Info("handed over; exits once the pods that it keeps are at rest", zap.Int("pods", kept))
	s.leave()
	return nil
}

// handedOver is the state of a process that only finishes its pods. Only the proxy's goroutine calls busy.
type handedOver struct {
	// at is the time of the hand-over, and worked the last at which there was work.
	at, worked time.Time
	// clientsLeft is closed once the calls that came through the public socket are done.
	clientsLeft <-chan struct{}
}

// busy reports whether an exit would spoil something that is no call in flight.
func (s *session) busy() bool {
	if s.terminator != nil && s.terminator.InHook() {
		return true
	}
	h := s.handedOver.Load()
	if h == nil || s.socketIsGone() {
		return false
	}
	select {
	case <-h.clientsLeft:
	default:
		if time.Since(h.at) < longestCall {
			return true
		}
	}
	if s.terminator != nil && len(s.terminator.Endings()) > 0 {
		h.worked = time.Now()
	}
	return min(time.Since(h.at), time.Since(h.worked), s.server.Load().SinceFragile()) < linger
}

// socketIsGone says that crishim's units were stopped, of which systemd tells only its main process.
func (s *session) socketIsGone() bool {
	_, err := os.Stat(s.options.Listen)
	return errors.Is(err, os.ErrNotExist)
}
