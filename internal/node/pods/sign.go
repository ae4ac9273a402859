package pods

import "github.com/crishim/crishim/internal/journal"

// Sign answers "is this pod ending, and how do we know?". The state machine
// alone decides it, and the registry passes it on.
type Sign journal.Code

// The signs.
const (
	NoSign Sign = ""
	// LoneStop is one container being stopped. That may be a restart, or the
	// pod's end with its other containers making no call yet.
	LoneStop Sign = "lone-stop"

	Deleted         = Sign(journal.SignDeleted)
	StoppedTogether = Sign(journal.SignStoppedTogether)
	Completed       = Sign(journal.SignCompleted)
	SandboxStopping = Sign(journal.SignSandboxStopping)
)

// Certain reports whether the sign proves that the whole pod is ending.
func (s Sign) Certain() bool { return s != NoSign && s != LoneStop }

// SetSign passes the machine's answer on to those who Await. The listener, from
// which it comes, does not hear of it.
func (r *Registry) SetSign(sandbox string, sign Sign) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := r.sandboxes[sandbox]; s != nil && s.Sign != sign {
		s.Sign = sign
		r.waiters.wake(sandbox)
	}
}
