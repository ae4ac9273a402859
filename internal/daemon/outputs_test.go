package daemon

import (
	"testing"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/journal"
)

func TestAKillAfterAHoldIsAnEventUnlessOnlyObserved(t *testing.T) {
	r := journal.Record{Event: journal.Warning, Code: journal.KilledAfterHold, Namespace: "shop", Pod: "web", UID: "uid", Container: "logs", Reason: "it was killed"}
	if n, ok := noticeOf(r); !ok || n.Reason != "KilledAfterHold" || n.Name != api.HarmEventName(r.Pod, r.UID) || n.Message != "Container logs: it was killed. See: kubectl crishim explain shop/web" {
		t.Errorf("%+v, %v", n, ok)
	}
	r.Observed = true
	if n, ok := noticeOf(r); ok {
		t.Errorf("%+v", n)
	}
}
