package agent

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"
)

func TestALedgerIsReadWholeAndThenGoes(t *testing.T) {
	for _, path := range []string{"../../../test/compat/testdata/33834d0/ledger.json", "testdata/ledger-1.json"} {
		w, dir := world{T: t}, t.TempDir()
		written, err := os.ReadFile(path)
		w.must(err)
		w.must(os.WriteFile(filepath.Join(dir, ledgerFile), written, 0o600))
		first, err := openPlace(dir, time.Time{})
		w.must(err)
		w.must(first.save())
		if _, err := os.Stat(filepath.Join(dir, ledgerFile)); err == nil {
			t.Error("the ledger is still there")
		}

		var old, now struct {
			Floor   string
			Entries map[string]map[string]any
			Outbox  []struct{ Notice any }
		}
		next, err := openPlace(dir, time.Time{})
		w.must(err)
		saved, _ := json.Marshal(next.stored)
		w.must(json.Unmarshal(written, &old))
		w.must(json.Unmarshal(saved, &now))
		for _, en := range old.Entries {
			notices, _ := en["notices"].([]any)
			for _, notice := range notices {
				old.Outbox = append(old.Outbox, struct{ Notice any }{notice})
			}
			delete(en, "notices")
			delete(en, "placed") // each ending is delivered anew, for its workload's summary
		}
		if len(old.Entries) == 0 || len(old.Outbox) != len(now.Outbox) || old.Floor != now.Floor || !reflect.DeepEqual(old.Entries, now.Entries) ||
			(len(old.Outbox) == 1 && !reflect.DeepEqual(old.Outbox, now.Outbox)) {
			t.Errorf("it was\n%s\nand is saved as\n%s", written, saved)
		}
	}
}
