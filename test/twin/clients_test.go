//go:build e2e && linux

package twin

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/programs"
)

// This file has the clients of real programs, which run on another machine than the pod.

// exchange sends one request and reads its answer. again says that the connection may be used again.
type exchange func(net.Conn, *bufio.Reader) (again bool, err error)

// service is a port of a pod, and how to ask something of it.
type service struct {
	network string
	port    int
	ask     exchange
	// slow, if set, is a request that takes some seconds.
	slow exchange
}

func web(port int, slow time.Duration) service {
	return service{"tcp", port, post("/"), post(fmt.Sprint("/?sleep=", slow.Seconds()))}
}

var (
	direct = web(programs.AppPort, 3*second)
	front  = web(programs.ProxyPort, 3*second)

	redis = service{network: "tcp", port: 6379, ask: says("INCR visits\r\n", ":")}
	// postgres logs in, as the user postgres.
	postgres = service{network: "tcp", port: 5432, ask: once(says("\x00\x00\x00\x17\x00\x03\x00\x00user\x00postgres\x00\x00", "R"))}
	// dns asks for the address of "a.", in a query with the ID "id".
	dns = service{network: "udp", port: 53, ask: once(says("id\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x01a\x00\x00\x01\x00\x01", "id"))}
)

// errAnswer is a request that got an answer, and a bad one.
var errAnswer = errors.New("the answer is")

func post(path string) exchange {
	return func(conn net.Conn, answers *bufio.Reader) (bool, error) {
		if _, err := fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: pod\r\nContent-Length: 0\r\n\r\n", path); err != nil {
			return false, err
		}
		reply, err := http.ReadResponse(answers, nil)
		if err != nil {
			return false, err
		}
		defer reply.Body.Close()
		if _, err = io.Copy(io.Discard, reply.Body); err == nil && reply.StatusCode != http.StatusOK {
			return !reply.Close, fmt.Errorf("%w %s", errAnswer, reply.Status)
		}
		return err == nil && !reply.Close, err
	}
}

// says is for a request with a short answer, which must begin as given.
func says(request, start string) exchange {
	return func(conn net.Conn, answers *bufio.Reader) (bool, error) {
		if _, err := io.WriteString(conn, request); err != nil {
			return false, err
		}
		answer := make([]byte, 512)
		size, err := answers.Read(answer)
		if err == nil && !bytes.HasPrefix(answer[:size], []byte(start)) {
			err = fmt.Errorf("%w %q", errAnswer, answer[:size])
		}
		return err == nil, err
	}
}

func once(ask exchange) exchange {
	return func(conn net.Conn, answers *bufio.Reader) (bool, error) {
		_, err := ask(conn, answers)
		return false, err
	}
}

const (
	requestEvery   = 200 * time.Millisecond
	requestTimeout = 2 * second // and the grace, for a slow one
	keptAlive      = 3          // clients
)

// clients are those of one pod, behind a balancer.
type clients struct {
	*trial
	service
	address string
	// left says that the balancer now gives new connections to other pods.
	left    atomic.Bool
	running sync.WaitGroup

	mu     sync.Mutex
	failed map[string][]time.Time
}

// balancer returns once it has taken the pod out, after the delete.
type balancer func(*clients)

func late(lag time.Duration) balancer { return func(*clients) { time.Sleep(lag) } }

// untilUnhealthy knows nothing of Kubernetes, and goes by the pod's health check.
func untilUnhealthy(c *clients) {
	for c.askAnew(post("/health"), requestTimeout) == nil {
		time.Sleep(second / 2)
	}
}

// serving deletes a pod that has three kinds of client: one that connects for each request, some
// that keep their connection for as long as the pod lets them, and one with a slow request under way.
func serving(s service, takeOut balancer) step {
	return func(t *trial) error {
		ip, err := programs.AwaitReady(t.Pod)
		if err != nil {
			return err
		}
		c := &clients{trial: t, service: s, address: net.JoinHostPort(ip, strconv.Itoa(s.port)), failed: map[string][]time.Time{}}
		if err := node.Await(patience, "a first answer", func() error { return c.askAnew(s.ask, requestTimeout) }); err != nil {
			return err
		}
		c.running.Go(c.connectEachTime)
		for range keptAlive {
			c.running.Go(c.keepAlive)
		}
		if s.slow != nil {
			c.running.Go(func() {
				c.note("the slow request fails", time.Now(), c.askAnew(s.slow, time.Duration(t.Spec.Grace)*second+requestTimeout))
			})
		}
		time.Sleep(second)
		t.afterwards = append(t.afterwards, c.count)
		if err = deleted(t); err == nil {
			takeOut(c)
		}
		c.left.Store(true)
		return err
	}
}

func (c *clients) dial() (net.Conn, *bufio.Reader, error) {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	conn, err := c.neighbour.Dial(ctx, c.network, c.address)
	return conn, bufio.NewReader(conn), err
}

func (c *clients) askAnew(ask exchange, limit time.Duration) error {
	conn, answers, err := c.dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(limit))
	_, err = ask(conn, answers)
	return err
}

func (c *clients) connectEachTime() {
	for ; !c.left.Load(); time.Sleep(requestEvery) {
		c.running.Go(func() { c.note("requests fail", time.Now(), c.askAnew(c.ask, requestTimeout)) })
	}
}

// keepAlive connects again when the pod closes its connection, until the balancer sends it elsewhere.
func (c *clients) keepAlive() {
	for !c.left.Load() {
		sent := time.Now()
		conn, answers, err := c.dial()
		if err != nil {
			c.note("requests fail", sent, err)
			time.Sleep(requestEvery)
			continue
		}
		for again, reused := true, false; again; reused = true {
			sent = time.Now()
			_ = conn.SetDeadline(sent.Add(requestTimeout))
			again, err = c.ask(conn, answers)
			// Any server may close an idle connection, and a client then tries a new one.
			if closed := reused && !errors.Is(err, errAnswer) && time.Since(sent) < requestEvery; !closed {
				c.note("requests fail", sent, err)
			}
			time.Sleep(requestEvery)
		}
		_ = conn.Close()
	}
}

func (c *clients) note(harm string, sent time.Time, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		c.failed[harm] = append(c.failed[harm], sent)
	}
}

func (c *clients) count(t *trial) error {
	c.running.Wait()
	for harm, times := range c.failed {
		for _, sent := range times {
			t.fate.Lose(harm, sent.Sub(t.Zero()).Round(10*time.Millisecond))
		}
	}
	return nil
}
