package ending

// nativeOrder holds a native sidecar's SIGTERM until the later ones have
// exited. The kubelet loses that order around one that is down.
func nativeOrder(v view, c container) hold {
	if !v.Plan.Native(c.Name) {
		return hold{}
	}
	return v.waitForEarlier(c)
}

// repeatForNativeSidecar is repeatForSidecar for a native one.
func repeatForNativeSidecar(v view, c container) takeover { return v.repeatFor(c, true) }
