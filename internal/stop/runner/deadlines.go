package runner

import (
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"sync"

	"github.com/crishim/crishim/internal/stop/machine"
)

const deadlinesVersion = 1

type deadlinesFormat struct {
	Version int                `json:"version"`
	Boot    string             `json:"boot"`
	Pods    []machine.SavedPod `json:"pods"`
}

// deadlines keeps the pods that are ending in a file, for the next process of
// this boot. It is safe for concurrent use.
type deadlines struct {
	*stateFile
	boot string
	warn func(reason string)

	mu     sync.Mutex
	pods   map[string]machine.SavedPod
	frozen bool
}

func newDeadlines(dir, boot string, warn func(string)) *deadlines {
	d := &deadlines{boot: boot, warn: warn, pods: map[string]machine.SavedPod{}}
	d.stateFile = newStateFile(filepath.Join(dir, "deadlines.json"), deadlinesVersion, d.content, func(err error) {
		warn(fmt.Sprintf("deadlines will not survive a restart: %v", err))
	})
	d.changed() // so that a disk that fails is known before it matters
	return d
}

func (d *deadlines) content() any {
	d.mu.Lock()
	defer d.mu.Unlock()
	return deadlinesFormat{Version: deadlinesVersion, Boot: d.boot, Pods: slices.Collect(maps.Values(d.pods))}
}

// saved returns what an earlier process of this boot saved.
func (d *deadlines) saved() []machine.SavedPod {
	var file deadlinesFormat
	if err := d.load(&file); err != nil {
		d.warn(fmt.Sprintf("ignoring the saved deadlines in %s: %v", d.path, err))
		return nil
	}
	if file.Boot != d.boot {
		return nil
	}
	return file.Pods
}

// put saves a pod, or with keep unset drops it.
func (d *deadlines) put(sandbox string, pod machine.SavedPod, keep bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	old, had := d.pods[sandbox]
	if d.frozen || (!keep && !had) || (keep && reflect.DeepEqual(old, pod)) {
		return
	}
	if delete(d.pods, sandbox); keep {
		d.pods[sandbox] = pod
	}
	d.changed()
}

// freeze ignores later changes: the calls that an exit cuts off are still wanted.
func (d *deadlines) freeze() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.frozen = true
}
