package keptlogs

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

func TestOnlyWhatIsPublishedIsOpenToTheGroup(t *testing.T) {
	dir := t.TempDir()
	for uid, publish := range map[string]bool{"open": true, "closed": false} {
		if err := In(dir).Put(Entry{UID: uid, Exit: time.Now(), Publish: publish}); err != nil {
			t.Fatal(err)
		}
		if entries, err := Published(dir).Of(uid); err != nil || (len(entries) == 1) != publish {
			t.Errorf("%s: %v, %v", uid, entries, err)
		}
	}
	for store, want := range map[Store]os.FileMode{In(dir): 0o700, Published(dir): 0o750} {
		if info, err := os.Stat(store.dir); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v", store.dir, info, err)
		}
	}
}

func TestTheLatestEntriesFitIntoAPodEnding(t *testing.T) {
	var entries, got []Entry
	for i := range 9 {
		entries = append(entries, Entry{Container: fmt.Sprint(i), Lines: []string{strings.Repeat("x", MaxLogBytes)}})
	}
	data := ForPublishing(append(entries, Entry{Dump: NewDump("", true, strings.Repeat("y", MaxDump), nil)}))
	if err := json.Unmarshal(data, &got); err != nil || len(data) > MaxPublished || len(got) != 2 || got[0].Container != "8" || !got[1].Dump.Cut {
		t.Errorf("%v: %d entries in %d bytes", err, len(got), len(data))
	}
}
