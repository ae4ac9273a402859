package calls

import (
	"context"
	"time"
)

type hurriedKey struct{}

// Hurried marks a stop that has already waited for a look at its container.
func Hurried(ctx context.Context) context.Context { return context.WithValue(ctx, hurriedKey{}, true) }

// Patience returns how long a stop may wait for a further look, which would like so long.
func Patience(ctx context.Context, wanted time.Duration) time.Duration {
	const whenHurried = 5 * time.Millisecond
	if ctx.Value(hurriedKey{}) != nil {
		return min(wanted, whenHurried)
	}
	return wanted
}
