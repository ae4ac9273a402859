package handover

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/crishim/crishim/internal/proxy"
)

const (
	// exitPoll is how soon the exit of an old process is noticed when no call goes to it.
	exitPoll = 100 * time.Millisecond
	// An old process is out of the reach of systemd's watchdog, so the new one stands in for that.
	askEvery, hungAfter = 5 * time.Second, 20 * time.Second
)

// Old is another process, which has handed over or offers to.
type Old struct {
	folder
	kept kept
	cri  *proxy.Runtime
}

// PID is 0 until the process has handed over.
func (o *Old) PID() int { return o.kept.PID }

// Pods counts those that it has kept.
func (o *Old) Pods() int { return len(o.kept.Pods) }

func (o *Old) remove() { _ = os.RemoveAll(string(o.folder)) }

func find(socket string) (all []*Old) {
	entries, _ := os.ReadDir(foldersOf(socket)) // there is none before the first offer
	for _, entry := range entries {
		old := &Old{folder: folder(filepath.Join(foldersOf(socket), entry.Name()))}
		data, _ := os.ReadFile(old.file(keptFile))
		_ = json.Unmarshal(data, &old.kept) // it is written whole or not at all
		all = append(all, old)
	}
	return all
}

// Offering returns the process that serves socket and waits for a new one, or nil.
func Offering(socket string) *Old {
	for _, old := range find(socket) {
		if old.PID() == 0 && old.runs() {
			return old
		}
	}
	return nil
}

// Finishing returns the processes that have handed socket over, and whose pods nobody has inherited yet. Follow each.
func Finishing(socket string) []*Old {
	return slices.DeleteFunc(find(socket), func(old *Old) bool {
		if old.PID() == 0 {
			if !old.runs() {
				old.remove()
			}
			return true
		}
		old.cri, _ = proxy.Dial(old.CRISocket()) // it fails only for options that are wrong
		return false
	})
}

// Follow inherits an old process's pods when it exits, and kills it if it hangs. It returns when ctx ends at the latest.
func (c *Custody) Follow(ctx context.Context, old *Old) {
	defer old.cri.Close()
	for answered := time.Now(); old.runs(); {
		select {
		case <-ctx.Done():
			return
		case <-time.After(exitPoll):
		}
		switch silent := time.Since(answered); {
		case silent < askEvery:
		case old.cri.Answers(ctx):
			answered = time.Now()
		case silent > hungAfter && ctx.Err() == nil && old.runs():
			_ = syscall.Kill(old.PID(), syscall.SIGKILL)
		}
	}
	c.inherit(old)
}
