// Package rollout replaces the pods of real Deployments under load, and counts
// the requests that are lost.
package rollout

import (
	"context"
	"errors"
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
}

const requestTimeout = 5 * time.Second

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
	client := &http.Client{Timeout: requestTimeout, Transport: &http.Transport{DialContext: l.Dial, DisableKeepAlives: !l.KeepAlive, MaxIdleConnsPerHost: 16}}
	f.requests.Go(func() {
		defer client.CloseIdleConnections()
		ticker := time.NewTicker(time.Second / time.Duration(l.PerSecond))
		defer ticker.Stop()
		for {
			f.requests.Go(func() { f.count(time.Now(), request(client, l.Target())) })
			select {
			case <-f.stop:
				return
			case <-ticker.C:
			}
		}
	})
	return f
}

// request posts, because Go's client would quietly repeat a GET.
func request(client *http.Client, address string) error {
	reply, err := client.Post("http://"+address, "text/plain", strings.NewReader("hello"))
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if _, err = io.Copy(io.Discard, reply.Body); err == nil && reply.StatusCode != http.StatusOK {
		err = errors.New(reply.Status)
	}
	return err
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
