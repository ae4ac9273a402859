package ending

// lateKubelet stops a deleted pod's container when the kubelet's stop is later
// than it ever is when all is well.
func lateKubelet(v view, c container) takeover {
	if v.Plan.Native(c.Name) || (c.hasSilentHook() && !c.preStop.known()) {
		return takeover{}
	}
	return v.begin(c, v.stopExpectedBy(c))
}
