package runner

import (
	"context"
	"time"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/stop/machine"
)

// This file carries out the actions that signal through the kernel.

// pinLimit is how long a stop waits for the runtime to name a container's first process, if that is not known yet.
const pinLimit = time.Second

// restFactor keeps a search that is repeated for a whole grace to a tenth of a core, however many processes it reads.
const restFactor = 9

// workersGate is closed once the workers below a container's launcher have exited. It is nil where none are waited for.
type workersGate chan struct{}

// pass waits for the workers, for no longer than a stop's timeout, and returns what is left of that.
func (g workersGate) pass(ctx context.Context, timeout int64) (left int64) {
	if g == nil || timeout <= 0 {
		return timeout
	}
	deadline := time.Now().Add(grace.Duration(timeout))
	select {
	case <-g:
	case <-ctx.Done():
	case <-time.After(time.Until(deadline)):
	}
	return grace.Timeout(time.Now(), deadline)
}

// beginReach needs mu.
func (o *owner) beginReach(action machine.Reach) {
	gate := make(workersGate)
	o.workers[action.Container] = gate
	o.env.Go(func(ctx context.Context) {
		running, cancel := o.whileRunning(ctx, action.Container)
		defer cancel()
		if o.reach(running, action); ctx.Err() == nil { // or else the next crishim waits on
			o.Terminator.dispatch(o.sandbox, machine.ReachEnded{Container: action.Container})
			close(gate)
		}
	})
}

func (o *owner) reach(ctx context.Context, action machine.Reach) {
	open := func() (Process, error) {
		ctx, cancel := context.WithTimeout(ctx, pinLimit)
		defer cancel()
		return o.pins.open(ctx, o.sandbox, action.Container)
	}
	process, err := open()
	for action.HaveHadIt && isPassing(err) && pause(ctx) { // no signal is late for this, and the stop would bring one too many
		process, err = open()
	}
	if err != nil { // watchProcess tells why
		return
	}
	// The waits fail only when ctx ends. Where no signal could be sent, the runtime sends it.
	switch {
	case action.Workers && (action.HaveHadIt || o.signalWorkers(ctx, action.Container, process)):
		_ = process.AwaitWorkers(ctx)
	case action.PID1 && action.HaveHadIt:
		_ = process.AwaitExit(ctx)
	case action.PID1 && !o.pins.hasHadStop(o.sandbox, action.Container) && process.Signal() == nil:
		o.Terminator.dispatch(o.sandbox, machine.SignalledDirectly{Container: action.Container, Rule: action.Rule})
		_ = process.AwaitExit(ctx)
	}
}

func (o *owner) signalWorkers(ctx context.Context, id string, process Process) (found bool) {
	signalled, err := process.Reach()
	if o.warnUndelivered(ctx, id, err); signalled > 0 {
		o.Terminator.dispatch(o.sandbox, machine.Delivered{Container: id, Processes: signalled})
	}
	return signalled > 0
}

// deliver looks for the processes that PID 1 keeps its signal from, until there are some or it can hear.
func (o *owner) deliver(ctx context.Context, id string) {
	ctx, cancel := o.whileRunning(ctx, id)
	defer cancel()
	for goOn := true; goOn; goOn = pause(ctx) {
		process, err := o.pins.open(ctx, o.sandbox, id)
		if isPassing(err) {
			continue
		}
		if err != nil || process.Hearing().Handles {
			return
		}
		began := time.Now()
		signalled, err := process.Deliver()
		if signalled > 0 {
			o.Terminator.dispatch(o.sandbox, machine.Delivered{Container: id, Processes: signalled})
		}
		if o.warnUndelivered(ctx, id, err); signalled > 0 || err != nil {
			return
		}
		select {
		case <-ctx.Done():
		case <-time.After(restFactor * time.Since(began)):
		}
	}
}

func (o *owner) repeat(ctx context.Context, id string) {
	if process := o.pins.opened(o.sandbox, id); process != nil {
		o.warnUndelivered(ctx, id, process.Signal())
	}
}

func (o *owner) warnUndelivered(ctx context.Context, id string, err error) {
	pod, _ := o.env.Pods.Pod(o.sandbox)
	if c, _ := pod.Container(id); err != nil && c.Running() && ctx.Err() == nil {
		o.env.Record(pod.Stamp(journal.Record{
			Event: journal.Warning, Method: "Signal", Rule: machine.DeliverSigterm, ContainerID: id, Code: journal.ProcessUnseen,
			Reason: "the stop signal could not be delivered: " + err.Error(),
		}))
	}
}
