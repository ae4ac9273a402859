package ending

// hungPostStart stops a deleted pod while the kubelet waits for a postStart
// hook, and so can do nothing else for it.
func hungPostStart(v view, c container) takeover {
	if v.deletionDeadline().IsZero() || !v.inPostStart() {
		return takeover{}
	}
	return v.begin(c, v.deletionHeardAt(c).Add(takeoverDelay))
}

func (v view) inPostStart() bool {
	return v.any(func(c container) bool { return c.Running() && c.postStart != 0 })
}
