package daemon

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

var errStateInUse = errors.New("another crishim is using the state folder")

// lockStateDir keeps a second crishim out of dir until unlock is called or the
// process dies. Two would overwrite each other's deadlines. unlock is never nil, and may be repeated.
//
// A full or read-only disk is no reason to refuse: the rules work without their
// files, and status reports each write that fails.
func lockStateDir(dir string) (unlock func(), err error) {
	var lock *os.File
	if err = os.MkdirAll(dir, 0o700); err == nil {
		lock, err = os.OpenFile(filepath.Join(dir, "lock"), os.O_RDONLY|os.O_CREATE, 0o600)
	}
	for _, unwritable := range []error{syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS, os.ErrPermission} {
		if errors.Is(err, unwritable) {
			return func() {}, nil
		}
	}
	if err != nil {
		return func() {}, fmt.Errorf("cannot use the state folder %s: %w", dir, err)
	}
	if err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
		return func() { _ = lock.Close() }, nil
	}
	_ = lock.Close()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return func() {}, fmt.Errorf("%w %s: stop it, or give this one its own --state-dir", errStateInUse, dir)
	}
	return func() {}, fmt.Errorf("cannot lock the state folder %s: %w", dir, err)
}
