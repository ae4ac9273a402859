package machine

// nativeOrder holds a native sidecar's SIGTERM until the later ones have
// exited. The kubelet loses that order around one that is down.
func nativeOrder(v view, c container) hold {
	// The kubelet runs a native sidecar's hook at once, and a pod may count on that.
	if !v.Plan.Native(c.Name) || (c.preStop.outcome == owed && !v.Plan.Named(c.Name)) {
		return hold{}
	}
	return v.waitForEarlier(c)
}

// repeatForNativeSidecar is repeatForSidecar for a native one.
func repeatForNativeSidecar(v view, c container) takeover { return v.repeatFor(c, true) }
