package dedupe

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/crishim/crishim/internal/node/pods"
)

func TestNothingIsKeptOfAContainerThatIsLongGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMemory()
		for _, id := range []string{"removed", "kept"} {
			m.claim("/logs/"+id, id)
			m.statuses.Add(id, lastStatus{logPath: "/logs/" + id})
		}
		m.beginRemoval("removed", pods.Pod{})(true)
		time.Sleep(replayFor - time.Second)
		if _, _, ok := m.replayable("removed"); !ok {
			t.Error("a status was swept early")
		}
		time.Sleep(rememberFor + sweepEvery)
		synctest.Wait()
		if m.removals.Len() != 0 || m.statuses.Len() != 1 || m.logOwners.Len() != 1 || !m.statuses.Contains("kept") {
			t.Errorf("left: %q, %q, %q", m.removals.Keys(), m.statuses.Keys(), m.logOwners.Keys())
		}
	})
}
