package kernel

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Container is a container's first process, here called PID 1 even where the pod
// shares a PID namespace. It is safe for concurrent use.
type Container struct {
	id    string
	first *process
	image string

	waiting sync.Once     // starts the wait, so that a container which is not ending costs no goroutine
	waited  chan struct{} // closed once waitErr is set
	waitErr error

	mu        sync.Mutex
	signal    unix.Signal
	signalErr error // why signal is not known

	sending   sync.Mutex // held from the search for workers to their signal
	signalled []*member  // the processes below the first that have had the signal from crishim
	looked    bool       // Deliver has searched
}

var errAskImage = errors.New("the container's stop signal is its image's, and the image's status was not read")

// OpenContainer pins a container's first process, given the runtime's encoded,
// verbose ContainerStatus reply. It fails where that process is not the
// container's: under Kata or gVisor, from another PID namespace, or for a PID
// that was reused. It needs no capability.
func OpenContainer(id string, verboseStatus []byte) (*Container, error) {
	var reply cri.ContainerStatusResponse
	d, err := decode(verboseStatus, &reply)
	if err == nil {
		err = d.onHostKernel()
	}
	if err != nil {
		return nil, err
	}
	first, err := pin(d.PID, id)
	if err != nil {
		return nil, err
	}
	c := &Container{id: id, first: first, waited: make(chan struct{})}
	if name := namedSignal(reply.GetStatus(), d); name != "" {
		c.signal, c.signalErr = parseSignal(name)
	} else {
		c.image, c.signalErr = cmp.Or(d.Config.Image.Image, reply.GetStatus().GetImageRef()), errAskImage
	}
	return c, nil
}

// ImageToAsk returns the container's image if only that knows the stop signal,
// as with older runtimes, and else "". Pass its status to UseImage: until then
// Hearing is in doubt, and no signal is sent.
func (c *Container) ImageToAsk() string { return c.image }

// UseImage takes the stop signal from the encoded, verbose ImageStatus reply
// for ImageToAsk.
func (c *Container) UseImage(verboseStatus []byte) error {
	d, err := decode(verboseStatus, new(cri.ImageStatusResponse))
	if err != nil || d.ImageSpec == nil {
		return errUnreadable
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.signal, c.signalErr = parseSignal(cmp.Or(d.ImageSpec.Config.StopSignal, "SIGTERM"))
	return c.signalErr
}

// AwaitExit returns nil once the first process has exited. It fails when ctx
// ends or the Container is closed before that.
func (c *Container) AwaitExit(ctx context.Context) error {
	c.waiting.Do(func() {
		go func() {
			defer close(c.waited)
			c.waitErr = c.first.awaitExit()
		}()
	})
	select {
	case <-c.waited:
		return c.waitErr
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Container) stopSignal() (unix.Signal, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.signal, c.signalErr
}

// Signal sends the stop signal to the first process.
func (c *Container) Signal() error {
	signal, err := c.stopSignal()
	if err != nil {
		return err
	}
	return c.first.signal(signal)
}

// Close lets go of the process.
func (c *Container) Close() {
	c.first.close()
	c.waiting.Do(func() {
		defer close(c.waited)
		c.waitErr = os.ErrClosed
	})
	<-c.waited
}
