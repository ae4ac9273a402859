package sim

import (
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/crishim/crishim/internal/node/calls"
	"github.com/crishim/crishim/internal/stop/machine"
)

// origin is why a stop was sent.
type origin int

const (
	byPodEnd origin = iota
	byRestart
	byPerson
)

// call is a caller's StopContainer, ExecSync or, with no container, StopPodSandbox.
type call struct {
	id        machine.CallID
	container *container
	// exec marks a hook, and preStop says which.
	exec, preStop bool
	timeout       int64
	by            origin

	arrived, releasedAt, endedAt time.Duration
	released, ended              bool
	code                         codes.Code
	cancel                       func()
	reply                        func(codes.Code)
}

func (c *call) isStop() bool { return c.container != nil && !c.exec }

func (c *call) event() machine.Event {
	switch {
	case c.container == nil:
		return machine.StopSandbox{Call: c.id}
	case c.preStop:
		return machine.Exec{Call: c.id, Container: c.container.id, Kind: calls.PreStop}
	case c.exec:
		return machine.Exec{Call: c.id, Container: c.container.id, Kind: calls.PostStart}
	}
	stop := machine.Stop{Call: c.id, Container: c.container.id, Timeout: c.timeout}
	if c.by != byPerson {
		stop.CallerLeaves = epoch.Add(c.deadline() + kubeletPatience)
	}
	return stop
}

func preStopCommand(c Container) []string {
	if c.hookActs() {
		return []string{c.Hook}
	}
	return []string{"sleep", c.HookTakes.String()}
}

func (w *world) stopContainer(target *container, timeout int64, by origin, reply func(codes.Code)) *call {
	return w.begin(&call{container: target, timeout: timeout, by: by, reply: reply})
}

func (w *world) stopSandbox(reply func(codes.Code)) *call { return w.begin(&call{reply: reply}) }

// exec is the kubelet's ExecSync of a hook.
func (w *world) exec(target *container, preStop bool, ended func()) {
	c := w.begin(&call{container: target, exec: true, preStop: preStop, reply: func(codes.Code) { ended() }})
	w.aborts = append(w.aborts, func() { w.end(c, codes.Canceled) })
}

// begin delivers a call now, or once crishim is back.
func (w *world) begin(c *call) *call {
	deliver := func() {
		if c.ended {
			return
		}
		w.lastID++
		c.id, c.arrived, c.releasedAt, w.calls = w.lastID, w.now, never, append(w.calls, c)
		if w.noteCall(c); w.stock {
			w.log("%s", described{c.event()})
			w.forward(c, c.timeout)
		} else {
			w.callArrived(c)
		}
	}
	if w.machine == nil && !w.stock {
		w.queued = append(w.queued, deliver)
	} else {
		deliver()
	}
	return c
}

func (w *world) call(id machine.CallID) *call {
	if i := slices.IndexFunc(w.calls, func(c *call) bool { return c.id == id }); i >= 0 {
		return w.calls[i]
	}
	return nil
}

func (w *world) forward(c *call, timeout int64) {
	reply := func(code codes.Code) { w.end(c, code) }
	switch c.released, c.releasedAt = true, w.now; {
	case c.exec:
		c.cancel = w.runtimeExec(c.container, c.preStop, reply)
	case c.container != nil:
		c.cancel = w.runtimeStop(c.container, timeout, reply)
	default:
		code := w.runtimeStopSandbox()
		w.after(0, func() { reply(code) })
	}
}

func (w *world) end(c *call, code codes.Code) {
	if c.ended {
		return
	}
	if c.ended, c.endedAt, c.code = true, w.now, code; c.cancel != nil {
		c.cancel()
	}
	w.calls = slices.DeleteFunc(w.calls, func(other *call) bool { return other == c })
	if c.id != 0 {
		w.callEnded(c)
	}
	c.reply(code)
}
