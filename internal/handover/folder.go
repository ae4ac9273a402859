package handover

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
)

// A process that offers to hand over makes a folder beside the socket, with these files. That is
// all that a new process goes by, so one that follows a crash finds the old processes just as well.
const (
	// lockFile is locked for as long as the process has its pods.
	lockFile = "lock"
	// criFile and controlFile are its sockets.
	criFile     = "cri"
	controlFile = "control"
	// keptFile appears at the hand-over, and deadlinesFile has the state of those pods from then on.
	keptFile      = "kept.json"
	deadlinesFile = "deadlines.json"
)

// kept is the content of keptFile. Later releases read it, so add fields and change none.
type kept struct {
	PID  int       `json:"pid"`
	At   time.Time `json:"at"`
	Pods []string  `json:"pods"`
}

type folder string

func foldersOf(socket string) string { return socket + ".old" }

func (f folder) file(name string) string { return filepath.Join(string(f), name) }

// ControlSocket is where the process answers requests.
func (f folder) ControlSocket() string { return f.file(controlFile) }

// CRISocket is where it takes the calls for its pods.
func (f folder) CRISocket() string { return f.file(criFile) }

// runs reports whether the process still has its pods.
func (f folder) runs() bool {
	lock, err := os.Open(f.file(lockFile))
	if err != nil {
		return !errors.Is(err, os.ErrNotExist)
	}
	defer lock.Close()
	return syscall.Flock(int(lock.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil
}

// Offer is this process's own folder. One goroutine uses it.
type Offer struct {
	folder
	lock  *os.File
	taken bool
}

// NewOffer makes the folder of the crishim on socket.
func NewOffer(socket string) (*Offer, error) {
	if err := os.MkdirAll(foldersOf(socket), 0o700); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(foldersOf(socket), "")
	if err != nil {
		return nil, err
	}
	o := &Offer{folder: folder(dir)}
	if o.lock, err = os.Create(o.file(lockFile)); err == nil {
		err = syscall.Flock(int(o.lock.Fd()), syscall.LOCK_EX)
	}
	if err != nil {
		o.Close()
		return nil, err
	}
	return o, nil
}

// HandOver gives up all pods but those that are ending or have a call in flight, and returns how
// many those are. If it fails, as when /run is full, this process has them all as before.
func (o *Offer) HandOver(c *Custody) (pods int, err error) {
	c.changing.Lock()
	defer c.changing.Unlock()
	before := c.division.Load()
	k := kept{PID: os.Getpid(), Pods: slices.Collect(maps.Keys(c.keepBusy())), At: time.Now()}
	data, _ := json.Marshal(k) // plain fields cannot fail
	if err = renameio.WriteFile(o.file(keptFile), data, 0o600, renameio.WithTempDir(string(o.folder))); err == nil && c.endings != nil {
		err = c.endings.SaveTo(o.file(deadlinesFile))
	}
	if o.taken = err == nil; !o.taken {
		_ = os.Remove(o.file(keptFile))
		if c.division.Store(before); c.endings != nil {
			c.endings.Reconsider()
		}
	}
	return len(k.Pods), err
}

// Close leaves the pods that were kept to the new process, which removes the folder. It may be repeated.
func (o *Offer) Close() {
	if _ = o.lock.Close(); !o.taken {
		_ = os.RemoveAll(string(o.folder))
	}
}
