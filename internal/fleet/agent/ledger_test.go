package agent

import (
	"encoding/json"
	"os"
	"reflect"
	"testing"
	"time"
)

func TestTheLedgerOfTheLastReleaseOpensWhole(t *testing.T) {
	const path = "../../../test/compat/testdata/33834d0/ledger.json"
	l, err := openLedger(path, time.Time{})
	if err != nil {
		t.Fatal(err)
	}
	var old, now any
	written, _ := os.ReadFile(path)
	saved, _ := json.Marshal(l.stored)
	if json.Unmarshal(written, &old) != nil || json.Unmarshal(saved, &now) != nil || len(l.Entries) == 0 || !reflect.DeepEqual(old, now) {
		t.Errorf("it was\n%s\nand would be saved as\n%s", written, saved)
	}
}
