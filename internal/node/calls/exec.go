// Package calls decides what each ExecSync is: a probe, or one of a container's
// hooks. CRI does not say. It is decided once, as the call comes in, and every
// later layer reads the answer from the call's context.
package calls

import (
	"context"
	"slices"
	"time"

	"github.com/crishim/crishim/internal/node/pods"
)

// Kind is what an ExecSync is for.
type Kind int

// The kinds of exec.
const (
	// Unknown has no timeout, and is a person's, or one in a container that the runtime has not listed yet.
	Unknown Kind = iota
	// Probe has a timeout, which no hook has.
	Probe
	PostStart
	PreStop
)

const (
	// hookFollowsStart is how soon after a container's start the kubelet sends its postStart hook, on a busy node.
	hookFollowsStart = 5 * time.Second
	// shortestLife is how long a container runs before the kubelet could have
	// any reason to stop it, short of a deletion.
	shortestLife = 300 * time.Millisecond
)

// Exec is one ExecSync.
type Exec struct {
	Kind Kind
	// Command is set if Kind is Unknown. It may hold secrets.
	Command []string
	// MayBePreStop is set for a PostStart that has the preStop hook's command, where no watch tells them apart.
	MayBePreStop bool
}

// In returns the exec's kind, now that its container is listed.
func (e Exec) In(c pods.Container) Kind {
	if e.Kind == Unknown && isPreStopCommand(c, e.Command) {
		return PreStop
	}
	return e.Kind
}

type contextKey struct{}

// With returns a context that carries what its call is.
func With(ctx context.Context, exec Exec) context.Context {
	return context.WithValue(ctx, contextKey{}, exec)
}

// ExecOf returns what the call of a context is.
func ExecOf(ctx context.Context) Exec {
	exec, _ := ctx.Value(contextKey{}).(Exec)
	return exec
}

// judge tells what an exec with no timeout is. Only a container's first such exec can be its postStart hook.
func judge(now time.Time, pod pods.Pod, c pods.Container, command []string, first bool) Exec {
	preStop, age := isPreStopCommand(c, command), now.Sub(c.Started)
	switch {
	case !first || c.Started.IsZero():
	case pod.API.Regular != nil:
		if slices.Contains(pod.API.ExecPostStart, c.Name) {
			return Exec{Kind: PostStart}
		}
	case preStop: // both hooks may have one command
		if age < shortestLife && !pod.Deleted() {
			return Exec{Kind: PostStart, MayBePreStop: true}
		}
	case age < hookFollowsStart:
		return Exec{Kind: PostStart}
	}
	if preStop {
		return Exec{Kind: PreStop}
	}
	return Exec{Command: command}
}

func isPreStopCommand(c pods.Container, command []string) bool {
	return c.PreStop != nil && c.PreStop.Exec != nil && slices.Equal(c.PreStop.Exec.Command, command)
}
