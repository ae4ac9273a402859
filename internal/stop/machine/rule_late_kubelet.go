package machine

// lateKubelet stops a deleted pod's container when the kubelet's stop is later
// than it ever is when all is well.
func lateKubelet(v view, c container) takeover {
	if v.Plan.Native(c.Name) || c.mayBeInHTTPHook() {
		return takeover{}
	}
	if c.hasSleepHook() && !v.Rules.On(HungPreStop) { // it may be the hook that is late
		return takeover{}
	}
	t := v.begin(c, v.stopExpectedBy(c))
	if !t.at.IsZero() { // the wait for the kubelet must not come out of the grace
		t.deadline = t.deadline.Add(kubeletLagLimit)
	}
	return t
}
