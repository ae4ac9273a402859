package daemon

import (
	"context"
	"errors"

	"github.com/crishim/crishim/internal/keptlogs"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/node/witness"
	"github.com/crishim/crishim/internal/rules"
	"github.com/crishim/crishim/internal/rules/beforekill"
)

// processes is the part of a kernel.Container that gives evidence. Only Linux has it.
type processes interface {
	witness.Processes
	SignalHandlers(signal string) (int, error)
}

// openProcesses borrows the terminator's handle on a container, which saves a call to the runtime.
func (d *Daemon) openProcesses(ctx context.Context, sandbox, container string) (processes, error) {
	process, err := d.terminator.Process(ctx, sandbox, container)
	if err != nil {
		return nil, err
	}
	if p, ok := process.(processes); ok {
		return p, nil
	}
	return nil, errors.ErrUnsupported
}

func (d *Daemon) newWitness(env rules.Env) *witness.Witness {
	return witness.New(env, d.options.StateDir, func(ctx context.Context, sandbox, container string) (witness.Processes, error) {
		return d.openProcesses(ctx, sandbox, container)
	})
}

func (d *Daemon) beforeKill(w *witness.Witness) rules.Rule {
	return beforekill.Rule(beforekill.Needs{
		Store: keptlogs.In(d.options.StateDir), ProbeFailed: w.ProbeFailed,
		Signal: func(ctx context.Context, pod pods.Pod, container, signal string) (int, error) {
			p, err := d.openProcesses(ctx, pod.Sandbox, container)
			if err != nil {
				return 0, err
			}
			return p.SignalHandlers(signal)
		},
	})
}
