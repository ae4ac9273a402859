package ending

// Action is something that the shell must do.
type Action interface{ action() }

// Release lets a call go on to the runtime. Timeout is for a StopContainer.
type Release struct {
	Call    CallID
	Timeout int64
}

// Signal is a StopContainer of crishim's own. A timeout of 0 is SIGKILL. It
// ends with a SignalReturned.
type Signal struct {
	Container string
	Timeout   int64
}

// RunHook runs a container's preStop hook in the kubelet's place.
type RunHook struct{ Container, Rule string }

func (Release) action() {}
func (Signal) action()  {}
func (RunHook) action() {}
