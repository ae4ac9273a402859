package machine

// Action is something that the shell must do.
type Action interface{ action() }

// Release lets a call go on to the runtime. Timeout and Container are for a StopContainer.
type Release struct {
	Call      CallID
	Timeout   int64
	Container string
}

// Signal is a StopContainer of crishim's own. A timeout of 0 is SIGKILL. It
// ends with a SignalReturned.
type Signal struct {
	Container string
	Timeout   int64
}

// RunHook runs a container's preStop hook in the kubelet's place. It ends with a HookReturned.
type RunHook struct{ Container string }

// ShareHook answers a caller's Exec with the result of the container's last RunHook.
type ShareHook struct {
	Call      CallID
	Container string
}

// Deliver takes a container's stop signal to the processes that its PID 1 keeps
// it from. It ends with a Delivered, if there turn out to be any.
type Deliver struct{ Container string }

// Reach signals processes of a container, unless they have had the signal, and keeps every stop
// that has time left from the runtime until they have exited. It ends with a ReachEnded,
// which follows a Delivered or a SignalledDirectly if it signalled any.
type Reach struct {
	Container string
	// Workers is for those below a launcher. PID1 is for the first process, where there are no such workers.
	Workers, PID1 bool
	HaveHadIt     bool
	// Rule is that of the hold which ends, for the SignalledDirectly.
	Rule string
}

// Repeat sends the stop signal to a container's PID 1 again.
type Repeat struct{ Container string }

func (Release) action()   {}
func (Signal) action()    {}
func (RunHook) action()   {}
func (ShareHook) action() {}
func (Deliver) action()   {}
func (Reach) action()     {}
func (Repeat) action()    {}
