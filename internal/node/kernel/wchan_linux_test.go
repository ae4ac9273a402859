package kernel

import (
	"syscall"
	"testing"
)

func TestTheSystemCallStandsInForAWchanOfZero(t *testing.T) {
	for role, want := range map[string]bool{"sigtimedwait": true, "blocks": false} {
		first := newBox(t).start(syscall.CLONE_NEWPID, "ROLE="+role+` exec "$0"`, 1).open().first
		eventually(t, role+" to be seen asleep where it is", func() bool {
			waits, err := first.isInSigtimedwait()
			return err == nil && waits == want
		})
	}
}
