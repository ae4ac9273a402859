package keptlogs

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
)

// MaxPublished bounds the JSON of the entries in one PodEnding.
const MaxPublished = 96 << 10

// Published returns the store of the entries that their pods have asked to publish. The agent's group may read it.
func Published(stateDir string) Store {
	return Store{dir: filepath.Join(stateDir, "published-logs"), shared: true}
}

// ForPublishing returns the latest entries that fit into MaxPublished, as JSON, or nil for none.
// It keeps only the start of a long dump.
func ForPublishing(entries []Entry) json.RawMessage {
	const maxDump = MaxPublished / 2
	var fitting []Entry
	room := MaxPublished - len("[]")
	for _, e := range slices.Backward(entries) {
		if e.Dump != nil && len(e.Dump.Output) > maxDump {
			e.Dump = new(*e.Dump)
			e.Dump.Output, e.Dump.Cut = strings.ToValidUTF8(e.Dump.Output[:maxDump], ""), true
		}
		if data, err := json.Marshal(e); err == nil && len(data) < room {
			fitting, room = slices.Insert(fitting, 0, e), room-len(data)-len(",")
		}
	}
	if fitting == nil {
		return nil
	}
	data, _ := json.Marshal(fitting) // each has just been marshalled
	return data
}
