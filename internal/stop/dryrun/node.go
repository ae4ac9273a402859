package dryrun

import (
	"slices"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/node/calls"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/stop/machine"
)

// container is one that ran when the pod was deleted.
type container struct {
	*pods.Container
	Course
	takes Takes
	// hookReturned and stopSent are the kubelet's progress.
	hookReturned, stopSent bool
	// atExit has the replies that wait for its exit.
	atExit []func()
}

// The kubelet runs all preStop hooks at once. It stops a container after its hook, a native
// sidecar also after those that come before it, and whatever is left when the grace is over.

func (n *node) killPod() {
	for _, c := range n.containers {
		switch {
		case c.PreStop == nil || !c.Running():
			c.hookReturned = true
		case c.PreStop.Exec == nil:
			n.runHook(c, func() { c.hookReturned = true; n.sendStops() })
		default:
			call := n.call(func(call machine.CallID, _ int64) { n.runHook(c, func() { n.hookReturns(c, call) }) })
			n.step(machine.Exec{Call: call, Container: c.ID, Kind: calls.PreStop})
		}
	}
	n.after(grace.Duration(n.GraceSeconds), n.sendStops)
	n.sendStops()
}

func (n *node) call(released func(call machine.CallID, timeout int64)) machine.CallID {
	n.lastCall++
	call := n.lastCall
	n.waiting[call] = func(timeout int64) { released(call, timeout) }
	return call
}

func (n *node) hookReturns(c *container, call machine.CallID) {
	c.hookReturned = true
	n.step(machine.HookReturned{Call: call, Container: c.ID})
	n.sendStops()
}

func (n *node) sendStops() {
	left := grace.Clamp(n.GraceSeconds) - int64(n.facts.Now.Sub(n.At.Add(n.KubeletLag))/time.Second)
	timeout := max(left, int64(grace.Minimum/time.Second))
	for _, c := range n.containers {
		if c.stopSent || !c.Running() || (left > 0 && (!c.hookReturned || !n.hasTurn(c))) {
			continue
		}
		c.stopSent = true
		call := n.call(func(call machine.CallID, timeout int64) {
			n.stopContainer(c, timeout, func() { n.step(machine.Returned{Call: call}) })
		})
		n.step(machine.Stop{Call: call, Container: c.ID, Timeout: timeout, CallerLeaves: n.facts.Now.Add(grace.Duration(timeout)).Add(machine.GiveUpAfter)})
	}
}

func (n *node) hasTurn(c *container) bool {
	natives := n.Pod.API.Native
	place := slices.Index(natives, c.Name)
	return place < 0 || !slices.ContainsFunc(n.containers, func(other *container) bool {
		return other.Running() && !slices.Contains(natives[:place+1], other.Name)
	})
}

// The runtime sends SIGTERM once, and SIGKILL when the first of its stops times out.

func (n *node) runHook(c *container, returned func()) {
	c.HookBegan = grace.Earliest(c.HookBegan, n.facts.Now)
	n.after(c.takes.Hook, func() {
		if c.Running() {
			c.HookEnded = grace.Earliest(c.HookEnded, n.facts.Now)
		}
		returned()
	})
}

func (n *node) stopContainer(c *container, timeout int64, returned func()) {
	if !c.Running() {
		returned()
		return
	}
	if c.Term.IsZero() && timeout > 0 {
		c.Term = n.facts.Now
		n.after(c.takes.Exit, func() { n.exit(c, false) })
	}
	c.Deadline, c.atExit = grace.Earliest(c.Deadline, n.facts.Now.Add(grace.Duration(timeout))), append(c.atExit, returned)
	n.after(grace.Duration(timeout), func() { n.exit(c, true) })
}

func (n *node) exit(c *container, killed bool) {
	if !c.Running() {
		return
	}
	c.Exit, c.Course.Killed = n.facts.Now, killed
	c.State, c.Finished, c.StatusRead, c.Container.Killed = cri.ContainerState_CONTAINER_EXITED, n.facts.Now, true, killed
	for _, returned := range c.atExit {
		returned()
	}
	n.sendStops()
}
