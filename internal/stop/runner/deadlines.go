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
	// moved is the file from a hand-over on. It is in memory, so each change is written at once.
	moved string
}

func newDeadlines(dir, boot string, warn func(string)) *deadlines {
	d := &deadlines{boot: boot, warn: warn, pods: map[string]machine.SavedPod{}}
	d.stateFile = newStateFile(filepath.Join(dir, "deadlines.json"), d.content, func(err error) {
		warn(fmt.Sprintf("deadlines will not survive a restart: %v", err))
	})
	d.changed() // so that a disk that fails is known before it matters
	return d
}

func (d *deadlines) content() any {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.moved != "" {
		return nil
	}
	return d.format()
}

// format needs mu.
func (d *deadlines) format() deadlinesFormat {
	return deadlinesFormat{Version: deadlinesVersion, Boot: d.boot, Pods: slices.Collect(maps.Values(d.pods))}
}

func (d *deadlines) moveTo(path string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := writeState(path, d.format())
	if err == nil {
		d.moved = path
	}
	return err
}

// saved returns what an earlier process of this boot saved.
func (d *deadlines) saved(path string) []machine.SavedPod {
	var file deadlinesFormat
	if err := loadState(path, deadlinesVersion, &file); err != nil {
		d.warn(fmt.Sprintf("ignoring the saved deadlines in %s: %v", path, err))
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
	if d.moved == "" {
		d.changed()
	} else if err := writeState(d.moved, d.format()); err != nil {
		d.failed(err)
	}
}

// freeze ignores later changes: the calls that an exit cuts off are still wanted.
func (d *deadlines) freeze() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.frozen = true
}
