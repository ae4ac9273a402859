// Package rollout replaces the pods of real Deployments under load, and counts
// the requests that are lost.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"
)

// Dial makes a connection inside a test node.
type Dial func(ctx context.Context, network, address string) (net.Conn, error)

// Load is a steady stream of requests. None is tried twice, and none waits for
// another, so at most PerSecond times requestTimeout are open.
type Load struct {
	Dial Dial
	// Target returns the address for the next request.
	Target    func() string
	PerSecond int
	KeepAlive bool
	// GRPC makes each request a call of gRPC's health check.
	GRPC bool
	// Slow is how long one request in slowEvery asks the server to take.
	Slow time.Duration
}

const (
	requestTimeout = 10 * time.Second
	slowEvery      = 20
)

// Tally is what became of a Load's requests.
type Tally struct {
	Sent, Failed int
	// Last is when the last one was sent.
	Last time.Time
	// FirstError is that of the first to fail.
	FirstError error
}

// Flow is a Load that has been started.
type Flow struct {
	stop     chan struct{}
	requests sync.WaitGroup

	mu    sync.Mutex
	tally Tally
}

// Start sends requests until Stop.
func (l Load) Start() *Flow {
	f := &Flow{stop: make(chan struct{})}
	client := l.Client()
	f.requests.Go(func() {
		defer client.CloseIdleConnections()
		ticker := time.NewTicker(time.Second / time.Duration(l.PerSecond))
		defer ticker.Stop()
		for i := 1; ; i++ {
			var takes time.Duration
			if i%slowEvery == 0 {
				takes = l.Slow
			}
			f.requests.Go(func() { f.count(time.Now(), l.Request(client, takes)) })
			select {
			case <-f.stop:
				return
			case <-ticker.C:
			}
		}
	})
	return f
}

// Client returns one for Request. For gRPC too it is net/http's, because gRPC's own would quietly repeat a call.
func (l Load) Client() *http.Client {
	transport := &http.Transport{DialContext: l.Dial, DisableKeepAlives: !l.KeepAlive, MaxIdleConnsPerHost: 32, Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP1(!l.GRPC)
	transport.Protocols.SetUnencryptedHTTP2(l.GRPC)
	return &http.Client{Timeout: requestTimeout, Transport: transport}
}

// Request makes one, which asks the server to take some time. It posts, because Go's client would quietly repeat a GET.
func (l Load) Request(client *http.Client, takes time.Duration) error {
	seconds := fmt.Sprint(takes.Seconds())
	path, kind, body := "/?sleep="+seconds, "text/plain", "hello"
	if l.GRPC {
		path, kind, body = "/grpc.health.v1.Health/Check", "application/grpc", "\x00\x00\x00\x00\x00" // an empty message
	}
	request, err := http.NewRequest(http.MethodPost, "http://"+l.Target()+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.GetBody = nil // with which HTTP/2 would repeat it
	if request.Header.Set("Content-Type", kind); l.GRPC {
		request.Header.Set("Sleep", seconds)
		request.Header.Set("Te", "trailers")
	}
	reply, err := client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	switch _, err = io.Copy(io.Discard, reply.Body); {
	case err != nil:
		return err
	case reply.StatusCode != http.StatusOK:
		return errors.New(reply.Status)
	case l.GRPC && reply.Trailer.Get("Grpc-Status") != "0":
		return fmt.Errorf("gRPC's status is %q", reply.Trailer.Get("Grpc-Status"))
	}
	return nil
}

func (f *Flow) count(sent time.Time, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.tally.Sent++; sent.After(f.tally.Last) {
		f.tally.Last = sent
	}
	if err != nil {
		if f.tally.Failed++; f.tally.FirstError == nil {
			f.tally.FirstError = err
		}
	}
}

// Tally counts the requests that have ended so far.
func (f *Flow) Tally() Tally {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.tally
}

// Stop waits for the open requests. It may be called again, but not concurrently.
func (f *Flow) Stop() Tally {
	select {
	case <-f.stop:
	default:
		close(f.stop)
	}
	f.requests.Wait()
	return f.Tally()
}
