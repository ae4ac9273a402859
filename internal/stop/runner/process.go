package runner

import "context"

// Process returns a running container's first process, to whoever else must look at it.
// It is usually open already. The caller must not close it.
func (t *Terminator) Process(ctx context.Context, sandbox, container string) (Process, error) {
	return t.pins.open(ctx, sandbox, container)
}
